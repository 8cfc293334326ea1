// Times a queue being emptied. cronce and the peers all go through here.
import { Scope } from "./scope.js";
import { countDown, now, sleep } from "./time.js";
import { usage } from "./usage.js";

/** @import { Bench } from "./bench.js" */
/** @import { Cronce } from "./cronce.js" */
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

/** The time allowed for what a node does just after it is ready. */
const FIRST_CHORES_MS = 1000;

/**
 * @param {string} what
 * @param {number} actual
 * @param {number} expected
 */
export function expectCount(what, actual, expected) {
  if (actual !== expected) throw new Error(`${what}: ${actual}, but ${expected} expected`);
}

/**
 * Follows the next `jobs` jobs of a queue, none of which may have started.
 * @param {Bench} bench
 * @param {Queue} queue
 * @param {{ jobs: number, workload?: AnyWorkload }} run
 */
export async function follow(bench, queue, { jobs, workload = "url" }) {
  const succeededBefore = (await queue.succeeded?.()) ?? 0;
  const posts = await bench.sink.counter();
  return {
    /** @param {Service[]} workers */
    async finished(workers) {
      /** @param {() => Promise<number>} left */
      const whileRunning = (left) => () => {
        workers.forEach((worker) => worker.assertRunning());
        return left();
      };
      // Asking the store would slow it, so that waits until the sink has had everything.
      if (workload === "url") await countDown("requests to the sink", whileRunning(async () => jobs - (await posts())));
      await countDown("unfinished jobs", whileRunning(() => queue.unfinished()));
    },
    async expectEachRanOnce() {
      expectCount("requests to the sink", await posts(), workload === "url" ? jobs : 0);
      if (queue.succeeded) expectCount("succeeded jobs", (await queue.succeeded()) - succeededBefore, jobs);
    },
  };
}

/**
 * The clock runs from the start of a fresh worker, less the loading of a peer's modules, until the store shows
 * every job finished.
 * @param {Bench} bench
 * @param {Queue} queue
 * @param {{ jobs: number, workload?: AnyWorkload, workers?: number }} run
 */
export async function drain(bench, queue, { jobs, workload, workers = 1 }) {
  const followed = await follow(bench, queue, { jobs, workload });
  await queue.fill(jobs);
  const figures = await Scope.run(async (scope) => {
    const running = Array.from({ length: workers }, () => queue.startWorker(scope));
    const started = Math.min(...(await Promise.all(running.map((worker) => worker.started()))));
    await followed.finished(running);
    const seconds = (now() - started) / 1000;
    return { rate: jobs / seconds, peak: usage(running[0].pid).peakRssMib };
  });
  await followed.expectEachRanOnce();
  return figures;
}

/**
 * The jobs are paused until every node is ready, and the clock runs from the resume, so that no start-up counts.
 * @param {Bench} bench
 * @param {Cronce} cronce Its nodes must listen, since the start of a `resume` command would be timed too.
 * @param {{ jobs: number, nodes?: number }} run
 * @returns {Promise<{ rate: number, last: number }>} `last` is the milliseconds until the last job started.
 */
export async function drainOnReadyNodes(bench, cronce, { jobs, nodes = 1 }) {
  const followed = await follow(bench, cronce, { jobs });
  await cronce.run("pause", "job");
  await cronce.fill(jobs);
  const figures = await Scope.run(async (scope) => {
    const running = await Promise.all(Array.from({ length: nodes }, () => cronce.startWorker(scope).ready()));
    await sleep(FIRST_CHORES_MS);
    expectCount("paused jobs", await cronce.unfinished(), jobs);
    const started = now();
    await running[0].resume();
    await followed.finished(running);
    const seconds = (now() - started) / 1000;
    return { rate: jobs / seconds, last: (await bench.sink.lastPostAt()) - started };
  });
  await followed.expectEachRanOnce();
  return figures;
}
