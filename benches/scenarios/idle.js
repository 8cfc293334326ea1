// What a worker costs while it has nothing to do.
import { copyFileSync, readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { Cronce, configFor } from "../lib/cronce.js";
import { countDown, now, sleep } from "../lib/time.js";
import { usage } from "../lib/usage.js";
import { PEERS, describePeer, installPeer } from "../peers/peer.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Queue } from "../lib/drain.js" */
/** @import { Service } from "../lib/processes.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */
/** @import { Scope } from "../lib/scope.js" */
/** @import { PeerName, Setup } from "../peers/peer.js" */

// Longer than cronce keeps an unused guardian, whose CPU time would vanish from the sum as it ends.
export const SETTLE_MS = 5000;
const WATCH_MS = 10_000;

/**
 * Runs one command first, so that whatever a job leaves behind is counted.
 * @param {Scope} scope
 * @param {Queue} queue
 */
async function startIdleWorker(scope, queue) {
  await queue.fill(1);
  const worker = queue.startWorker(scope);
  await countDown("the first job", () => {
    worker.assertRunning();
    return queue.unfinished();
  });
  await sleep(SETTLE_MS);
  return worker;
}

/** @param {Service} worker */
export async function watch(worker) {
  const [before, started] = [usage(worker.pid), now()];
  await sleep(WATCH_MS);
  worker.assertRunning();
  const { pssMib, cpuMs, processes } = usage(worker.pid);
  return { pss: pssMib, cpu: (100 * Math.max(0, cpuMs - before.cpuMs)) / (now() - started), processes };
}

/**
 * @param {Bench} bench
 * @returns {Side}
 */
const cronceSide = (bench) => ({
  name: "cronce",
  settings: "PostgreSQL; `concurrency = 24`",
  async measure(scope) {
    const cronce = await Cronce.install(bench, scope, configFor(bench, "command", 24));
    const database = new URL(cronce.database.url).pathname.slice(1);
    await cronce.database.query(`ALTER DATABASE ${database} SET log_statement = 'all'`);
    const node = await startIdleWorker(scope, cronce);
    const log = join(bench.servers.folder("postgres"), "server.log");
    const from = statSync(log).size;
    const figures = await watch(node);
    const statements = readFileSync(log).subarray(from).toString().match(/LOG: +(statement|execute)\b/g) ?? [];
    return { ...figures, queries: statements.length / (WATCH_MS / 1000) };
  },
});

/**
 * A command that runs a copy of Node, since PSS would divide the original's pages between this process and every
 * worker. Only the C library stays shared, as it is for cronce.
 * @param {string} folder
 */
function privateNode(folder) {
  const { sharedObjects } = /** @type {{ sharedObjects: string[] }} */ (process.report.getReport());
  const libraries = sharedObjects.filter((path) => /\/lib(?!(c|m|dl|rt|pthread)\.so)[^/]*$/.test(path));
  for (const file of [process.execPath, ...libraries]) copyFileSync(file, join(folder, basename(file)));
  return ["env", `LD_LIBRARY_PATH=${folder}`, join(folder, basename(process.execPath))];
}

/**
 * @param {Bench} bench
 * @param {PeerName} name
 * @returns {Side}
 */
function peerSide(bench, name) {
  /** @type {Setup} */
  const setup = { name, profile: "tuned", workload: "command" };
  return {
    name,
    settings: describePeer(setup),
    async measure(scope) {
      const peer = await installPeer(bench, scope, setup, privateNode(bench.newFolder(scope)));
      const { pss, cpu } = await watch(await startIdleWorker(scope, peer));
      return { pss, cpu };
    },
  };
}

/** @type {Scenario} */
export const idle = {
  name: "idle",
  title: "an idle worker with its helper processes",
  metrics: { pss: "PSS, MiB", cpu: "CPU, % of a core", queries: "queries/s", processes: "processes" },
  simultaneous: true,
  ratios: [{ metric: "pss", of: "cronce", against: [...PEERS], lowerIsBetter: true, target: 1 / 3, goal: 1 / 5 }],
  sides: (bench) => [cronceSide(bench), ...PEERS.map((name) => peerSide(bench, name))],
};
