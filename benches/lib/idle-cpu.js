// The CPU that an idle node costs, in its own process and in PostgreSQL.
import { now, sleep } from "./time.js";
import { cpuMs, cpuMsWithChildren } from "./usage.js";

/** @import { Bench } from "./bench.js" */
/** @import { Database } from "./databases.js" */
/** @import { Service } from "./processes.js" */

/** Time for the node's first chores, and for PostgreSQL to choose its lasting plans for the node's statements. */
const SETTLE_MS = 15_000;

/**
 * Waits out what the filling of the tables has left to do.
 * @param {Database} database
 */
export async function settle(database) {
  await database.tidy();
  await database.query("CHECKPOINT");
  await sleep(SETTLE_MS);
}

/**
 * The CPU time so far of each process that serves another of the database's clients.
 * @param {Database} database
 */
async function backendTimes(database) {
  const rows = await database.query(`SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()`);
  return new Map(rows.map(({ pid }) => [pid, cpuMs(Number(pid))]));
}

/**
 * Each figure is a percentage of one core. `server` is all of PostgreSQL, and `backends` the part that serves the node.
 * @param {Bench} bench
 * @param {Database} database
 * @param {Service} node
 * @param {number} watchMs
 */
export async function watchCpu(bench, database, node, watchMs) {
  const read = () => ({
    node: cpuMsWithChildren(node.pid),
    server: cpuMsWithChildren(bench.servers.pid("postgres")),
    at: now(),
  });
  // The backends are listed outside the other readings, since listing them costs the server CPU.
  const backendsBefore = await backendTimes(database);
  const before = read();
  await sleep(watchMs);
  const after = read();
  const backendsAfter = await backendTimes(database);
  node.assertRunning();
  /** @param {number} ms */
  const share = (ms) => (100 * Math.max(0, ms)) / (after.at - before.at);
  const backendsMs = [...backendsAfter].reduce((total, [pid, ms]) => total + ms - (backendsBefore.get(pid) ?? 0), 0);
  return { node: share(after.node - before.node), server: share(after.server - before.server), backends: share(backendsMs) };
}
