import { makeWorkerUtils, run } from "graphile-worker";

/** @import { Scope } from "../lib/scope.js" */
/** @import { Producer } from "./peer.js" */

export const store = "postgres";

const BATCHING = { localQueue: { size: 2000 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };

export const profiles = {
  default: { concurrentJobs: 24 },
  tuned: { concurrentJobs: 24, maxPoolSize: 25, ...BATCHING },
  eight: { concurrentJobs: 8 },
  eightBatched: { concurrentJobs: 8, ...BATCHING },
};

/**
 * @param {Scope} scope
 * @param {string} connectionString
 * @returns {Promise<Producer>}
 */
export async function open(scope, connectionString) {
  const utils = await makeWorkerUtils({ connectionString });
  scope.defer(() => utils.release());
  await utils.migrate();
  const count = "SELECT count(*)::int AS jobs FROM graphile_worker._private_jobs";
  return {
    add: (payload) => utils.addJob("job", payload),
    addMany: (payloads) => utils.addJobs(payloads.map((payload) => ({ identifier: "job", payload }))),
    unfinished: () => utils.withPgClient(async (client) => (await client.query(count)).rows[0].jobs),
  };
}

/**
 * @param {string} connectionString
 * @param {typeof profiles.default} options
 * @param {(payload: unknown) => Promise<void>} job
 */
export async function work(connectionString, options, job) {
  // No other side logs each success either.
  process.env.NO_LOG_SUCCESS = "1";
  await run({ taskList: { job }, parsedCronItems: [], preset: { worker: { connectionString, ...options } } });
}
