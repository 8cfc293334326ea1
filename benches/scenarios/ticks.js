// How late scheduled jobs start: from the tick to the sink's receipt of the request.
import { Cronce, LISTENING, configFor } from "../lib/cronce.js";
import { drainOnReadyNodes, expectCount } from "../lib/drain.js";
import { figure } from "../lib/report.js";
import { Scope } from "../lib/scope.js";
import { percentile } from "../lib/statistics.js";
import { countDown, sleep } from "../lib/time.js";
import { describeDrain } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

const SETTLE_MS = 500;
const STEADY_SECONDS = 5;

/**
 * Runs `count` schedules that tick in each of `seconds` consecutive seconds, soon after the node is ready.
 * @param {Bench} bench
 * @param {{ count: number, seconds: number }} plan
 * @param {number} leadMs The time allowed for starting the node.
 * @returns {Promise<number[]>} Each job's lateness in milliseconds.
 */
async function fire(bench, { count, seconds }, leadMs = 2000) {
  const first = new Date(Math.ceil((Date.now() + leadMs) / 1000) * 1000);
  // A range of seconds cannot cross into the next minute.
  if (first.getUTCSeconds() + seconds > 60) first.setUTCSeconds(60);
  const range = Array.from({ length: seconds }, (_, at) => first.getUTCSeconds() + at);
  const type = { url: bench.sink.tickUrl, schedule: `${range} ${first.getUTCMinutes()} ${first.getUTCHours()} * * *` };
  const types = Object.fromEntries(Array.from({ length: count }, (_, id) => [`jobs.tick${id}`, type]));

  await bench.sink.takeLateness();
  const posts = await bench.sink.counter();
  const readyInTime = await Scope.run(async (scope) => {
    const cronce = await Cronce.install(bench, scope, { node: { concurrency: bench.concurrency.url }, ...types });
    const node = await cronce.startWorker(scope).ready();
    if (Date.now() + SETTLE_MS > first.getTime()) return false;
    await sleep(first.getTime() + (seconds - 1) * 1000 + SETTLE_MS - Date.now());
    await countDown("scheduled jobs", async () => {
      node.assertRunning();
      return count * seconds - (await posts());
    });
    return true;
  });
  if (!readyInTime) return fire(bench, { count, seconds }, leadMs * 2);
  const lateness = await bench.sink.takeLateness();
  expectCount("requests to the sink", lateness.length, count * seconds);
  return lateness;
}

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {{ count: number, seconds: number }} plan
 * @returns {Side}
 */
const scheduled = (bench, name, plan) => ({
  name,
  settings:
    `${figure(plan.count)} url schedules, due ${plan.seconds === 1 ? "once" : `each second for ${plan.seconds} s`}; ` +
    `PostgreSQL; \`concurrency = ${bench.concurrency.url}\``,
  async measure() {
    const lateness = await fire(bench, plan);
    return { p50: percentile(lateness, 50), p99: percentile(lateness, 99), last: percentile(lateness, 100) };
  },
});

/**
 * A resume is to these jobs what the tick is to the schedules.
 * @param {Bench} bench
 * @param {number} jobs
 * @returns {Side}
 */
const plain = (bench, jobs) => ({
  name: "cronce, plain jobs",
  settings: `${describeDrain(jobs, bench.concurrency.url)}; of one type, which is resumed`,
  async measure(scope) {
    const cronce = await Cronce.install(bench, scope, { ...configFor(bench, "url"), ...LISTENING });
    return drainOnReadyNodes(bench, cronce, { jobs });
  },
});

/** @type {Scenario} */
export const schedules = {
  name: "schedules",
  title: "starting many schedules due in the same second, against a tenth of them and against plain jobs",
  metrics: { last: "due to last start, ms" },
  ratios: [
    { metric: "last", of: "cronce, many", against: ["cronce, few"], lowerIsBetter: true, target: 12, goal: 10 },
    { metric: "last", of: "cronce, many", against: ["cronce, plain jobs"], lowerIsBetter: true, target: 3, goal: 1.5 },
  ],
  sides: (bench) => [
    scheduled(bench, "cronce, few", { count: bench.scaled(1000), seconds: 1 }),
    scheduled(bench, "cronce, many", { count: bench.scaled(10_000), seconds: 1 }),
    plain(bench, bench.scaled(10_000)),
  ],
};

/** @type {Scenario} */
export const lateness = {
  name: "lateness",
  title: "tick to start, for schedules due every second",
  metrics: { p50: "p50, ms", p99: "p99, ms" },
  sides: (bench) => [scheduled(bench, "cronce", { count: bench.scaled(100), seconds: STEADY_SECONDS })],
};
