// The programs that the benchmarks run, built if they are out of date.
import { execFileSync } from "node:child_process";
import { mkdirSync, statSync } from "node:fs";
import { join, resolve } from "node:path";

export const REPOSITORY = resolve(import.meta.dirname, "../..");

export function cronceBinary() {
  if (process.env.CRONCE_BIN) return resolve(process.env.CRONCE_BIN);
  const args = ["build", "--release", "--locked", "--bin", "cronce", "--message-format=json-render-diagnostics"];
  const messages = execFileSync("cargo", args, {
    cwd: REPOSITORY,
    encoding: "utf8",
    maxBuffer: Infinity,
    stdio: ["ignore", "pipe", "inherit"],
  });
  // Only cargo knows where its target folder is.
  const artifacts = messages.trim().split("\n").map((line) => JSON.parse(line));
  return String(artifacts.findLast((artifact) => artifact.executable).executable);
}

/** @param {"sink" | "spawn-limit"} name */
export function nativeProgram(name) {
  const folder = join(REPOSITORY, "benches/build");
  const source = join(REPOSITORY, `benches/native/${name}.c`);
  const program = join(folder, name);
  if ((statSync(program, { throwIfNoEntry: false })?.mtimeMs ?? 0) < statSync(source).mtimeMs) {
    mkdirSync(folder, { recursive: true });
    execFileSync("cc", ["-O2", "-Wall", "-Wextra", "-o", program, source], { stdio: "inherit" });
  }
  return program;
}
