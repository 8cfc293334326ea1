// What locks and further nodes cost.
import { Cronce, configFor } from "../lib/cronce.js";
import { drain } from "../lib/drain.js";
import { RATE, cronceDrains, describeDrain } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {{ jobs: number, redis: boolean }} run
 * @returns {Side}
 */
const keyed = (bench, name, { jobs, redis }) => ({
  name,
  settings: `${describeDrain(jobs, bench.concurrency.url)}; \`lock_key = "key:{id}"\``,
  async measure(scope) {
    const config = configFor(bench, "url");
    config["jobs.job"].lock_key = "key:{id}";
    // Its own prefix, so that no round meets another's locks.
    if (redis) config.redis = { url: await bench.servers.url("redis"), prefix: `bench${Date.now()}` };
    return drain(bench, await Cronce.install(bench, scope, config), { jobs });
  },
});

/** @type {Scenario} */
export const locks = {
  name: "locks",
  title: "url jobs that each hold a lock key of their own",
  metrics: RATE,
  ratios: ["cronce, keys", "cronce, keys in Redis"].map((of) => ({
    metric: "rate",
    of,
    against: ["cronce, no keys"],
    target: 0.5,
    goal: 0.8,
  })),
  sides(bench) {
    const jobs = bench.scaled(20_000);
    return [
      cronceDrains(bench, "cronce, no keys", { jobs }),
      keyed(bench, "cronce, keys", { jobs, redis: false }),
      keyed(bench, "cronce, keys in Redis", { jobs, redis: true }),
    ];
  },
};

/** @type {Scenario} */
export const nodes = {
  name: "nodes",
  title: "url jobs on three nodes and on one, all on this machine",
  metrics: RATE,
  ratios: [{ metric: "rate", of: "cronce, three nodes", against: ["cronce, one node"] }],
  sides(bench) {
    const jobs = bench.scaled(50_000);
    return [
      cronceDrains(bench, "cronce, one node", { jobs }),
      cronceDrains(bench, "cronce, three nodes", { jobs, workers: 3 }),
    ];
  },
};
