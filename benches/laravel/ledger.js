// The file in which each run of a job notes its number, its process and the time: see Recorded.php.
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { expectCount } from "../lib/drain.js";

/** Every line is this long, so the file's size tells how many jobs have run. */
const LINE_BYTES = 43;

export class Ledger {
  /** @param {string} path */
  constructor(path) {
    this.path = path;
    writeFileSync(path, "");
  }

  count() {
    return Math.floor(statSync(this.path).size / LINE_BYTES);
  }

  /**
   * Checks that every job ran exactly once, and returns the runs. `at` is on the clock of `now`.
   * @param {number} jobs
   */
  runs(jobs) {
    const lines = readFileSync(this.path, "utf8").split("\n").slice(0, -1);
    const runs = lines.map((line) => {
      const [number, pid, nanoseconds] = line.trim().split(/ +/).map(Number);
      return { number, pid, at: nanoseconds / 1e6 };
    });
    expectCount("runs of a job", runs.length, jobs);
    expectCount("jobs that ran", new Set(runs.map(({ number }) => number)).size, jobs);
    return runs.sort((a, b) => a.at - b.at);
  }
}
