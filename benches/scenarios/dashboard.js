// How long the dashboard's pages take with a long history and many types.
import { Cronce, LISTENING, STAGES } from "../lib/cronce.js";
import { figure } from "../lib/report.js";
import { lazy } from "../lib/scope.js";
import { summarize } from "../lib/statistics.js";
import { now, sleep } from "../lib/time.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario } from "../lib/rounds.js" */
/** @import { Scope } from "../lib/scope.js" */

const TYPES = 5000;
const FAILED = 7;
const REFRESHES = 3;
const REFRESH_MS = 2000;

/** Each with a text that the page has only if it worked. */
const PAGES = [
  ["/", "All 5,000 types"],
  ["/types", "of 5,000 types"],
  ["/types/t0", "Failures by error"],
  ["/schedules", "of 2,500 schedules"],
  ["/timeline", "succeeded"],
  ["/nodes", "active"],
  ["/jobs", "Older"],
  ["/jobs?type=t4999&since=1h", "ended"],
  ["/jobs?since=1m", "Any state"],
  ["/jobs/1", "Attempt 1"],
  ["/search?q=in+no+job", "Search for"],
  ["/jobs/all/retry", "Retry "],
];

/**
 * Half the types have a daily schedule. Half the jobs are of `t0`, one job in 21 has failed, and all ended in the last day.
 * @param {Bench} bench
 * @param {Scope} scope
 * @param {number} stored
 */
async function withHistory(bench, scope, stored) {
  const types = Array.from({ length: TYPES }, (_, n) => {
    const schedule = n % 2 === 0 && { schedule: `${(n / 2) % 60} ${Math.floor(n / 120) % 24} * * *` };
    return [`jobs.t${n}`, { command: "/bin/true", ...schedule }];
  });
  const cronce = await Cronce.install(bench, scope, { ...LISTENING, ...Object.fromEntries(types) });
  await cronce.database.query(`
    INSERT INTO jobs (type, payload, label, stage, status, attempts, place, created_at, ready_at, started_at, finished_at)
    SELECT 't' || (id % 2) * (id / 2 % ${TYPES}), '{"id":' || id || '}', 'Order ' || id, stage, stage - 4, 1, at, at, at, at, at
    FROM generate_series(1, ${stored}) id, LATERAL (
      SELECT ${Date.now()} - 86400000::bigint * (${stored} - id) / ${stored} AS at,
        CASE id % 21 WHEN 0 THEN ${FAILED} ELSE ${STAGES.succeeded} END AS stage) row`);
  await cronce.database.query(`
    INSERT INTO job_attempts (job_id, attempt, started_at, finished_at, outcome, exit_code, error, output, output_bytes)
    SELECT id, 1, place, place, 'failed', 1, 'exit code 1', convert_to(repeat(E'log line\\n', 50) || 'Error: no order ' || id, 'UTF8'), 0
    FROM jobs WHERE stage = ${FAILED}`);
  await cronce.database.tidy();
  return cronce;
}

/** @type {Scenario} */
export const dashboard = {
  name: "dashboard",
  title: "the dashboard's pages, with many jobs and types",
  metrics: { first: "first load after a start, ms", refresh: "a refresh, ms" },
  maxRounds: 1,
  sides(bench, fixtures) {
    const stored = bench.scaled(1_000_000);
    const full = lazy(() => withHistory(bench, fixtures, stored));
    return PAGES.map(([route, expected]) => ({
      name: `cronce, ${route}`,
      settings: `${figure(stored)} ended jobs of ${figure(TYPES)} types; PostgreSQL`,
      async measure(scope) {
        const node = await (await full()).startWorker(scope).ready();
        const times = [];
        while (times.length <= REFRESHES) {
          await sleep(REFRESH_MS);
          const started = now();
          if (!(await node.get(route)).includes(expected)) throw new Error(`${route} lacks "${expected}"`);
          times.push(now() - started);
        }
        return { first: times[0], refresh: summarize(times.slice(1)).median };
      },
    }));
  },
};
