// Results as Markdown.

/** @import { Result } from "./rounds.js" */

/**
 * Three significant digits, but whole numbers in full.
 * @param {number} value
 */
export const figure = (value) =>
  value.toLocaleString("en-US", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

/** @param {string[]} cells */
export const row = (cells) => `| ${cells.map((cell) => cell.replace(/[|\s]+/g, " ")).join(" | ")} |`;

/** @param {string[]} titles A leading `>` aligns the column to the right. */
export function heading(titles) {
  const rules = titles.map((title) => (title.startsWith(">") ? "--:" : "---"));
  return `${row(titles.map((title) => title.replace(/^>/, "")))}\n|${rules.join("|")}|`;
}

/**
 * @param {string[]} titles
 * @param {string[][]} rows
 */
export const table = (titles, rows) => (rows.length > 0 ? `${[heading(titles), ...rows.map(row)].join("\n")}\n\n` : "");

/** @param {Result["sides"][number]} side */
function sideRows({ name, settings, error, figures }) {
  if (error) return [[name, `**failed**: ${error}`, "", "", settings]];
  return figures.map(({ label, median, min, max }, at) => [
    name,
    label,
    figure(median),
    `${figure(min)}–${figure(max)}`,
    at === 0 ? settings : "",
  ]);
}

/** @param {Result["ratios"][number]} ratio */
function ratioRow({ of, against, label, value, lowerIsBetter, target, goal }) {
  /** @param {number | undefined} bound */
  const verdict = (bound) => {
    if (bound === undefined) return "";
    const met = lowerIsBetter ? value <= bound : value >= bound;
    return `${lowerIsBetter ? "≤" : "≥"} ${figure(bound)}×, ${met ? "met" : "**missed**"}`;
  };
  const sides = against === of ? of : `${of} ÷ ${against}`;
  // A median can be zero, as an idle worker's CPU is.
  return [sides, label, Number.isFinite(value) ? `${figure(value)}×` : "n/a", verdict(target), verdict(goal)];
}

const RATIO_TITLES = ["Sides", "Measure", ">Ratio", "Target", "Goal"];

/** @param {Result} result */
export const scenarioReport = ({ name, title, rounds, seconds, sides, ratios }) =>
  `## ${name}: ${title}\n\n` +
  table(["Side", "Measure", ">Median", ">Min–max", "Settings"], sides.flatMap(sideRows)) +
  table(RATIO_TITLES, ratios.map(ratioRow)) +
  `${rounds} ${rounds === 1 ? "round" : "rounds"} in ${Math.round(seconds)} s.\n`;

/** @param {Result[]} results */
export function summaryReport(results) {
  const rows = results.flatMap(({ name, ratios }) => ratios.map((ratio) => [name, ...ratioRow(ratio)]));
  return results.length > 1 && rows.length > 0 ? `## All ratios\n\n${table(["Scenario", ...RATIO_TITLES], rows)}` : "";
}
