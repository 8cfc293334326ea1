import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import { connectRedis } from "./redis.js";

/** @import { Scope } from "../lib/scope.js" */
/** @import { Producer } from "./peer.js" */

const QUEUE = "bench";

export const store = "redis";

export const profiles = {
  default: { concurrency: 24 },
  tuned: { concurrency: 300, removeOnComplete: { count: 0 } },
  eight: { concurrency: 8, removeOnComplete: { count: 0 } },
};

/**
 * @param {Scope} scope
 * @param {string} url
 * @returns {Promise<Producer>}
 */
export async function open(scope, url) {
  const queue = new Queue(QUEUE, { connection: connectRedis(scope, url) });
  scope.defer(() => queue.close());
  scope.defer(() => queue.obliterate({ force: true }));
  await queue.waitUntilReady();
  return {
    add: (data) => queue.add("job", data),
    addMany: (payloads) => queue.addBulk(payloads.map((data) => ({ name: "job", data }))),
    unfinished: () => queue.getJobCountByTypes("waiting", "active", "failed"),
  };
}

/**
 * @param {string} url
 * @param {typeof profiles.default} options
 * @param {(payload: unknown) => Promise<void>} handle
 */
export async function work(url, options, handle) {
  const connection = new Redis(url, { maxRetriesPerRequest: null });
  await new Worker(QUEUE, (job) => handle(job.data), { connection, ...options }).waitUntilReady();
}
