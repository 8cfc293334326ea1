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

/**
 * Of one process. `stat` counts in ticks of 10 ms, too coarse for an idle one.
 * @param {number} pid
 */
export const cpuMs = (pid) =>
  sum(entries(`${pid}/task`), (thread) => Number(text(`${pid}/task/${thread}/schedstat`).split(" ")[0])) / 1e6;

/**
 * Also counts the children that have ended, such as PostgreSQL's autovacuum workers. Only `stat` has their time.
 * @param {number} root
 */
export function cpuMsWithChildren(root) {
  const stat = text(`${root}/stat`);
  // `cutime` and `cstime`, counted from the end of the name, which may hold spaces.
  const endedTicks = stat.slice(stat.lastIndexOf(")")).split(" ").slice(14, 16);
  return sum(tree(root), cpuMs) + 10 * sum(endedTicks, Number);
}

/** @param {number} root */
export function usage(root) {
  const pids = tree(root);
  return {
    processes: pids.length,
    pssMib: sum(pids, (pid) => field(`${pid}/smaps_rollup`, "Pss")) / 1024,
    peakRssMib: sum(pids, (pid) => field(`${pid}/status`, "VmHWM")) / 1024,
    openFiles: sum(pids, (pid) => entries(`${pid}/fd`).length),
    cpuMs: sum(pids, cpuMs),
  };
}
