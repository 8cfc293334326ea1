// One installation of another job queue. This process enqueues and observes; the worker is a fresh process.
import { join } from "node:path";
import { createDatabase } from "../lib/databases.js";
import { Service } from "../lib/processes.js";
import * as bullmq from "./bullmq.js";
import * as graphileWorker from "./graphile-worker.js";
import * as pgBoss from "./pg-boss.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { AnyWorkload, Queue } from "../lib/drain.js" */
/** @import { Scope } from "../lib/scope.js" */
/** @typedef {typeof PEERS[number]} PeerName */
/** @typedef {"default" | "tuned" | "eight" | "eightBatched"} Profile The default is concurrency 24 and nothing else. */
/** @typedef {{ name: PeerName, profile: Profile, workload: AnyWorkload }} Setup */

/**
 * What a driver's `open` returns.
 * @typedef {object} Producer
 * @property {(payload: object) => Promise<unknown>} add
 * @property {(payloads: object[]) => Promise<unknown>} addMany
 * @property {() => Promise<number>} unfinished Failed jobs count too.
 */

/**
 * @typedef {object} Driver
 * @property {"postgres" | "redis"} store
 * @property {Partial<Record<Profile, object>>} profiles
 * @property {(scope: Scope, url: string) => Promise<Producer>} open
 */

export const PEERS = /** @type {const} */ (["graphile-worker", "pg-boss", "bullmq"]);

/** @type {Record<PeerName, Driver>} */
const DRIVERS = { "graphile-worker": graphileWorker, "pg-boss": pgBoss, bullmq };
const FILL_BATCH = 2000;

/** @param {Setup} setup */
export function describePeer({ name, profile }) {
  const { store, profiles } = DRIVERS[name];
  const settings = JSON.stringify(profiles[profile]).slice(1, -1).replaceAll('"', "").replace(/[:,]/g, "$& ");
  return `${store === "redis" ? "Redis" : "PostgreSQL"}; \`${settings}\``;
}

class PeerWorker extends Service {
  /** When its modules had loaded. */
  async started() {
    return Number((await this.line(/^started /)).split(" ")[1]);
  }

  async ready() {
    await this.line(/^ready$/);
    return this;
  }
}

/**
 * @param {Bench} bench
 * @param {Scope} scope
 * @param {Setup} setup
 * @param {string[]} runtime The command that starts Node for the worker.
 */
export async function installPeer(bench, scope, { name, profile, workload }, runtime = [process.execPath]) {
  const driver = DRIVERS[name];
  const database = driver.store === "postgres" ? await createDatabase(bench, scope, "postgres") : undefined;
  const url = database?.url ?? (await bench.servers.url("redis"));
  const { add, addMany, unfinished } = await driver.open(scope, url);
  const args = [join(import.meta.dirname, "worker.js"), name, profile, url, workload, bench.sink.url];
  /** @satisfies {Queue} */
  const queue = {
    unfinished,
    startWorker: (owner) => new PeerWorker(owner, runtime[0], [...runtime.slice(1), ...args]),
    async fill(count) {
      for (let from = 0; from < count; from += FILL_BATCH) {
        await addMany(Array.from({ length: Math.min(FILL_BATCH, count - from) }, (_, at) => ({ id: from + at })));
      }
      await database?.tidy();
    },
  };
  return { ...queue, add };
}
