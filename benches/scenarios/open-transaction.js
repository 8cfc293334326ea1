// What an idle node costs PostgreSQL while an old snapshot keeps the dead rows of its jobs from being vacuumed.
import { Cronce, configFor } from "../lib/cronce.js";
import { connect } from "../lib/databases.js";
import { follow } from "../lib/drain.js";
import { settle, watchCpu } from "../lib/idle-cpu.js";
import { describeDrain } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Database } from "../lib/databases.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */
/** @import { Scope } from "../lib/scope.js" */

/** Autovacuum visits a database once a minute, so every watch has one visit. */
const WATCH_MS = 60_000;

const [OPEN, NONE] = ["cronce, open transaction", "cronce, no open transaction"];

/**
 * The session reads no table, so it holds no lock.
 * @param {Scope} scope
 * @param {Database} database
 * @returns {Promise<() => Promise<unknown>>} Commits, which fails if the session has been lost meanwhile.
 */
async function holdSnapshot(scope, database) {
  const query = await connect(scope, "postgres", database.url);
  await query("BEGIN ISOLATION LEVEL REPEATABLE READ");
  await query("SELECT 1");
  return () => query("COMMIT");
}

/**
 * The node that is watched is the one that ran the jobs, so that whatever it remembers of them counts.
 * @param {Bench} bench
 * @param {string} name
 * @param {boolean} isOpen
 * @returns {Side}
 */
function afterJobs(bench, name, isOpen) {
  const jobs = bench.scaled(400_000);
  return {
    name,
    settings: `after ${describeDrain(jobs, bench.concurrency.url)}`,
    async measure(scope) {
      const cronce = await Cronce.install(bench, scope, configFor(bench, "url"));
      const { database } = cronce;
      const commit = isOpen ? await holdSnapshot(scope, database) : undefined;
      const followed = await follow(bench, cronce, { jobs });
      await cronce.fill(jobs);
      const node = cronce.startWorker(scope);
      await followed.finished([node]);
      await followed.expectEachRanOnce();
      await settle(database);
      const { backends, server } = await watchCpu(bench, database, node, WATCH_MS);
      const dead = await database.number("SELECT n_dead_tup FROM pg_stat_user_tables WHERE relname = 'jobs'");
      await commit?.();
      return { backends, server, dead };
    },
  };
}

/** @type {Scenario} */
export const openTransaction = {
  name: "open-transaction",
  title: "PostgreSQL's idle CPU after many jobs, while another session holds a snapshot",
  metrics: { backends: "cronce's backends, % of a core", server: "the whole server, % of a core", dead: "dead job rows" },
  // A round takes minutes.
  maxRounds: 1,
  ratios: ["backends", "server"].map((metric) => ({
    metric,
    of: OPEN,
    against: [NONE],
    lowerIsBetter: true,
    target: 5,
    goal: 1,
  })),
  sides: (bench) => [afterJobs(bench, OPEN, true), afterJobs(bench, NONE, false)],
};
