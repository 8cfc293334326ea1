// Jobs that do nothing, eight at a time, so that only the cost of handing them over is measured.
import { join } from "node:path";
import { REPOSITORY } from "../lib/build.js";
import { Cronce } from "../lib/cronce.js";
import { drain } from "../lib/drain.js";
import { output } from "../lib/processes.js";
import { figure } from "../lib/report.js";
import { RATE, describeDrain, peerDrains } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

/** The peers' profiles named `eight` have the same number. */
const AT_ONCE = 8;

const node = async () => process.execPath;

/** The `python3` on PATH may be a version manager's script, whose slow start would be timed. */
const python = () => output("python3", ["-c", "import sys; print(sys.executable)"]);

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {{ jobs: number, program: () => Promise<string>, script: string }} run
 * @returns {Side}
 */
const workersDrain = (bench, name, { jobs, program, script }) => ({
  name,
  settings: `${figure(jobs)} jobs; PostgreSQL; \`processes = ${AT_ONCE}\``,
  async measure(scope) {
    const command = [await program(), join(REPOSITORY, "benches/workers", script)];
    const config = { "workers.trivial": { command, processes: AT_ONCE }, "jobs.job": { worker: "trivial" } };
    return drain(bench, await Cronce.install(bench, scope, config), { jobs, workload: "nothing" });
  },
});

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {string | string[]} command A string goes through the shell.
 * @returns {Side}
 */
function commandsDrain(bench, name, command) {
  const jobs = bench.scaled(2000);
  const config = { node: { concurrency: AT_ONCE }, "jobs.job": { command } };
  return {
    name,
    settings: describeDrain(jobs, AT_ONCE),
    measure: async (scope) => drain(bench, await Cronce.install(bench, scope, config), { jobs, workload: "command" }),
  };
}

/** @type {Scenario} */
export const workers = {
  name: "workers",
  title: `trivial jobs on warm workers, ${AT_ONCE} at once`,
  metrics: RATE,
  ratios: [
    { metric: "rate", of: "cronce, Node", against: ["graphile-worker"] },
    { metric: "rate", of: "cronce, Node", against: ["graphile-worker, batched"] },
    { metric: "rate", of: "cronce, Node", against: ["bullmq"] },
    { metric: "rate", of: "cronce, Python", against: ["cronce, sh -c /bin/true"], target: 4 },
    { metric: "rate", of: "cronce, Python", against: ["cronce, /bin/true"], target: 4 },
  ],
  sides(bench) {
    // The slow sides get fewer jobs, so that every drain takes some seconds.
    const jobs = bench.scaled(24_000);
    const workload = "nothing";
    return [
      workersDrain(bench, "cronce, Node", { jobs, program: node, script: "trivial.js" }),
      peerDrains(bench, { name: "graphile-worker", profile: "eight", workload, jobs: bench.scaled(8000) }),
      {
        ...peerDrains(bench, { name: "graphile-worker", profile: "eightBatched", workload, jobs }),
        name: "graphile-worker, batched",
      },
      peerDrains(bench, { name: "bullmq", profile: "eight", workload, jobs }),
      workersDrain(bench, "cronce, Python", { jobs, program: python, script: "trivial.py" }),
      commandsDrain(bench, "cronce, sh -c /bin/true", "/bin/true"),
      commandsDrain(bench, "cronce, /bin/true", ["/bin/true"]),
    ];
  },
};
