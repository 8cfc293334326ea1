// What it costs to give each of many tenants a schedule: setting them, keeping them, and firing them all at once.
import { Cronce, LISTENING } from "../lib/cronce.js";
import { expectCount } from "../lib/drain.js";
import { figure } from "../lib/report.js";
import { Scope } from "../lib/scope.js";
import { percentile } from "../lib/statistics.js";
import { countDown, now, sleep } from "../lib/time.js";
import { SETTLE_MS, watch } from "./idle.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { CronceNode } from "../lib/cronce.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

const CLIENTS = 16;
const ZONES = ["UTC", "Asia/Tokyo", "America/New_York", "Europe/Berlin"];
/** The time allowed for moving every schedule, and starting a node. */
const LEAD_MS = 15_000;

/**
 * None of them is due for two days.
 * @param {CronceNode} node
 * @param {number} count
 * @param {string} startsAt
 * @returns {Promise<number>} Requests a second.
 */
async function putAll(node, count, startsAt) {
  const started = now();
  const client = async (/** @type {unknown} */ _, /** @type {number} */ first) => {
    for (let id = first; id < count; id += CLIENTS) {
      const timing = { schedule: `${id % 60} ${id % 24} * * *`, timezone: ZONES[id % ZONES.length], starts_at: startsAt };
      await node.putSchedule(`tenant${id}`, { ...timing, payload: { id } });
    }
  };
  await Promise.all(Array.from({ length: CLIENTS }, client));
  return count / ((now() - started) / 1000);
}

/**
 * Moves every schedule to the same second by SQL, since requests would take an unknown time.
 * @param {Bench} bench
 * @param {Scope} scope
 * @param {Cronce} cronce
 * @param {number} count
 * @returns {Promise<number>} Milliseconds from the tick to the last start.
 */
async function fireAll(bench, scope, cronce, count) {
  const tick = new Date(Math.ceil((Date.now() + LEAD_MS) / 1000) * 1000);
  const expression = `${tick.getUTCSeconds()} ${tick.getUTCMinutes()} ${tick.getUTCHours()} * * *`;
  await cronce.database.query(`UPDATE cronce_schedules
    SET expression = '${expression}', zone = 'UTC', starts_at = NULL, due_at = ${tick.getTime()}`);
  await cronce.database.tidy();
  await bench.sink.takeLateness();
  const posts = await bench.sink.counter();
  await cronce.startWorker(scope).ready();
  if (Date.now() > tick.getTime()) throw new Error("the node was not ready before the tick");
  await sleep(tick.getTime() - Date.now());
  await countDown("scheduled jobs", async () => count - (await posts()));
  const lateness = await bench.sink.takeLateness();
  expectCount("requests to the sink", lateness.length, count);
  return percentile(lateness, 100);
}

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {number} count
 * @returns {Side}
 */
const withSchedules = (bench, name, count) => ({
  name,
  settings: `${figure(count)} schedules from ${CLIENTS} clients; PostgreSQL; \`concurrency = ${bench.concurrency.url}\``,
  async measure(scope) {
    const job = { url: bench.sink.tickUrl, runtime_schedules: true };
    const config = { ...LISTENING, node: { concurrency: bench.concurrency.url }, "jobs.job": job };
    const cronce = await Cronce.install(bench, scope, config);
    const startsAt = new Date(Date.now() + 2 * 86_400_000).toISOString();
    // The node that is watched is the one that took the requests, so that whatever it keeps of them counts.
    const { pss, cpu, ...requests } = await Scope.run(async (first) => {
      const node = await cronce.startWorker(first).ready();
      const rates = { made: await putAll(node, count, startsAt), repeated: await putAll(node, count, startsAt) };
      await sleep(SETTLE_MS);
      return { ...rates, ...(await watch(node)) };
    });
    return { pss, cpu, ...(count > 0 && { ...requests, last: await fireAll(bench, scope, cronce, count) }) };
  },
});

/** @type {Scenario} */
export const tenantSchedules = {
  name: "runtime",
  title: "schedules made at run time",
  metrics: {
    made: "new schedules/s",
    repeated: "repeats/s",
    pss: "idle PSS, MiB",
    cpu: "idle CPU, % of a core",
    last: "tick to last start, ms",
  },
  // A round takes minutes.
  maxRounds: 1,
  ratios: ["pss", "cpu"].map((metric) => ({
    metric,
    of: "cronce, many",
    against: ["cronce, none"],
    lowerIsBetter: true,
    target: 2,
    goal: 1.2,
  })),
  sides: (bench) => [withSchedules(bench, "cronce, many", bench.scaled(100_000)), withSchedules(bench, "cronce, none", 0)],
};
