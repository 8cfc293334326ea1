// Times a queue being emptied. cronce and the peers all go through here.
import { Scope } from "./scope.js";
import { countDown, now } from "./time.js";
import { usage } from "./usage.js";

/** @import { Bench } from "./bench.js" */
/** @import { Service } from "./processes.js" */

/** @typedef {"url" | "command"} Workload A POST to the sink, or `sh -c /bin/true`. */
/** @typedef {Workload | "nothing"} AnyWorkload Also a call, in a warm process, of a function that does nothing. */

/**
 * @typedef {object} Queue
 * @property {(count: number) => Promise<void>} fill
 * @property {() => Promise<number>} unfinished
 * @property {() => Promise<number>} [succeeded] Missing if `unfinished` counts failed jobs too.
 * @property {(scope: Scope) => Service & { started(): Promise<number> }} startWorker
 */

/**
 * @param {string} what
 * @param {number} actual
 * @param {number} expected
 */
export function expectCount(what, actual, expected) {
  if (actual !== expected) throw new Error(`${what}: ${actual}, but ${expected} expected`);
}

/**
 * The clock runs from the start of a fresh worker, less the loading of a peer's modules, until the store shows
 * every job finished.
 * @param {Bench} bench
 * @param {Queue} queue
 * @param {{ jobs: number, workload?: AnyWorkload, workers?: number }} run
 */
export async function drain(bench, queue, { jobs, workload = "url", workers = 1 }) {
  const succeededBefore = (await queue.succeeded?.()) ?? 0;
  await queue.fill(jobs);
  const posts = await bench.sink.counter();
  const figures = await Scope.run(async (scope) => {
    const running = Array.from({ length: workers }, () => queue.startWorker(scope));
    const started = Math.min(...(await Promise.all(running.map((worker) => worker.started()))));
    /** @param {() => Promise<number>} left */
    const whileRunning = (left) => () => {
      running.forEach((worker) => worker.assertRunning());
      return left();
    };
    // Asking the store would slow it, so that waits until the sink has had everything.
    if (workload === "url") await countDown("requests to the sink", whileRunning(async () => jobs - (await posts())));
    await countDown("unfinished jobs", whileRunning(() => queue.unfinished()));
    const seconds = (now() - started) / 1000;
    return { rate: jobs / seconds, peak: usage(running[0].pid).peakRssMib };
  });
  expectCount("requests to the sink", await posts(), workload === "url" ? jobs : 0);
  if (queue.succeeded) expectCount("succeeded jobs", (await queue.succeeded()) - succeededBefore, jobs);
  return figures;
}
