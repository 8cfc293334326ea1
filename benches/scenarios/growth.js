// Whether cronce slows or swells as its tables grow.
import { Cronce, STAGES, configFor } from "../lib/cronce.js";
import { drain, expectCount } from "../lib/drain.js";
import { figure } from "../lib/report.js";
import { lazy } from "../lib/scope.js";
import { now } from "../lib/time.js";
import { RATE, cronceDrains, describeDrain } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario } from "../lib/rounds.js" */
/** @import { Scope } from "../lib/scope.js" */

/**
 * The stored jobs are of the type that is drained, so that they lie beside it in the index.
 * @param {Bench} bench
 * @param {Scope} scope
 * @param {number} stored
 */
async function withFullTables(bench, scope, stored) {
  const cronce = await Cronce.install(bench, scope, configFor(bench, "url"));
  await cronce.database.query(`
    INSERT INTO jobs (type, payload, idempotency_key, unique_key, stage, status, attempts, http_status,
      place, created_at, ready_at, started_at, finished_at)
    SELECT 'job', '{"id":' || id || '}', md5(id::text), convert_to('job/order:' || id, 'UTF8'),
      ${STAGES.succeeded}, 2, 1, 200, at, at, at, at, at
    FROM generate_series(1, ${stored}) id, LATERAL (SELECT ${Date.now() - stored}::bigint + id AS at) times`);
  await cronce.enqueue("job", stored, "--delay", "1 day");
  // Or the seeding would be written out during a timed run.
  await cronce.database.tidy();
  await cronce.database.query("CHECKPOINT");
  return cronce;
}

/** @type {Scenario} */
export const history = {
  name: "history",
  title: "url jobs with many finished and future jobs stored",
  metrics: RATE,
  ratios: [{ metric: "rate", of: "cronce, full tables", against: ["cronce, empty tables"], target: 0.8, goal: 0.95 }],
  sides(bench, fixtures) {
    const [jobs, stored] = [bench.scaled(50_000), bench.scaled(1_000_000)];
    const full = lazy(() => withFullTables(bench, fixtures, stored));
    return [
      cronceDrains(bench, "cronce, empty tables", { jobs }),
      {
        name: "cronce, full tables",
        settings: `${describeDrain(jobs, bench.concurrency.url)}; ${figure(stored)} finished and as many future jobs`,
        async measure() {
          const cronce = await full();
          const figures = await drain(bench, cronce, { jobs });
          expectCount("future jobs", await cronce.count(STAGES.delayed), stored);
          return figures;
        },
      },
    ];
  },
};

/** @type {Scenario} */
export const lookups = {
  name: "lookups",
  title: "finding one job among many, by key and by text",
  metrics: { key: "by key, ms", search: "by text, ms", searched: "jobs searched" },
  sides(bench, fixtures) {
    const stored = bench.scaled(1_000_000);
    const full = lazy(() => withFullTables(bench, fixtures, stored));
    /** @param {string[]} filter */
    const list = async (...filter) => {
      const [cronce, started] = [await full(), now()];
      const { stdout, stderr } = await cronce.runWithNotes("jobs", "list", "--json", ...filter);
      return { ms: now() - started, found: JSON.parse(stdout).length, before: stderr.match(/--before (\d+)/)?.[1] };
    };
    return [
      {
        name: "cronce",
        settings: `${figure(stored)} finished and as many future jobs; PostgreSQL; the whole command is timed`,
        async measure() {
          const [byKey, byText] = [await list("--key", "order:1"), await list("--search", "in no job")];
          expectCount("jobs with the key", byKey.found, 1);
          expectCount("jobs with the text", byText.found, 0);
          return { key: byKey.ms, search: byText.ms, searched: 2 * stored - (Number(byText.before ?? 1) - 1) };
        },
      },
    ];
  },
};

/** @type {Scenario} */
export const memory = {
  name: "memory",
  title: "peak memory while draining ten times the jobs",
  metrics: { peak: "peak RSS, MiB", ...RATE },
  // The long drain takes a minute, and a peak varies little.
  maxRounds: 1,
  ratios: [
    { metric: "peak", of: "cronce, long", against: ["cronce, short"], lowerIsBetter: true, target: 1.2, goal: 1.05 },
  ],
  sides: (bench) => [
    cronceDrains(bench, "cronce, short", { jobs: bench.scaled(100_000) }),
    cronceDrains(bench, "cronce, long", { jobs: bench.scaled(1_000_000) }),
  ],
};
