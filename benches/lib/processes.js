// Child processes, none of which outlives its scope.
import { execFile, spawn } from "node:child_process";
import { basename } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { until } from "./time.js";

/** @import { Scope } from "./scope.js" */

const STOP_GRACE_MS = 20_000;

// CRONCE_DATABASE_URL overrides the config, and would aim the benchmark at someone's real database.
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(CRONCE_|RUST_LOG$)/.test(name)));

/**
 * Runs a program to its end and returns its stdout and stderr.
 * @param {string} program
 * @param {string[]} args
 * @param {string} [input]
 */
export function outputs(program, args, input) {
  const running = promisify(execFile)(program, args, { env });
  // A program that ends without reading its input is judged by its exit code.
  running.child.stdin?.on("error", () => {}).end(input);
  return running.catch((error) => {
    // The message has only stderr, and Artisan reports its errors on stdout.
    error.message += error.stdout ?? "";
    throw error;
  });
}

/** @param {Parameters<typeof outputs>} run */
export const output = async (...run) => (await outputs(...run)).stdout.trim();

/** A program that runs in the background. */
export class Service {
  /** @type {string[]} The lines of its stdout and stderr. */
  lines = [];
  /** @type {string | undefined} */
  #ending;
  #ended;
  #child;

  /**
   * @param {Scope} scope
   * @param {string} program
   * @param {string[]} args
   * @param {Record<string, string | undefined>} [variables] Added to its environment.
   */
  constructor(scope, program, args, variables) {
    this.name = basename(program);
    this.#child = spawn(program, args, { env: { ...env, ...variables }, stdio: ["ignore", "pipe", "pipe"] });
    this.pid = this.#child.pid ?? NaN;
    for (const input of [this.#child.stdout, this.#child.stderr]) {
      createInterface({ input }).on("line", (line) => this.lines.push(line));
    }
    this.#ended = new Promise((resolve) => {
      this.#child.on("exit", (code, signal) => resolve((this.#ending = signal ?? `status ${code}`)));
      this.#child.on("error", (error) => resolve((this.#ending = error.message)));
    });
    scope.defer(() => this.stop());
  }

  assertRunning() {
    if (this.#ending) throw new Error(`${this.name} ended with ${this.#ending}:\n${this.lines.slice(-5).join("\n")}`);
  }

  /**
   * Waits for a line that matches, and returns it.
   * @param {RegExp} pattern
   */
  async line(pattern) {
    const find = () => this.lines.find((line) => pattern.test(line)) ?? "";
    await until(`${pattern} from ${this.name}`, () => {
      if (!find()) this.assertRunning();
      return find() !== "";
    });
    return find();
  }

  async stop() {
    if (this.#ending) return;
    this.#child.kill("SIGTERM");
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), STOP_GRACE_MS);
    await this.#ended;
    clearTimeout(timer);
    if (this.#ending === "SIGKILL") throw new Error(`${this.name} had to be killed`);
  }
}
