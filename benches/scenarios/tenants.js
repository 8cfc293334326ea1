// What order, replacing and fair keys cost, and how long a small tenant waits behind large ones.
import { Cronce, LISTENING, STAGES, configFor } from "../lib/cronce.js";
import { drain } from "../lib/drain.js";
import { figure } from "../lib/report.js";
import { percentile } from "../lib/statistics.js";
import { now, sleep, until } from "../lib/time.js";
import { RATE, cronceDrains, describeDrain } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

/** @type {{ name: string, tenants: number, rules: Record<string, string | boolean> }[]} */
const KEYED = [
  { name: "cronce, 6 fair keys", tenants: 6, rules: { fair_key: "{tenant}" } },
  { name: "cronce, 1,000 fair keys", tenants: 1000, rules: { fair_key: "{tenant}" } },
  { name: "cronce, 1,000 ordered keys", tenants: 1000, rules: { lock_key: "{tenant}", ordered: true } },
];

const [LARGE_TENANTS, SLOTS, SMALL_JOBS] = [6, 8, 20];
/** Not a multiple of a job's time, so that the small jobs arrive at every phase of the large ones. */
const BETWEEN_SMALL_JOBS_MS = 530;

/** @type {Scenario} */
export const keys = {
  name: "keys",
  title: "url jobs with fair keys, or in order",
  metrics: RATE,
  ratios: KEYED.map(({ name, rules }) => ({
    metric: "rate",
    of: name,
    against: ["cronce, no keys"],
    ...("fair_key" in rules && { target: 0.5, goal: 0.8 }),
  })),
  sides(bench) {
    const jobs = bench.scaled(20_000);
    /** @type {Side[]} */
    const keyed = KEYED.map(({ name, tenants, rules }) => ({
      name,
      settings: describeDrain(jobs, bench.concurrency.url),
      async measure(scope) {
        const config = configFor(bench, "url");
        Object.assign(config["jobs.job"], rules);
        const cronce = await Cronce.install(bench, scope, config);
        cronce.payload = (id) => ({ id, tenant: id % tenants });
        return drain(bench, cronce, { jobs });
      },
    }));
    return [cronceDrains(bench, "cronce, no keys", { jobs }), ...keyed];
  },
};

/**
 * For each job of the small tenant, how long it waited and how many others started meanwhile.
 * @param {Cronce} cronce
 * @param {number} lastLarge The id of the last job of the large tenants.
 */
async function waits(cronce, lastLarge) {
  await until("the small tenant's jobs", async () => {
    const left = `SELECT count(*) FROM jobs WHERE id > ${lastLarge} AND started_at IS NULL`;
    return (await cronce.database.number(left)) === 0;
  });
  const rows = await cronce.database.query(`
    SELECT started_at - created_at AS ms, (
      SELECT count(*) FROM jobs other WHERE other.started_at >= small.created_at AND other.started_at < small.started_at
    ) AS ahead FROM jobs small WHERE id > ${lastLarge}`);
  const column = (/** @type {string} */ name) => rows.map((row) => Number(row[name]));
  return { p50: percentile(column("ms"), 50), worst: percentile(column("ms"), 100), ahead: Math.max(...column("ahead")) };
}

/**
 * Without a fair key, the small tenant would wait for the whole backlog, so that side gives only its rate.
 * @param {Bench} bench
 * @param {string} name
 * @param {boolean} isFair
 * @returns {Side}
 */
function behindLargeTenants(bench, name, isFair) {
  const each = bench.scaled(20_000);
  return {
    name,
    settings: `${LARGE_TENANTS} tenants with ${figure(each)} jobs each of \`sleep 0.1\`; PostgreSQL; \`concurrency = ${SLOTS}\``,
    async measure(scope) {
      const job = { command: ["sleep", "0.1"], ...(isFair && { fair_key: "{tenant}" }) };
      const cronce = await Cronce.install(bench, scope, { ...LISTENING, node: { concurrency: SLOTS }, "jobs.job": job });
      cronce.payload = (id) => ({ tenant: Math.floor(id / each) });
      await cronce.fill(LARGE_TENANTS * each);
      const node = await cronce.startWorker(scope).ready();
      const started = now();
      for (let sent = 0; sent < SMALL_JOBS; sent++) {
        await sleep(BETWEEN_SMALL_JOBS_MS);
        await node.post({ type: "job", payload: { tenant: "small" } });
      }
      const rate = (await cronce.count(STAGES.succeeded)) / ((now() - started) / 1000);
      return { rate, ...(isFair && (await waits(cronce, LARGE_TENANTS * each))) };
    },
  };
}

/** @type {Scenario} */
export const fairness = {
  name: "fairness",
  title: "a small tenant's jobs, sent one by one while large tenants have a backlog",
  metrics: { p50: "wait, p50, ms", worst: "longest wait, ms", ahead: "most jobs ahead", ...RATE },
  ratios: [{ metric: "rate", of: "cronce, fair key", against: ["cronce, no fair key"], target: 0.9, goal: 0.98 }],
  sides: (bench) => [
    behindLargeTenants(bench, "cronce, fair key", true),
    behindLargeTenants(bench, "cronce, no fair key", false),
  ],
};
