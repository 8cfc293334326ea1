// The command line.
import { statSync } from "node:fs";
import { resolve } from "node:path";
import { parseArgs } from "node:util";

/** @typedef {ReturnType<typeof parseOptions>} Options */

const SUBJECTS = ["cronce", "graphile-worker", "pg-boss", "bullmq", "laravel", "limit"];

/** @param {{ name: string, title: string }[]} scenarios */
export const help = (scenarios) => `\
Usage: benches/run [SCENARIO...] [OPTIONS]

Runs cronce and its peers in turn on private servers, and prints Markdown. Exits 1 if a side fails or miscounts.

Scenarios (by default, all but soak):
${scenarios.map(({ name, title }) => `  ${name.padEnd(17)} ${title}`).join("\n")}

Options:
  --rounds N        Measurements of each side (default 3)
  --scale F         Multiplies every number of jobs (default 1)
  --only NAME,...   Only these sides: ${SUBJECTS.join(", ")}
  --concurrency N   cronce's tuned concurrency (default 512 for url jobs, 32 for commands)
  --processes N     PHP processes on each side of the laravel scenario (default 4)
  --baseline FILE   Also measures every cronce side with this other binary, and compares the two (not in the soak)
  --minutes N       Length of the soak (default 10)
  --json FILE       Also writes every measurement to FILE

Environment:
  CRONCE_BIN        The binary to measure, instead of building the release one
  TMPDIR            Where the databases live (default /var/tmp)`;

/**
 * @param {string} flag
 * @param {string} text
 * @param {"number" | "integer"} kind
 */
function positive(flag, text, kind) {
  const value = Number(text);
  if (value > 0 && (kind === "integer" ? Number.isInteger(value) : Number.isFinite(value))) return value;
  throw new Error(`--${flag} takes a positive ${kind}, not "${text}"`);
}

/**
 * @param {string} flag
 * @param {string} path
 */
function executable(flag, path) {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats?.isFile() && stats.mode & 0o111) return resolve(path);
  throw new Error(`--${flag} takes an executable file, not "${path}"`);
}

/**
 * @param {string} what
 * @param {string[]} names
 * @param {string[]} known
 */
function among(what, names, known) {
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new Error(`unknown ${what} "${unknown}": choose from ${known.join(", ")}`);
  return names;
}

/**
 * @param {string[]} args
 * @param {string[]} scenarios
 */
export function parseOptions(args, scenarios) {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      rounds: { type: "string", default: "3" },
      scale: { type: "string", default: "1" },
      only: { type: "string", default: SUBJECTS.join() },
      concurrency: { type: "string" },
      processes: { type: "string", default: "4" },
      baseline: { type: "string" },
      minutes: { type: "string", default: "10" },
      json: { type: "string" },
      help: { type: "boolean", short: "h" },
    },
  });
  const only = among("side", values.only.split(","), SUBJECTS);
  if (values.baseline !== undefined) {
    if (!only.includes("cronce")) throw new Error("--baseline needs cronce among the sides of --only");
    if (positionals.includes("soak")) throw new Error("--baseline does not apply to the soak");
  }
  return {
    scenarios: among("scenario", positionals, scenarios),
    rounds: positive("rounds", values.rounds, "integer"),
    scale: positive("scale", values.scale, "number"),
    only,
    concurrency: values.concurrency === undefined ? undefined : positive("concurrency", values.concurrency, "integer"),
    processes: positive("processes", values.processes, "integer"),
    baseline: values.baseline === undefined ? undefined : executable("baseline", values.baseline),
    minutes: positive("minutes", values.minutes, "number"),
    json: values.json,
    help: values.help,
  };
}
