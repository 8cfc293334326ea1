// The benchmark command, which `run` starts.
import { writeFileSync } from "node:fs";
import { openBench } from "./lib/bench.js";
import { describeMachine } from "./lib/machine.js";
import { help, parseOptions } from "./lib/options.js";
import { scenarioReport, summaryReport, table } from "./lib/report.js";
import { runScenario } from "./lib/rounds.js";
import { Scope } from "./lib/scope.js";
import { interruption } from "./lib/time.js";
import { SCENARIOS } from "./scenarios/index.js";
import { runSoak, soak } from "./scenarios/soak.js";

/** @import { Options } from "./lib/options.js" */
/** @import { Result } from "./lib/rounds.js" */

const EVERYTHING = [...SCENARIOS, soak];

/**
 * @param {Scope} scope
 * @param {Options} options
 * @returns {Promise<boolean>} Whether every side completed.
 */
async function benchmark(scope, options) {
  const bench = await openBench(scope, options);
  /** @type {Result[]} */
  const results = [];
  /** @type {Record<string, unknown>} */
  const record = { options, results };
  const { json, scenarios: chosen } = options;
  // Written at the end whatever happens, so that an interrupted run keeps what it measured.
  if (json) scope.defer(() => writeFileSync(json, `${JSON.stringify(record, null, 2)}\n`));

  for (const scenario of SCENARIOS.filter(({ name }) => chosen.length === 0 || chosen.includes(name))) {
    const result = await runScenario(bench, scenario);
    results.push(result);
    console.log(scenarioReport(result));
  }
  if (chosen.includes(soak.name)) record.soak = await Scope.run((soaking) => runSoak(bench, soaking));

  const machine = await describeMachine(bench);
  record.machine = machine;
  console.log(`${summaryReport(results)}## Machine\n\n${table(["Part", "Details"], Object.entries(machine))}`.trim());
  return results.every(({ sides }) => sides.every(({ error }) => !error));
}

/**
 * @param {unknown} error
 * @param {number} status
 * @returns {never}
 */
function fail(error, status) {
  console.error(`benches/run: ${error instanceof Error ? error.message : error}`);
  process.exit(status);
}

function readOptions() {
  try {
    return parseOptions(process.argv.slice(2), EVERYTHING.map(({ name }) => name));
  } catch (error) {
    fail(error, 2);
  }
}

const options = readOptions();
if (options.help) {
  console.log(help(EVERYTHING));
  process.exit(0);
}
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => interruption.abort());
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => interruption.abort());
try {
  process.exit((await Scope.run((scope) => benchmark(scope, options))) ? 0 : 1);
} catch (error) {
  if (interruption.signal.aborted) fail("interrupted", 130);
  fail(error, 1);
}
