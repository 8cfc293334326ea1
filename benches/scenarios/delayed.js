// What many types with delayed jobs cost an idle node, and how soon it still finds a row that was inserted by SQL.
import { Cronce, LISTENING, STAGES } from "../lib/cronce.js";
import { expectCount } from "../lib/drain.js";
import { settle, watchCpu } from "../lib/idle-cpu.js";
import { startProxy } from "../lib/proxy.js";
import { figure } from "../lib/report.js";
import { Scope } from "../lib/scope.js";
import { percentile } from "../lib/statistics.js";
import { now, sleep, until } from "../lib/time.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

const TYPES = 500;
const JOBS_A_TYPE = 130;
/** The longest pause between a node's usual chores. */
const WATCH_MS = 30_000;
const ADDED_MS = 5;
/** A node's poll interval on PostgreSQL. */
const POLL_MS = 500;
const INSERTS_A_TYPE = 10;

/** @param {number} types */
const describe = (types) =>
  `${figure(types)} url ${types === 1 ? "type" : "types"} with ${JOBS_A_TYPE} delayed jobs each; PostgreSQL`;

/**
 * @param {Bench} bench
 * @param {Scope} scope
 * @param {number} count Of types.
 */
async function withDelayedJobs(bench, scope, count) {
  const types = Array.from({ length: count }, (_, n) => `t${n}`).sort();
  const tables = Object.fromEntries(types.map((type) => [`jobs.${type}`, { url: bench.sink.url }]));
  const cronce = await Cronce.install(bench, scope, { ...LISTENING, ...tables });
  // A command for each type would read the whole config each time.
  await Scope.run(async (filling) => {
    const node = await cronce.startWorker(filling).ready();
    for (const type of types) await node.post(Array.from({ length: JOBS_A_TYPE }, () => ({ type, delay: "1 day" })));
  });
  return { cronce, types };
}

/**
 * Inserts a due job of each of these types in turn, then checks that those ran and no others.
 * @param {Bench} bench
 * @param {Awaited<ReturnType<typeof withDelayedJobs>>} installed
 * @param {string[]} due
 * @returns {Promise<number[]>} The milliseconds from each insert to its job's request.
 */
async function runInserted(bench, { cronce: { database }, types }, due) {
  /** @param {string} stage */
  const count = (stage) => database.number(`SELECT count(*) FROM jobs WHERE stage = ${stage}`);
  const posts = await bench.sink.counter();
  /** @type {number[]} */
  const waits = [];
  for (const [at, type] of due.entries()) {
    // A start follows a poll, so pauses of one length would meet the next poll always at the same phase.
    await sleep((await bench.sink.lastPostAt()) + POLL_MS * (1 + at / due.length) - now());
    const before = now();
    await database.query(`INSERT INTO jobs (type, payload) VALUES ('${type}', '{}')`);
    await until(`the inserted job of ${type}`, async () => (await posts()) > at);
    waits.push((await bench.sink.lastPostAt()) - before);
  }
  await until("the inserted jobs' results", async () => (await count(STAGES.succeeded)) >= due.length);
  expectCount("requests to the sink", await posts(), due.length);
  expectCount("delayed jobs", await count(STAGES.delayed), types.length * JOBS_A_TYPE);
  return waits;
}

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {number} types
 * @returns {Side}
 */
const idling = (bench, name, types) => ({
  name,
  settings: describe(types),
  async measure(scope) {
    const installed = await withDelayedJobs(bench, scope, types);
    const { cronce } = installed;
    const running = await cronce.startWorker(scope).ready();
    await settle(cronce.database);
    const { node, server } = await watchCpu(bench, cronce.database, running, WATCH_MS);
    // A node that had stopped looking for jobs would cost nothing.
    await runInserted(bench, installed, installed.types.slice(-1));
    return { node, server, total: node + server };
  },
});

/** @type {Scenario} */
export const delayed = {
  name: "delayed",
  title: "idle CPU while many types have delayed jobs",
  metrics: { node: "node, % of a core", server: "PostgreSQL, % of a core", total: "both, % of a core" },
  ratios: [
    { metric: "total", of: "cronce, many types", against: ["cronce, one type"], lowerIsBetter: true, target: 2, goal: 1 },
  ],
  sides: (bench) => [idling(bench, "cronce, many types", bench.scaled(TYPES)), idling(bench, "cronce, one type", 1)],
};

/**
 * The node may read the types in the order of their names, so the jobs are of the first, the middle and the last.
 * @param {Bench} bench
 * @returns {Side}
 */
function inserting(bench) {
  const [count, each] = [bench.scaled(TYPES), bench.scaled(INSERTS_A_TYPE)];
  return {
    name: "cronce",
    settings: `${3 * each} inserts, one at a time; ${describe(count)}`,
    async measure(scope) {
      const installed = await withDelayedJobs(bench, scope, count);
      const { cronce, types } = installed;
      const proxy = await startProxy(scope, cronce.database, ADDED_MS);
      await cronce.startWorker(scope, proxy.url).ready();
      await settle(cronce.database);
      const chosen = [types[0], types[Math.floor(count / 2)], types[count - 1]];
      const waits = await runInserted(bench, installed, Array(each).fill(chosen).flat());
      return { p50: percentile(waits, 50), longest: percentile(waits, 100), poll: POLL_MS, roundTrip: proxy.roundTripMs };
    },
  };
}

/** @type {Scenario} */
export const inserted = {
  name: "inserted",
  title: `SQL insert to start while many types have delayed jobs, ${ADDED_MS} ms from the database`,
  metrics: { p50: "p50, ms", longest: "longest, ms", poll: "poll interval, ms", roundTrip: "`SELECT 1`, ms" },
  ratios: [
    { metric: "p50", of: "cronce", per: "poll", lowerIsBetter: true },
    { metric: "longest", of: "cronce", per: "poll", lowerIsBetter: true, target: 2 },
  ],
  sides: (bench) => [inserting(bench)],
};
