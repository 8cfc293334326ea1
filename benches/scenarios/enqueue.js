// Jobs accepted over HTTP, each committed before its answer.
import { Cronce, LISTENING, configFor } from "../lib/cronce.js";
import { expectCount } from "../lib/drain.js";
import { figure } from "../lib/report.js";
import { interruption, now } from "../lib/time.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {{ requests: number, batch: number, connections: number }} load
 * @returns {Side}
 */
const posting = (bench, name, { requests, batch, connections }) => ({
  name,
  settings: `${figure(requests * batch)} jobs, ${figure(batch)} a request, ${connections} at once; PostgreSQL`,
  async measure(scope) {
    // The node serves another queue, so that it runs none of the jobs.
    const config = { ...configFor(bench, "url"), ...LISTENING, node: { queues: ["other"] } };
    const other = { "jobs.other": { url: bench.sink.url, queue: "other" } };
    const cronce = await Cronce.install(bench, scope, { ...config, ...other });
    const node = await cronce.startWorker(scope).ready();
    let id = 0;
    const job = () => ({ type: "job", payload: { id: id++ } });
    const client = async () => {
      while (id < requests * batch) {
        interruption.signal.throwIfAborted();
        await node.post(batch === 1 ? job() : Array.from({ length: batch }, job));
      }
    };
    const started = now();
    await Promise.all(Array.from({ length: connections }, client));
    const seconds = (now() - started) / 1000;
    expectCount("stored jobs", await cronce.unfinished(), requests * batch);
    return { rate: (requests * batch) / seconds };
  },
});

/** @type {Scenario} */
export const enqueue = {
  name: "enqueue",
  title: "enqueueing through `POST /v1/jobs`",
  metrics: { rate: "enqueues/s" },
  sides: (bench) => [
    posting(bench, "cronce, one client", { requests: bench.scaled(1000), batch: 1, connections: 1 }),
    posting(bench, "cronce, many clients", { requests: bench.scaled(15_000), batch: 1, connections: 64 }),
    posting(bench, "cronce, arrays", { requests: bench.scaled(80), batch: 1000, connections: 4 }),
  ],
};
