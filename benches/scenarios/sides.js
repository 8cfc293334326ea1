// Sides that drain a queue in a new database each round.
import { Cronce, configFor } from "../lib/cronce.js";
import { drain } from "../lib/drain.js";
import { figure } from "../lib/report.js";
import { describePeer, installPeer } from "../peers/peer.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { DatabaseKind } from "../lib/databases.js" */
/** @import { Workload } from "../lib/drain.js" */
/** @import { Side } from "../lib/rounds.js" */
/** @import { Setup } from "../peers/peer.js" */

export const RATE = { rate: "jobs/s" };

export const DATABASE_NAMES = { postgres: "PostgreSQL", mariadb: "MariaDB", sqlite: "SQLite" };

/**
 * @param {number} jobs
 * @param {number} concurrency
 * @param {DatabaseKind} database
 */
export const describeDrain = (jobs, concurrency, database = "postgres") =>
  `${figure(jobs)} jobs; ${DATABASE_NAMES[database]}; \`concurrency = ${concurrency}\``;

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {{ jobs: number, workload?: Workload, concurrency?: number, database?: DatabaseKind, workers?: number }} run
 * @returns {Side}
 */
export function cronceDrains(bench, name, run) {
  const { workload = "url", concurrency = bench.concurrency[workload], database } = run;
  const config = configFor(bench, workload, concurrency);
  return {
    name,
    settings: describeDrain(run.jobs, concurrency, database),
    measure: async (scope) => drain(bench, await Cronce.install(bench, scope, config, database), run),
  };
}

/**
 * @param {Bench} bench
 * @param {Setup & { jobs: number }} run
 * @returns {Side}
 */
export const peerDrains = (bench, run) => ({
  name: run.name,
  settings: `${figure(run.jobs)} jobs; ${describePeer(run)}`,
  measure: async (scope) => drain(bench, await installPeer(bench, scope, run), run),
});
