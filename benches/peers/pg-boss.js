import { PgBoss } from "pg-boss";

/** @import { Scope } from "../lib/scope.js" */
/** @import { Producer } from "./peer.js" */

const QUEUE = "bench";

export const store = "postgres";

/** pg-boss hands over whole batches. `handlers` is this driver's: how many jobs run at once, over all batches. */
export const profiles = {
  default: { handlers: 24, localConcurrency: 24 },
  tuned: { handlers: 24, localConcurrency: 2, batchSize: 2000, burstWhenBatchFull: true, pollingIntervalSeconds: 0.5 },
};

/** @param {string} connectionString */
const start = (connectionString) => new PgBoss({ connectionString }).on("error", console.error).start();

/**
 * @param {Scope} scope
 * @param {string} connectionString
 * @returns {Promise<Producer>}
 */
export async function open(scope, connectionString) {
  const boss = await start(connectionString);
  scope.defer(() => boss.stop());
  await boss.createQueue(QUEUE);
  const count = "SELECT count(*)::int AS jobs FROM pgboss.job WHERE state <> 'completed'";
  return {
    add: (data) => boss.send(QUEUE, data),
    addMany: (payloads) => boss.insert(QUEUE, payloads.map((data) => ({ data }))),
    unfinished: async () => (await boss.getDb().executeSql(count)).rows[0].jobs,
  };
}

/**
 * @param {string} connectionString
 * @param {typeof profiles.default} options
 * @param {(payload: unknown) => Promise<void>} handle
 */
export async function work(connectionString, { handlers, ...options }, handle) {
  const lanes = Math.ceil(handlers / options.localConcurrency);
  const boss = await start(connectionString);
  await boss.work(QUEUE, options, async (jobs) => {
    const batch = jobs.values();
    const lane = async () => {
      for (const job of batch) await handle(job.data);
    };
    await Promise.all(Array.from({ length: lanes }, lane));
  });
}
