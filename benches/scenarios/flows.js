// What a wide join and a long chain cost, each at two sizes so that their growth shows.
import { Cronce, LISTENING, STAGES, configFor } from "../lib/cronce.js";
import { expectCount } from "../lib/drain.js";
import { countDown, now } from "../lib/time.js";
import { describeDrain } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { DatabaseKind } from "../lib/databases.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

/** @typedef {"plain" | "join" | "fan-out" | "chain" | "skipped chain"} Shape */

/** @type {Shape[]} */
const WIDE = ["join", "fan-out"];
/** @type {Shape[]} */
const SHAPES = [...WIDE, "chain", "skipped chain"];
const OPEN = `${STAGES.waiting}, ${STAGES.dueOrRunning}`;

/**
 * The request that makes this many jobs of the type `job`, apart from a `split` that replies with them.
 * @param {Shape} shape
 * @param {number} count
 */
function requestFor(shape, count) {
  const refs = Array.from({ length: count }, (_, index) => String(index));
  switch (shape) {
    case "plain":
      return refs.map(() => ({ type: "job" }));
    case "join":
      return refs.map((ref, index) => ({ type: "job", ref, after: index === count - 1 ? refs.slice(0, -1) : [] }));
    case "fan-out":
      return [{ type: "split", ref: "split" }, { type: "job", after: ["split"] }];
    default:
      return refs.map((ref, index) => ({
        type: index === 0 && shape === "skipped chain" ? "fail" : "job",
        ref,
        after: index === 0 ? [] : [refs[index - 1]],
      }));
  }
}

/**
 * The clock runs from the request until every job has ended, so it includes the making of the flow.
 * @param {Bench} bench
 * @param {Shape} shape
 * @param {{ size: string, jobs: number, database: DatabaseKind }} run
 * @returns {Side}
 */
const side = (bench, shape, { size, jobs, database }) => ({
  name: `cronce, ${size}${shape}`,
  settings: describeDrain(jobs, bench.concurrency.url, database),
  async measure(scope) {
    const types = {
      "jobs.split": { command: `yes '{"enqueue": {"type": "job"}}' | head -n ${jobs - 1} > "$CRONCE_REPLY"` },
      "jobs.fail": { command: "exit 1", max_attempts: 1 },
    };
    const config = { ...configFor(bench, "url"), ...LISTENING, ...types };
    const cronce = await Cronce.install(bench, scope, config, database);
    const node = await cronce.startWorker(scope).ready();
    const [request, posts] = [requestFor(shape, jobs), await bench.sink.counter()];
    const runs = shape === "skipped chain" ? 0 : jobs;
    const began = now();
    await node.post(request);
    // Asking the store would slow it, so that waits until the sink has had everything.
    await countDown("requests to the sink", async () => runs - (await posts()));
    await countDown("open jobs", () => cronce.count(OPEN));
    const seconds = (now() - began) / 1000;
    expectCount("succeeded jobs", await cronce.succeeded(), runs);
    return { rate: jobs / seconds, seconds };
  },
});

/**
 * @param {string} name
 * @param {DatabaseKind} database
 * @returns {Scenario}
 */
const flowsOn = (name, database) => ({
  name,
  title: `url jobs in one flow, on ${database}`,
  metrics: { rate: "jobs/s", seconds: "s" },
  ratios: SHAPES.flatMap((shape) => [
    {
      metric: "rate",
      of: `cronce, ${shape}`,
      against: ["cronce, plain"],
      ...(WIDE.includes(shape) && { target: 0.5, goal: 0.8 }),
    },
    { metric: "rate", of: `cronce, ${shape}`, against: [`cronce, small ${shape}`] },
  ]),
  sides(bench) {
    const jobs = bench.scaled(10_000);
    return [
      side(bench, "plain", { size: "", jobs, database }),
      ...SHAPES.flatMap((shape) => [
        side(bench, shape, { size: "", jobs, database }),
        side(bench, shape, { size: "small ", jobs: Math.ceil(jobs / 4), database }),
      ]),
    ];
  },
});

export const flows = [flowsOn("flows", "postgres"), flowsOn("flows-mariadb", "mariadb"), flowsOn("flows-sqlite", "sqlite")];
