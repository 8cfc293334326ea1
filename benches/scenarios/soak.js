// A steady load with pruning on, under which every figure should level off.
import { Cronce, LISTENING, STAGES, configFor } from "../lib/cronce.js";
import { expectCount } from "../lib/drain.js";
import { figure, heading, row } from "../lib/report.js";
import { countDown, now, sleep } from "../lib/time.js";
import { usage } from "../lib/usage.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Scope } from "../lib/scope.js" */

export const soak = { name: "soak", title: "a steady load with pruning on" };

const BEATS_A_SECOND = 10;
const RETENTION = "30s";

const COLUMNS = {
  minute: "Minute",
  rate: "url jobs/s",
  unfinished: "Unfinished",
  pss: "PSS, MiB",
  openFiles: "Open files",
  rows: "Job rows",
  lockRows: "Lock rows",
  size: "Tables and indexes, MiB",
};

/** @param {Cronce} cronce */
async function tableFigures({ database }) {
  return {
    unfinished: await database.number(`SELECT count(*) FROM jobs WHERE stage IN (${STAGES.dueOrRunning})`),
    rows: await database.number("SELECT count(*) FROM jobs"),
    lockRows: await database.number("SELECT count(*) FROM cron_locks"),
    size: (await database.number("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")) / 2 ** 20,
  };
}

/**
 * Prints a row a minute, and returns them.
 * @param {Bench} bench
 * @param {Scope} scope
 */
export async function runSoak(bench, scope) {
  // Locks and commands are in the mix because rows and descriptors could leak there.
  const perBeat = { job: bench.scaled(450), keyed: bench.scaled(50), command: bench.scaled(2) };
  const cronce = await Cronce.install(bench, scope, {
    ...configFor(bench, "url"),
    ...LISTENING,
    retention: { succeeded: RETENTION },
    "jobs.keyed": { url: bench.sink.url, lock_key: "key:{id}" },
    "jobs.command": { command: "/bin/true" },
  });
  const node = await cronce.startWorker(scope).ready();
  const [plain, keyed, commands] = Object.values(perBeat).map((count) => figure(count * BEATS_A_SECOND));
  console.log(`## ${soak.name}: ${soak.title}

Each second, over HTTP: ${plain} url jobs, ${keyed} more with lock keys of their own, and ${commands} commands.
PostgreSQL; \`concurrency = ${bench.concurrency.url}\`; \`succeeded = "${RETENTION}"\`.

${heading(Object.values(COLUMNS).map((title) => `>${title}`))}`);

  const posts = await bench.sink.counter();
  const started = now();
  const samples = [];
  let [id, beats, last] = [0, 0, { at: started, posts: 0 }];
  /** @param {[string, number]} share */
  const jobsOf = ([type, length]) => Array.from({ length }, () => ({ type, payload: { id: id++ } }));
  while (samples.length < bench.options.minutes) {
    /** @type {number} */
    const minute = Math.min(samples.length + 1, bench.options.minutes);
    while (now() < started + minute * 60_000) {
      await node.post(Object.entries(perBeat).flatMap(jobsOf));
      await sleep(started + (++beats * 1000) / BEATS_A_SECOND - now());
    }
    const current = { at: now(), posts: await posts() };
    const rate = (1000 * (current.posts - last.posts)) / (current.at - last.at);
    const { pssMib: pss, openFiles } = usage(node.pid);
    /** @type {Record<string, number>} */
    const sample = { minute, rate, pss, openFiles, ...(await tableFigures(cronce)) };
    console.log(row(Object.keys(COLUMNS).map((column) => figure(sample[column]))));
    samples.push(sample);
    last = current;
  }
  console.log();

  await countDown("unfinished jobs", async () => (await tableFigures(cronce)).unfinished);
  expectCount("requests to the sink", await posts(), beats * (perBeat.job + perBeat.keyed));
  const unsuccessful = await cronce.database.number(`SELECT count(*) FROM jobs WHERE stage <> ${STAGES.succeeded}`);
  expectCount("jobs that did not succeed", unsuccessful, 0);
  return samples;
}
