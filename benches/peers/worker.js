// A peer's worker process: worker.js PEER PROFILE STORE_URL WORKLOAD SINK_URL
// It loads only its own driver, so that its memory is what a user's worker would take.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { request } from "../lib/http.js";
import { now } from "../lib/time.js";
import { doNothing } from "../workers/nothing.js";

const [peer, profile, storeUrl, workload, sinkUrl] = process.argv.slice(2);

async function runCommand() {
  const [code] = await once(spawn("/bin/sh", ["-c", "/bin/true"], { stdio: "ignore" }), "exit");
  if (code !== 0) throw new Error(`exit ${code}`);
}

/** @param {unknown} payload */
async function callUrl(payload) {
  await request(sinkUrl, payload);
}

/** @type {Record<string, (payload: unknown) => Promise<void>>} */
const HANDLERS = { url: callUrl, command: runCommand, nothing: doNothing };

const driver = await import(`./${peer}.js`);
process.on("SIGTERM", () => process.exit());
console.log(`started ${now()}`);
await driver.work(storeUrl, driver.profiles[profile], HANDLERS[workload]);
console.log("ready");
