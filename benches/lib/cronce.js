// One installation of cronce: a config and its database, driven as a user would.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createDatabase } from "./databases.js";
import { request } from "./http.js";
import { Service, output, outputs } from "./processes.js";
import { now } from "./time.js";

/** @import { Bench } from "./bench.js" */
/** @import { Database, DatabaseKind } from "./databases.js" */
/** @import { Queue, Workload } from "./drain.js" */
/** @import { Scope } from "./scope.js" */
/** @typedef {Record<string, Record<string, string | number | boolean | string[]>>} Config TOML tables by their headers. */

/** Values of the `stage` column. Unlike `status` it is indexed, so asking is cheap. */
export const STAGES = { waiting: "-2", behind: "-1", delayed: "1", dueOrRunning: "0, 2, 3, 4, 5", succeeded: "6" };

export const LISTENING = { http: { listen: "127.0.0.1:0" } };

/**
 * A config whose one job type, `job`, does the workload.
 * @param {Bench} bench
 * @param {Workload} workload
 * @returns {Config}
 */
export const configFor = (bench, workload, concurrency = bench.concurrency[workload]) => ({
  node: { concurrency },
  "jobs.job": workload === "url" ? { url: bench.sink.url } : { command: "/bin/true" },
});

/** @param {Config} config */
const toml = (config) =>
  Object.entries(config)
    .flatMap(([table, keys]) => [`[${table}]`, ...Object.entries(keys).map(([k, v]) => `${k} = ${JSON.stringify(v)}`)])
    .join("\n");

/** A running `cronce run`. */
export class CronceNode extends Service {
  #spawned = now();
  #address = "";

  /** The clock starts before the process does, so its start-up counts. */
  async started() {
    return this.#spawned;
  }

  async ready() {
    this.#address = JSON.parse(await this.line(/"node ready"/)).listen;
    return this;
  }

  /** @param {string} route */
  get(route) {
    return request(`http://${this.#address}${route}`);
  }

  /** @param {object} jobs One job or an array, as the API takes them. */
  post(jobs) {
    return request(`http://${this.#address}/v1/jobs`, jobs);
  }

  /**
   * @param {string} key
   * @param {object} schedule Of the type `job`.
   */
  putSchedule(key, schedule) {
    return request(`http://${this.#address}/v1/schedules/job/${key}`, schedule, "PUT");
  }

  /** Ends the pause of the type `job`. */
  resume() {
    return request(`http://${this.#address}/v1/types/job/resume`, {});
  }

  /** A warning may explain a bad figure. */
  warnings() {
    return this.lines.filter((line) => !/"level":"info"/i.test(line));
  }
}

/** @implements {Queue} */
export class Cronce {
  #bench;
  #folder;
  /** @type {(id: number) => object} The payload of each job that `enqueue` makes. */
  payload = (id) => ({ id });

  /**
   * @param {Bench} bench
   * @param {string} folder
   * @param {Database} database
   */
  constructor(bench, folder, database) {
    this.#bench = bench;
    this.#folder = folder;
    this.database = database;
  }

  /**
   * @param {Bench} bench
   * @param {Scope} scope
   * @param {Config} config
   * @param {DatabaseKind} kind
   */
  static async install(bench, scope, config, kind = "postgres") {
    return Cronce.installOn(bench, scope, await createDatabase(bench, scope, kind), config);
  }

  /**
   * @param {Bench} bench
   * @param {Scope} scope
   * @param {Database} database
   * @param {Config} config
   */
  static async installOn(bench, scope, database, config) {
    const cronce = new Cronce(bench, bench.newFolder(scope), database);
    const whole = { database: { url: database.url }, log: { format: "json" }, ...config };
    writeFileSync(join(cronce.#folder, "config.toml"), `timezone = "UTC"\n${toml(whole)}\n`);
    await cronce.run("migrate");
    // Statistics taken before a drain would have the counts below read the whole table.
    if (database.kind === "postgres") await database.query("SET enable_seqscan = off");
    return cronce;
  }

  /** @param {string[]} args */
  #withConfig(args) {
    return ["--config", join(this.#folder, "config.toml"), ...args];
  }

  /** @param {string[]} args */
  run(...args) {
    return output(this.#bench.binary, this.#withConfig(args));
  }

  /** @param {string[]} args */
  runWithNotes(...args) {
    return outputs(this.#bench.binary, this.#withConfig(args));
  }

  /**
   * @param {Scope} scope
   * @param {string} key
   */
  async holdLock(scope, key) {
    const args = ["lock", key, "--", "sh", "-c", "echo held; exec sleep 9999"];
    await new Service(scope, this.#bench.binary, this.#withConfig(args)).line(/^held$/);
  }

  /**
   * @param {string} type
   * @param {number} count
   * @param {string[]} flags
   */
  async enqueue(type, count, ...flags) {
    const file = join(this.#folder, "payloads.jsonl");
    writeFileSync(file, Array.from({ length: count }, (_, id) => `${JSON.stringify(this.payload(id))}\n`).join(""));
    await this.run("enqueue", type, "--lines", file, ...flags);
  }

  /**
   * @param {string} stages
   * @param {string} type
   */
  count(stages, type = "job") {
    return this.database.number(`SELECT count(*) FROM jobs WHERE stage IN (${stages}) AND type = '${type}'`);
  }

  /** @param {number} count */
  async fill(count) {
    await this.enqueue("job", count);
    await this.database.tidy();
  }

  unfinished() {
    return this.count(STAGES.dueOrRunning);
  }

  succeeded() {
    return this.count(STAGES.succeeded);
  }

  /**
   * @param {Scope} scope
   * @param {string} [databaseUrl] Another way to the same database, for this node alone.
   */
  startWorker(scope, databaseUrl) {
    const variables = { CRONCE_DATABASE_URL: databaseUrl };
    const node = new CronceNode(scope, this.#bench.binary, this.#withConfig(["run"]), variables);
    scope.defer(() => node.warnings().slice(0, 3).forEach((line) => console.error(`  cronce logged: ${line}`)));
    return node;
  }
}
