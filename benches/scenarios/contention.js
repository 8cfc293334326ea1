// Whether further nodes slow the jobs that they all compete for.
import { Cronce, LISTENING, configFor } from "../lib/cronce.js";
import { drainOnReadyNodes } from "../lib/drain.js";
import { RATE, describeDrain } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

/** @typedef {{ name: string, rules: Record<string, string | number> }} Bottleneck */
/** @typedef {{ name: string, nodes: number }} Cluster */

const CONCURRENCY = 24;
const KEYS = 5;

/** @type {Bottleneck[]} */
const BOTTLENECKS = [
  { name: `${KEYS} lock keys`, rules: { lock_key: "key:{key}" } },
  { name: "max_running 3", rules: { max_running: 3 } },
];

const ALONE = { name: "one node", nodes: 1 };
const CLUSTERS = [
  { name: "three nodes", nodes: 3, target: 0.9 },
  { name: "ten nodes", nodes: 10, target: 0.7 },
];

/**
 * @param {Bottleneck} bottleneck
 * @param {Cluster} cluster
 */
const sideName = (bottleneck, cluster) => `cronce, ${bottleneck.name}, ${cluster.name}`;

/**
 * @param {Bench} bench
 * @param {Bottleneck} bottleneck
 * @param {Cluster} cluster
 * @returns {Side}
 */
function competing(bench, bottleneck, cluster) {
  const jobs = bench.scaled(3000);
  return {
    name: sideName(bottleneck, cluster),
    settings: describeDrain(jobs, CONCURRENCY),
    async measure(scope) {
      const config = configFor(bench, "url", CONCURRENCY);
      Object.assign(config["jobs.job"], bottleneck.rules);
      const cronce = await Cronce.install(bench, scope, { ...config, ...LISTENING });
      cronce.payload = (id) => ({ id, key: id % KEYS });
      return drainOnReadyNodes(bench, cronce, { jobs, nodes: cluster.nodes });
    },
  };
}

/** @type {Scenario} */
export const contention = {
  name: "contention",
  title: "url jobs that share a few lock keys or a limit, on one, three and ten nodes",
  metrics: RATE,
  ratios: BOTTLENECKS.flatMap((bottleneck) =>
    CLUSTERS.map((cluster) => ({
      metric: "rate",
      of: sideName(bottleneck, cluster),
      against: [sideName(bottleneck, ALONE)],
      target: cluster.target,
      goal: 1,
    })),
  ),
  sides: (bench) =>
    BOTTLENECKS.flatMap((bottleneck) => [ALONE, ...CLUSTERS].map((cluster) => competing(bench, bottleneck, cluster))),
};
