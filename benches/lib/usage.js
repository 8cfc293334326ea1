// What a process and its descendants use, from /proc.
import { readFileSync, readdirSync } from "node:fs";

/**
 * A process or thread may end between being listed and being read.
 * @template T
 * @param {() => T} read
 * @param {T} gone
 */
function unlessGone(read, gone) {
  try {
    return read();
  } catch (error) {
    if (["ENOENT", "ESRCH"].includes(/** @type {NodeJS.ErrnoException} */ (error).code ?? "")) return gone;
    throw error;
  }
}

/** @param {string} path */
const text = (path) => unlessGone(() => readFileSync(`/proc/${path}`, "utf8"), "");

/** @param {string} path */
const entries = (path) => unlessGone(() => readdirSync(`/proc/${path}`), []);

/**
 * @param {string} path
 * @param {string} name
 */
const field = (path, name) => Number(text(path).match(`(?:^|\\n)${name}:\\s+(\\d+)`)?.[1] ?? 0);

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} amount
 */
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

/** @param {number} root */
function tree(root) {
  const pids = entries("").map(Number).filter(Number.isInteger);
  const children = Map.groupBy(pids, (pid) => field(`${pid}/status`, "PPid"));
  const found = [root];
  for (const pid of found) found.push(...(children.get(pid) ?? []));
  return found;
}

/** @param {number} root */
export function usage(root) {
  const pids = tree(root);
  const threads = pids.flatMap((pid) => entries(`${pid}/task`).map((thread) => `${pid}/task/${thread}`));
  return {
    processes: pids.length,
    pssMib: sum(pids, (pid) => field(`${pid}/smaps_rollup`, "Pss")) / 1024,
    peakRssMib: sum(pids, (pid) => field(`${pid}/status`, "VmHWM")) / 1024,
    openFiles: sum(pids, (pid) => entries(`${pid}/fd`).length),
    // `stat` counts in ticks of 10 ms, too coarse for an idle process.
    cpuMs: sum(threads, (thread) => Number(text(`${thread}/schedstat`).split(" ")[0])) / 1e6,
  };
}
