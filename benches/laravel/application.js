// The Laravel application of tests/clients/laravel, with one more job class.
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { REPOSITORY } from "../lib/build.js";
import { output } from "../lib/processes.js";
import { Ledger } from "./ledger.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scope } from "../lib/scope.js" */

const FILL_BATCH = 1000;

/**
 * Returns the application's folder.
 * @param {Bench} bench
 * @param {Scope} scope
 */
export async function assemble(bench, scope) {
  const folder = bench.newFolder(scope);
  await output(join(REPOSITORY, "tests/clients/laravel/assemble"), [folder]);
  copyFileSync(join(import.meta.dirname, "Recorded.php"), join(folder, "app/Jobs/Recorded.php"));
  const versions = String.raw`
    require $argv[1];
    echo Illuminate\Foundation\Application::VERSION, ', on PHP ', PHP_VERSION, ', phpredis ', phpversion('redis');`;
  bench.versions.laravel = await output("php", ["-r", versions, join(folder, "bootstrap/framework.php")]);
  return folder;
}

/** The application on one queue connection, for one measurement. */
export class Application {
  #folder;
  #variables;

  /**
   * @param {string} folder
   * @param {"cronce" | "database" | "redis"} connection
   * @param {{ database: string, redis?: string }} urls
   */
  constructor(folder, connection, urls) {
    this.#folder = folder;
    this.ledger = new Ledger(join(folder, "storage/ledger"));
    this.#variables = {
      BENCH_LEDGER: this.ledger.path,
      QUEUE_CONNECTION: connection,
      DATABASE_URL: urls.database,
      REDIS_URL: urls.redis ?? "",
      REDIS_CLIENT: "phpredis",
      // `queue:work` asks the cache after each job whether to restart, and a file costs it no query.
      CACHE_DRIVER: "file",
      // cronce's tables have no prefix in the benchmarks, and Laravel has a `jobs` table too.
      DATABASE_PREFIX: "laravel_",
      CRONCE_DB_TABLE: "jobs",
    };
  }

  /**
   * The arguments of `env` that run an Artisan command. A .env file would lose to the caller's own DATABASE_URL.
   * @param {string[]} args
   */
  #artisan(...args) {
    const variables = Object.entries(this.#variables).map(([name, value]) => `${name}=${value}`);
    return [...variables, "php", join(this.#folder, "artisan"), ...args];
  }

  /** The command of one worker process. It is quiet, since no other scenario logs each success either. */
  workerCommand() {
    return ["env", ...this.#artisan("queue:work", this.#variables.QUEUE_CONNECTION, "--quiet")];
  }

  /**
   * Makes Laravel's tables, and dispatches the jobs.
   * @param {number} jobs
   */
  async fill(jobs) {
    await output("env", this.#artisan("migrate", "--force"));
    const dispatch = String.raw`
      foreach (array_chunk(range(1, ${jobs}), ${FILL_BATCH}) as $numbers) {
          app('queue')->bulk(array_map(fn ($number) => new App\Jobs\Recorded($number), $numbers));
      }`;
    await output("env", this.#artisan("script"), dispatch);
  }
}
