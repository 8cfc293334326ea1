// One Laravel job under `queue:work`, on cronce's driver and on two of Laravel's own.
import { Application, assemble } from "../laravel/application.js";
import { Cronce, STAGES } from "../lib/cronce.js";
import { createDatabase } from "../lib/databases.js";
import { expectCount } from "../lib/drain.js";
import { Service, output } from "../lib/processes.js";
import { figure } from "../lib/report.js";
import { Scope, lazy } from "../lib/scope.js";
import { countDown, now } from "../lib/time.js";
import { connectRedis } from "../peers/redis.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Database } from "../lib/databases.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

/** @typedef {{ jobs: number, processes: number, folder: () => Promise<string> }} Run */

/**
 * @typedef {object} Installation
 * @property {Application} application
 * @property {Database} database
 * @property {(scope: Scope) => Service[]} start
 * @property {() => Promise<number>} unfinished
 */

const REDIS_KEYS = {
  waiting: "queues:default",
  reserved: "queues:default:reserved",
  notify: "queues:default:notify",
};

/**
 * The steady rate leaves out the framework's boot: its clock starts once every process has begun a job, and stops at
 * the last job. The other rate's clock starts before the processes do.
 * @param {Installation} installation
 * @param {Run} run
 */
async function drainBacklog({ application, database, start, unfinished }, { jobs, processes }) {
  const { ledger } = application;
  await application.fill(jobs);
  await database.tidy();
  const spawned = now();
  await Scope.run(async (scope) => {
    const running = start(scope);
    // Asking the store would slow it, so that waits until every job has run.
    await countDown("jobs that have not run", () => {
      running.forEach((service) => service.assertRunning());
      return jobs - ledger.count();
    });
    await countDown("unfinished jobs", unfinished);
  });
  expectCount("failed jobs", await database.number("SELECT count(*) FROM laravel_failed_jobs"), 0);

  const runs = ledger.runs(jobs);
  const pids = [...new Set(runs.map(({ pid }) => pid))];
  const booted = runs.findIndex(({ pid }) => pid === pids.at(-1));
  if (pids.length < processes || booted > jobs / 2) {
    throw new Error("most jobs had run before the last process had booted: raise --scale");
  }
  expectCount("processes that ran a job", pids.length, processes);
  const last = jobs - 1;
  return {
    rate: (1000 * (last - booted)) / (runs[last].at - runs[booted].at),
    withBoot: (1000 * jobs) / (runs[last].at - spawned),
  };
}

/**
 * The worker and job type are those of docs/laravel.md, so every job pays for the optional keys.
 * @param {Bench} bench
 * @param {Run} run
 * @returns {Side}
 */
const cronceSide = (bench, run) => ({
  name: "cronce",
  settings: `${figure(run.jobs)} jobs; PostgreSQL; \`processes = ${run.processes}\``,
  async measure(scope) {
    const database = await createDatabase(bench, scope, "postgres");
    const application = new Application(await run.folder(), "cronce", { database: database.url });
    const cronce = await Cronce.installOn(bench, scope, database, {
      node: { concurrency: Math.max(16, run.processes) },
      "workers.laravel": { command: application.workerCommand(), processes: run.processes },
      "jobs.default": {
        worker: "laravel",
        max_attempts: 1000,
        lock_key: "{cronce.lock_key?}",
        unique_key: "{cronce.unique_key?}",
      },
    });
    const unfinished = () => cronce.count(STAGES.dueOrRunning, "default");
    const start = (/** @type {Scope} */ owner) => [cronce.startWorker(owner)];
    const figures = await drainBacklog({ application, database, start, unfinished }, run);
    expectCount("succeeded jobs", await cronce.count(STAGES.succeeded, "default"), run.jobs);
    return figures;
  },
});

/**
 * Starts the processes as Supervisor would.
 * @param {Application} application
 * @param {Run} run
 * @returns {Installation["start"]}
 */
const queueWork = (application, run) => (scope) => {
  const [program, ...args] = application.workerCommand();
  return Array.from({ length: run.processes }, () => new Service(scope, program, args));
};

/**
 * @param {Bench} bench
 * @param {Run} run
 * @returns {Side}
 */
const databaseSide = (bench, run) => ({
  name: "laravel, database",
  settings: `${figure(run.jobs)} jobs; PostgreSQL; ${run.processes} × \`queue:work database\``,
  async measure(scope) {
    const database = await createDatabase(bench, scope, "postgres");
    const application = new Application(await run.folder(), "database", { database: database.url });
    const unfinished = () => database.number("SELECT count(*) FROM laravel_jobs");
    return drainBacklog({ application, database, start: queueWork(application, run), unfinished }, run);
  },
});

/**
 * @param {Bench} bench
 * @param {Run} run
 * @returns {Side}
 */
const redisSide = (bench, run) => ({
  name: "laravel, Redis",
  settings: `${figure(run.jobs)} jobs; Redis without persistence, by phpredis; ${run.processes} × \`queue:work redis\``,
  async measure(scope) {
    await output("php", ["--ri", "redis"]).catch(() => {
      throw new Error("PHP has no redis extension: install Debian's php-redis");
    });
    const database = await createDatabase(bench, scope, "postgres");
    const url = await bench.servers.url("redis");
    const redis = connectRedis(scope, url);
    scope.defer(() => redis.del(Object.values(REDIS_KEYS)));
    const application = new Application(await run.folder(), "redis", { database: database.url, redis: url });
    const unfinished = async () => (await redis.llen(REDIS_KEYS.waiting)) + (await redis.zcard(REDIS_KEYS.reserved));
    return drainBacklog({ application, database, start: queueWork(application, run), unfinished }, run);
  },
});

/** @type {Scenario} */
export const laravel = {
  name: "laravel",
  title: "a trivial Laravel job, with the same number of processes on each side",
  metrics: { rate: "jobs/s", withBoot: "jobs/s, counting boot" },
  ratios: [
    { metric: "rate", of: "cronce", against: ["laravel, database"], target: 3, goal: 5 },
    { metric: "rate", of: "cronce", against: ["laravel, Redis"], target: 1, goal: 1.5 },
  ],
  sides(bench, fixtures) {
    const folder = lazy(() => assemble(bench, fixtures));
    const run = { jobs: bench.scaled(12_000), processes: bench.options.processes, folder };
    return [cronceSide(bench, run), databaseSide(bench, run), redisSide(bench, run)];
  },
};
