// Drain rates against the peers.
import { availableParallelism } from "node:os";
import { nativeProgram } from "../lib/build.js";
import { output } from "../lib/processes.js";
import { PEERS } from "../peers/peer.js";
import { RATE, cronceDrains, peerDrains } from "./sides.js";

/** @import { Scenario, Side } from "../lib/rounds.js" */

/** @type {Scenario} */
export const url = {
  name: "url",
  title: "url jobs, every side tuned",
  metrics: RATE,
  ratios: [{ metric: "rate", of: "cronce", against: [...PEERS], target: 3, goal: 5 }],
  sides(bench) {
    const jobs = bench.scaled(60_000);
    return [
      cronceDrains(bench, "cronce", { jobs }),
      ...PEERS.map((name) => peerDrains(bench, { name, profile: "tuned", workload: "url", jobs })),
    ];
  },
};

/** @type {Scenario} */
export const untuned = {
  name: "untuned",
  title: "url jobs at concurrency 24, with nothing else set",
  metrics: RATE,
  ratios: [{ metric: "rate", of: "cronce", against: ["graphile-worker"], target: 3, goal: 5 }],
  sides(bench) {
    const jobs = bench.scaled(12_000);
    return [
      cronceDrains(bench, "cronce", { jobs, concurrency: 24 }),
      peerDrains(bench, { name: "graphile-worker", profile: "default", workload: "url", jobs }),
    ];
  },
};

/**
 * @param {number} jobs
 * @returns {Side}
 */
function spawnLimit(jobs) {
  const loops = 2 * availableParallelism();
  const args = [String(loops), String(jobs), "/bin/sh", "-c", "/bin/true"];
  return {
    name: "limit, bare spawning",
    settings: `${loops} loops of \`posix_spawn\` and \`waitpid\` in C, with no queue`,
    measure: async () => ({ rate: Number(await output(nativeProgram("spawn-limit"), args)) }),
  };
}

/** @type {Scenario} */
export const command = {
  name: "command",
  title: "`sh -c /bin/true` jobs, every side tuned",
  metrics: RATE,
  ratios: [
    { metric: "rate", of: "cronce", against: [...PEERS], target: 1.8 },
    { metric: "rate", of: "cronce", against: ["limit, bare spawning"], target: 0.75, goal: 0.9 },
  ],
  sides(bench) {
    const jobs = bench.scaled(2000);
    return [
      cronceDrains(bench, "cronce", { jobs, workload: "command" }),
      ...PEERS.map((name) => peerDrains(bench, { name, profile: "tuned", workload: "command", jobs })),
      spawnLimit(jobs),
    ];
  },
};
