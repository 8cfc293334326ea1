// How many round trips to the database lie before a start. The database is far, so that they outweigh all else.
import { createServer } from "node:http";
import { Cronce } from "../lib/cronce.js";
import { expectCount } from "../lib/drain.js";
import { startProxy } from "../lib/proxy.js";
import { listen } from "../lib/servers.js";
import { percentile } from "../lib/statistics.js";
import { countDown, now } from "../lib/time.js";
import { DATABASE_NAMES } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { DatabaseKind } from "../lib/databases.js" */
/** @import { Scenario } from "../lib/rounds.js" */
/** @import { Scope } from "../lib/scope.js" */

const ADDED_MS = 30;
const SAMPLES = 20;
/** A statement costs an extra round trip on each connection that has yet to prepare it. */
const WARM_UP = 12;
/** Long enough for the node to finish what follows a start, so that only what follows an end is timed. */
const HOLD_MS = 330;

/** @type {DatabaseKind[]} */
const DATABASES = ["postgres", "mariadb"];

/** @param {number[]} times */
const medianWhenWarm = (times) => percentile(times.slice(WARM_UP), 50);

/**
 * Unlike the sink, it answers late, and keeps the times of every request.
 * @param {Scope} scope
 */
async function startSlowHandler(scope) {
  /** @type {{ arrived: number[], answered: number[] }} */
  const { arrived, answered } = { arrived: [], answered: [] };
  const server = createServer((_, response) => {
    arrived.push(now());
    setTimeout(() => {
      answered.push(now());
      response.end();
    }, HOLD_MS);
  });
  const url = `http://127.0.0.1:${await listen(server)}/`;
  scope.defer(() => server.close());
  return { url, arrived, answered };
}

/**
 * From the answer to one holder of a lock key until the request of the next.
 * @param {Bench} bench
 * @param {Scope} scope
 * @param {DatabaseKind} database
 */
async function timeHandovers(bench, scope, database) {
  const jobs = 1 + WARM_UP + bench.scaled(SAMPLES);
  const { url, arrived, answered } = await startSlowHandler(scope);
  const cronce = await Cronce.install(bench, scope, { "jobs.job": { url, lock_key: "key" } }, database);
  const proxy = await startProxy(scope, cronce.database, ADDED_MS);
  const node = await cronce.startWorker(scope, proxy.url).ready();
  await cronce.fill(jobs);
  await countDown("holders of the key", () => {
    node.assertRunning();
    return jobs - answered.length;
  });
  await countDown("unfinished jobs", () => cronce.unfinished());
  expectCount("requests", arrived.length, jobs);
  expectCount("succeeded jobs", await cronce.succeeded(), jobs);
  const handovers = arrived.slice(1).map((at, previous) => at - answered[previous]);
  expectCount("holders that overlapped", handovers.filter((ms) => ms < 0).length, 0);
  return { handover: medianWhenWarm(handovers), roundTrip: proxy.roundTripMs };
}

/**
 * From a tick until its job's request.
 * @param {Bench} bench
 * @param {Scope} scope
 * @param {DatabaseKind} database
 */
async function timeTicks(bench, scope, database) {
  const ticks = WARM_UP + bench.scaled(SAMPLES);
  // Two seconds apart, so that a tick does not wait for the saving of the last one's result.
  const job = { url: bench.sink.tickUrl, schedule: "*/2 * * * * *" };
  const cronce = await Cronce.install(bench, scope, { "jobs.job": job }, database);
  const proxy = await startProxy(scope, cronce.database, ADDED_MS);
  await bench.sink.takeLateness();
  const posts = await bench.sink.counter();
  const node = await cronce.startWorker(scope, proxy.url).ready();
  await countDown("scheduled jobs", async () => {
    node.assertRunning();
    return ticks - (await posts());
  });
  await node.stop();
  const lateness = await bench.sink.takeLateness();
  expectCount("succeeded jobs", await cronce.succeeded(), lateness.length);
  return { tick: medianWhenWarm(lateness), roundTrip: proxy.roundTripMs };
}

const STARTS = [
  { name: "lock key", metric: "handover", time: timeHandovers, target: 10 },
  { name: "schedule", metric: "tick", time: timeTicks, target: 8 },
];

/**
 * @param {string} start
 * @param {DatabaseKind} database
 */
const sideName = (start, database) => `cronce, ${start}, ${DATABASE_NAMES[database]}`;

/** @type {Scenario} */
export const roundTrips = {
  name: "round-trips",
  title: `a lock key's handover and a tick's start, ${ADDED_MS} ms from the database`,
  metrics: { handover: "end to next start, p50, ms", tick: "tick to start, p50, ms", roundTrip: "`SELECT 1`, ms" },
  ratios: DATABASES.flatMap((database) =>
    STARTS.map(({ name, metric, target }) => ({
      metric,
      of: sideName(name, database),
      per: "roundTrip",
      lowerIsBetter: true,
      ...(database === "postgres" && { target, goal: 3 }),
    })),
  ),
  sides: (bench) =>
    DATABASES.flatMap((database) =>
      STARTS.map(({ name, time }) => ({
        name: sideName(name, database),
        settings: `${bench.scaled(SAMPLES)} url jobs after ${WARM_UP} to warm up; one node`,
        measure: (scope) => time(bench, scope, database),
      })),
    ),
};
