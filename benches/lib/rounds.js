// Measures the sides of a scenario in turn, round after round, and compares their medians.
import { Scope } from "./scope.js";
import { summarize } from "./statistics.js";
import { interruption, now } from "./time.js";

/** @import { Bench } from "./bench.js" */

/**
 * @typedef {object} Side
 * @property {string} name What `--only` selects, then optionally a comma and the variant.
 * @property {string} settings
 * @property {(scope: Scope) => Promise<Record<string, number>>} measure
 */

/**
 * The median of one side, divided by the best median among others, or by that of another metric of its own.
 * @typedef {object} Ratio
 * @property {string} metric
 * @property {string} of
 * @property {string[]} [against] The other sides.
 * @property {string} [per] The other metric.
 * @property {boolean} [lowerIsBetter]
 * @property {number} [target] What a release must reach.
 * @property {number} [goal] What the project aims for.
 */

/**
 * @typedef {object} Scenario
 * @property {string} name
 * @property {string} title
 * @property {Record<string, string>} metrics The label of each figure to report.
 * @property {(bench: Bench, fixtures: Scope) => Side[]} sides What is opened in `fixtures` lasts for all rounds.
 * @property {Ratio[]} [ratios]
 * @property {number} [maxRounds]
 * @property {boolean} [simultaneous] The sides do not disturb each other.
 */

/** @typedef {Side & { rounds: Record<string, number>[], error?: string }} Measured */
/** @typedef {Awaited<ReturnType<typeof runScenario>>} Result */

/** @param {string} name */
const baselineName = (name) => `${name} (baseline)`;

/**
 * The chosen sides, in groups that are measured back to back: a side, then its baseline twin if it has one.
 * @param {Bench} bench
 * @param {Scenario} scenario
 * @param {Scope} fixtures
 * @returns {Measured[][]}
 */
function groupSides(bench, scenario, fixtures) {
  const { only, baseline } = bench.options;
  /** @param {Side} side */
  const subject = ({ name }) => name.split(",")[0];
  const twins = baseline ? scenario.sides({ ...bench, binary: baseline }, fixtures) : [];
  return scenario.sides(bench, fixtures).flatMap((side, at) => {
    if (!only.includes(subject(side))) return [];
    const twin = baseline && subject(side) === "cronce" ? [{ ...twins[at], name: baselineName(side.name) }] : [];
    return [[side, ...twin].map((it) => ({ ...it, rounds: [] }))];
  });
}

/** @param {Measured} side */
async function measureOnce(side) {
  interruption.signal.throwIfAborted();
  if (side.error) return;
  try {
    side.rounds.push(await Scope.run(side.measure));
  } catch (error) {
    if (interruption.signal.aborted) return;
    side.error = error instanceof Error ? error.message : String(error);
    console.error(`  ${side.name} failed: ${side.error}`);
  }
}

/**
 * @param {Scenario} scenario
 * @param {Measured} side
 */
function summarizeSide(scenario, { name, settings, rounds, error }) {
  const measured = Object.entries(scenario.metrics).filter(([metric]) => !error && metric in rounds[0]);
  const figures = measured.map(([metric, label]) => ({ metric, label, ...summarize(rounds.map((it) => it[metric])) }));
  return { name, settings, error, figures };
}

/**
 * Gives nothing unless both ends were measured.
 * @param {Ratio} ratio
 * @param {ReturnType<typeof summarizeSide>[]} sides
 */
function compare(ratio, sides) {
  const { metric, of, against = [of], per = metric } = ratio;
  const figures = sides.flatMap(({ name, figures }) => figures.map((figure) => ({ name, ...figure })));
  const ours = figures.find((it) => it.name === of && it.metric === metric);
  const others = figures.filter((it) => against.includes(it.name) && it.metric === per);
  const best = others.sort((a, b) => a.median - b.median).at(ratio.lowerIsBetter ? 0 : -1);
  if (!ours || !best) return [];
  const label = per === metric ? ours.label : `${ours.label} ÷ ${best.label}`;
  return [{ ...ratio, against: best.name, label, value: ours.median / best.median }];
}

/**
 * @param {Bench} bench
 * @param {Scenario} scenario
 */
export async function runScenario(bench, scenario) {
  const started = now();
  const rounds = Math.min(bench.options.rounds, scenario.maxRounds ?? Infinity);
  const measured = await Scope.run(async (fixtures) => {
    const groups = groupSides(bench, scenario, fixtures);
    for (let round = 0; round < rounds; round++) {
      console.error(`${scenario.name}: round ${round + 1} of ${rounds}`);
      // Each round begins with another side, so that none always follows the same one.
      const rotated = groups.map((_, at) => groups[(at + round) % groups.length]);
      // A side and its twin take turns to go first.
      const order = rotated.flatMap((group) => (round % 2 === 0 ? group : group.toReversed()));
      // Twins never run at once, since each would count the other's queries in the server's log.
      if (scenario.simultaneous && !bench.options.baseline) await Promise.all(order.map(measureOnce));
      else for (const side of order) await measureOnce(side);
    }
    return groups.flat();
  });
  interruption.signal.throwIfAborted();
  const sides = measured.map((side) => summarizeSide(scenario, side));
  // `compare` drops these for a side that has no twin.
  const againstBaseline = sides.flatMap(({ name, figures }) =>
    figures.map(({ metric }) => ({ metric, of: name, against: [baselineName(name)] })),
  );
  const ratios = [...(scenario.ratios ?? []), ...againstBaseline].flatMap((ratio) => compare(ratio, sides));
  return { name: scenario.name, title: scenario.title, rounds, seconds: (now() - started) / 1000, sides, ratios };
}
