// From just before the enqueue call to the sink's receipt of the job's request, one job at a time.
import { Cronce, LISTENING, configFor } from "../lib/cronce.js";
import { expectCount } from "../lib/drain.js";
import { percentile } from "../lib/statistics.js";
import { now, sleep, until } from "../lib/time.js";
import { describePeer, installPeer } from "../peers/peer.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */
/** @import { PeerName, Setup } from "../peers/peer.js" */

const SAMPLES = 300;
const WARM_UP = 20;
const PAUSE_MS = 10;

/**
 * @param {Bench} bench
 * @param {(payload: object) => Promise<unknown>} enqueue
 */
async function sample(bench, enqueue) {
  await sleep(1000);
  const posts = await bench.sink.counter();
  const jobs = WARM_UP + bench.scaled(SAMPLES);
  const samples = [];
  for (let id = 0; id < jobs; id++) {
    const before = now();
    await enqueue({ id });
    // The sink keeps the time, so nothing needs to compete with the job for the CPU.
    await sleep(PAUSE_MS);
    await until("a request to the sink", async () => (await posts()) > id);
    if (id >= WARM_UP) samples.push((await bench.sink.lastPostAt()) - before);
  }
  expectCount("requests to the sink", await posts(), jobs);
  return { p50: percentile(samples, 50), p99: percentile(samples, 99) };
}

/**
 * @param {Bench} bench
 * @returns {Side}
 */
const cronceSide = (bench) => ({
  name: "cronce",
  settings: `${bench.scaled(SAMPLES)} jobs by \`POST /v1/jobs\`; PostgreSQL; \`concurrency = 24\``,
  async measure(scope) {
    const cronce = await Cronce.install(bench, scope, { ...configFor(bench, "url", 24), ...LISTENING });
    const node = await cronce.startWorker(scope).ready();
    return sample(bench, (payload) => node.post({ type: "job", payload }));
  },
});

/**
 * Batching only adds delay, so the default profile is the best one here.
 * @param {Bench} bench
 * @param {PeerName} name
 * @returns {Side}
 */
function peerSide(bench, name) {
  /** @type {Setup} */
  const setup = { name, profile: "default", workload: "url" };
  return {
    name,
    settings: `${bench.scaled(SAMPLES)} jobs by its own client; ${describePeer(setup)}`,
    async measure(scope) {
      const peer = await installPeer(bench, scope, setup);
      await peer.startWorker(scope).ready();
      return sample(bench, peer.add);
    },
  };
}

/** @type {Scenario} */
export const latency = {
  name: "latency",
  title: "enqueue to start, on an idle worker",
  metrics: { p50: "p50, ms", p99: "p99, ms" },
  ratios: ["p50", "p99"].flatMap((metric) => [
    { metric, of: "cronce", against: ["graphile-worker"], lowerIsBetter: true, target: 1 },
    { metric, of: "cronce", against: ["bullmq"], lowerIsBetter: true, ...(metric === "p50" && { target: 1.1 }), goal: 1 },
  ]),
  sides: (bench) => [cronceSide(bench), peerSide(bench, "graphile-worker"), peerSide(bench, "bullmq")],
};
