// The application in `skeleton`, deployed beside the config that docs/laravel.md gives.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { defer, setting, Site, uniqueName, waitFor } from "../support.js";

const HERE = fileURLToPath(new URL(".", import.meta.url));

const PAGE = fs.readFileSync(path.join(HERE, "../../../docs/laravel.md"), "utf8");
const CONFIG = PAGE.match(/```toml\n(.*?)```/s)[1];

const IMPORTS = String.raw`
  use App\Jobs\{Nothing, Probe, UniqueProbe};
  use App\Journal;
  use Illuminate\Support\Facades\{Bus, Cache, DB, Event, Queue};`;

let assembled;

/** Composer runs once, and each test gets a copy of what it made. */
function assemble() {
  if (!assembled) {
    const dir = fs.mkdtempSync(path.join(os.tmpdir(), "cronce-laravel-"));
    process.on("exit", () => fs.rmSync(dir, { recursive: true }));
    execFileSync(path.join(HERE, "assemble"), [dir]);
    assembled = dir;
  }
  return assembled;
}

/** The documented table, for one more queue. */
export function queueTable(name, moreKeys = "") {
  return `${CONFIG.slice(CONFIG.indexOf("[jobs.default]")).replace("default", name)}${moreKeys}\n`;
}

export class Application extends Site {
  /**
   * Deploys it on an empty database, with Laravel's tables and cronce's. `flags` go to `queue:work`, `edit` changes the
   * config's text, and `tables` is added to it.
   */
  static async deploy(t, { database = "postgres", processes = 1, flags = "", edit = (text) => text, tables = "", env } = {}) {
    const app = new Application(t, { config: edit(CONFIG) + tables, env });
    app.write("cronce.env", "CRONCE_DB_PASSWORD=\n");
    app.replace("config.toml", "/srv/app/current", app.path("current"));
    app.replace("config.toml", "processes = 4", `processes = ${processes}`);
    app.replace("config.toml", "queue:work cronce", `queue:work cronce ${flags}`);
    app.release("one");
    await app.#createDatabase(database);
    await app.artisan("migrate", "--force");
    await app.cronce("migrate");
    return app;
  }

  async #createDatabase(kind) {
    if (kind === "sqlite") {
      this.write("app.db", "");
      this.env.DATABASE_URL = `sqlite:///${this.path("app.db")}`;
      this.env.CRONCE_DATABASE_URL = "sqlite://app.db";
      return;
    }
    const server = setting(kind === "postgres" ? "CRONCE_TEST_POSTGRES" : "CRONCE_TEST_MYSQL");
    const url = new URL(server);
    const name = uniqueName();
    url.pathname = name;
    const login = ["--no-defaults", `-h${url.hostname}`, `-P${url.port}`, `-u${url.username}`, `-p${url.password}`];
    const sql = (input) =>
      kind === "postgres" ? this.run("psql", ["-X", "-c", input, server]) : this.run("mariadb", login, { input });
    await sql(`CREATE DATABASE ${name}`);
    defer(this.t, () => sql(`DROP DATABASE ${name}${kind === "postgres" ? " WITH (FORCE)" : ""}`));
    this.env.DATABASE_URL = this.env.CRONCE_DATABASE_URL = url.href;
  }

  /** Copies the code to a new folder, and points the symlink `current` at it in one step. */
  release(name) {
    fs.cpSync(assemble(), this.path(name), { recursive: true });
    fs.symlinkSync(name, this.path("next"));
    fs.renameSync(this.path("next"), this.path("current"));
  }

  artisan(...args) {
    return this.run("php", ["current/artisan", ...args]);
  }

  /** Runs PHP in the application, and returns what that returns. */
  async php(code, env) {
    return JSON.parse(await this.run("php", ["current/artisan", "script"], { input: IMPORTS + code, env }));
  }

  /** Runs PHP that must throw, and returns the message. */
  async refusal(code, env) {
    const message = await this.php(`try { ${code} } catch (Exception $e) { return $e->getMessage(); } return null;`, env);
    return message ?? assert.fail(`nothing was thrown by ${code}`);
  }

  /** Dispatches the job that the PHP expression makes, and returns its id in cronce. */
  dispatch(job) {
    return this.php(`return Bus::dispatch(${job});`);
  }

  failedJobs() {
    return this.php(`return DB::table('failed_jobs')->orderBy('id')->get();`);
  }

  /** What has been noted so far, or only that of one name, or of one name and event. */
  journal(name, event) {
    const entries = this.read("journal").split("\n").slice(0, -1).map((line) => JSON.parse(line));
    return entries.filter((entry) => entry.name === (name ?? entry.name) && entry.event === (event ?? entry.event));
  }

  /** Waits for an entry of the journal, and returns it. */
  noted(name, event) {
    return waitFor(
      () => `${name} ${event} in:\n${this.read("journal")}${this.read("current/storage/logs/laravel.log")}`,
      () => this.journal(name, event)[0],
    );
  }

  /** Waits until cronce has this many jobs and all have ended, and returns them, oldest first. */
  async settled(count) {
    let jobs;
    await waitFor(
      () => `${count} ended jobs in ${JSON.stringify(jobs.map((job) => [job.id, job.state, job.detail]))}`,
      async () => {
        jobs = await this.json("jobs", "list", "--limit", "1000");
        return jobs.length === count && jobs.every((job) => job.finished_at);
      },
    );
    return jobs.reverse();
  }

  /** Starts a node. When the test ends, jobs that wait for `go` are let go first, so that it can stop. */
  async startNode(options) {
    const node = await super.startNode(options);
    defer(this.t, () => this.write("go", ""));
    return node;
  }
}
