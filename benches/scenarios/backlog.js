// Whether jobs that cannot start slow those that can.
import { Cronce, STAGES, configFor } from "../lib/cronce.js";
import { drain, expectCount } from "../lib/drain.js";
import { figure } from "../lib/report.js";
import { lazy } from "../lib/scope.js";
import { RATE, cronceDrains, describeDrain } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */
/** @import { Scope } from "../lib/scope.js" */

/**
 * @typedef {object} Obstacle
 * @property {string} name
 * @property {Record<string, string | boolean>} keys Of the blocked job type.
 * @property {(cronce: Cronce, scope: Scope) => Promise<unknown>} raise
 */

const BASELINE = "cronce, no backlog";

/** @type {Obstacle[]} */
const OBSTACLES = [
  { name: "cronce, held lock key", keys: { lock_key: "key" }, raise: (cronce, scope) => cronce.holdLock(scope, "key") },
  {
    name: "cronce, held ordered key",
    keys: { lock_key: "key", ordered: true },
    raise: (cronce, scope) => cronce.holdLock(scope, "key"),
  },
  {
    name: "cronce, fair keys at a spent limit",
    keys: { fair_key: "{id}", rate_limit: "1/1h" },
    raise: (cronce) => cronce.enqueue("blocked", 1).then(() => cronce.run("tick")),
  },
  { name: "cronce, paused type", keys: {}, raise: (cronce) => cronce.run("pause", "blocked") },
  {
    name: "cronce, spent rate limit",
    keys: { rate_limit: "1/1h" },
    raise: (cronce) => cronce.enqueue("blocked", 1).then(() => cronce.run("tick")),
  },
];

/**
 * The backlog is older than the drained jobs, so it is first in line. No node has seen it before the first round.
 * @param {Bench} bench
 * @param {Scope} fixtures
 * @param {Obstacle} obstacle
 * @param {number} jobs
 * @returns {Side}
 */
function behind(bench, fixtures, { name, keys, raise }, jobs) {
  const waiting = bench.scaled(100_000);
  const prepared = lazy(async () => {
    const config = { ...configFor(bench, "url"), "jobs.blocked": { command: "/bin/true", ...keys } };
    const cronce = await Cronce.install(bench, fixtures, config);
    await raise(cronce, fixtures);
    await cronce.enqueue("blocked", waiting);
    return cronce;
  });
  return {
    name,
    settings: `${describeDrain(jobs, bench.concurrency.url)}; ${figure(waiting)} others waiting`,
    async measure() {
      const cronce = await prepared();
      const figures = await drain(bench, cronce, { jobs });
      const open = [STAGES.behind, STAGES.delayed, STAGES.dueOrRunning].join();
      expectCount("waiting jobs", await cronce.count(open, "blocked"), waiting);
      return figures;
    },
  };
}

/** @type {Scenario} */
export const backlog = {
  name: "backlog",
  title: "url jobs while others wait behind a key, a pause or a rate limit",
  metrics: RATE,
  ratios: OBSTACLES.map(({ name }) => ({ metric: "rate", of: name, against: [BASELINE], target: 0.8, goal: 0.95 })),
  sides(bench, fixtures) {
    const jobs = bench.scaled(50_000);
    return [cronceDrains(bench, BASELINE, { jobs }), ...OBSTACLES.map((it) => behind(bench, fixtures, it, jobs))];
  },
};
