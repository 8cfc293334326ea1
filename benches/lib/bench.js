// What every scenario is handed.
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { cronceBinary } from "./build.js";
import { Servers } from "./servers.js";
import { startSink } from "./sink.js";

/** @import { Options } from "./options.js" */
/** @import { Scope } from "./scope.js" */
/** @typedef {Awaited<ReturnType<typeof openBench>>} Bench */

/**
 * @param {Scope} scope
 * @param {string} parent
 */
function temporaryFolder(scope, parent) {
  const folder = mkdtempSync(join(parent, "bench-"));
  scope.defer(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/**
 * @param {Scope} scope
 * @param {Options} options
 */
export async function openBench(scope, options) {
  const binary = cronceBinary();
  // /tmp is often held in memory, where a commit costs nothing.
  const folder = temporaryFolder(scope, process.env.TMPDIR ?? "/var/tmp");
  return {
    options,
    binary,
    servers: new Servers(scope, folder),
    sink: await startSink(scope),
    /** @type {Record<string, string>} What a scenario adds to the description of the machine. */
    versions: {},
    /** cronce's tuned concurrency for each workload. */
    concurrency: { url: options.concurrency ?? 512, command: options.concurrency ?? 32 },
    /** @param {number} full */
    scaled: (full) => Math.max(1, Math.round(full * options.scale)),
    /** @param {Scope} owner */
    newFolder: (owner) => temporaryFolder(owner, folder),
  };
}
