// The hardware and versions that the figures belong to.
import os from "node:os";
import manifest from "../package.json" with { type: "json" };
import { PEERS } from "../peers/peer.js";
import { connectRedis } from "../peers/redis.js";
import { connect } from "./databases.js";
import { output } from "./processes.js";
import { Scope } from "./scope.js";

/** @import { Bench } from "./bench.js" */
/** @import { ServerKind } from "./servers.js" */

const SETTINGS = {
  postgres: ["server_version", "fsync", "synchronous_commit", "shared_buffers", "max_wal_size"],
  mariadb: ["version", "innodb_flush_log_at_trx_commit", "innodb_buffer_pool_size", "log_bin"],
  redis: ["redis_version", "aof_enabled"],
};

/**
 * Asks the server itself, so that the report shows whether durability was on.
 * @param {Scope} scope
 * @param {ServerKind} kind
 * @param {string} url
 */
async function serverSettings(scope, kind, url) {
  if (kind === "redis") {
    const info = await connectRedis(scope, url).info();
    return SETTINGS.redis.map((name) => `${name} ${info.match(`${name}:(\\S+)`)?.[1]}`);
  }
  const query = await connect(scope, kind, url);
  const columns = SETTINGS[kind].map((name) =>
    kind === "postgres" ? `current_setting('${name}') AS ${name}` : `@@${name} AS ${name}`,
  );
  const [settings] = await query(`SELECT ${columns.join()}`);
  return Object.entries(settings).map(([name, value]) => `${name} ${value}`);
}

/** @param {Bench} bench */
export async function describeMachine(bench) {
  const { baseline } = bench.options;
  const memory = Math.round(os.totalmem() / 2 ** 30);
  /** @type {Record<string, string>} */
  const facts = {
    hardware: `${os.availableParallelism()} cores (${os.cpus()[0]?.model}), ${memory} GiB, shared by all that runs`,
    system: `${os.type()} ${os.release()} ${os.machine()}`,
    cronce: await output(bench.binary, ["--version"]),
    ...(baseline && { baseline: `${await output(baseline, ["--version"])} (${baseline})` }),
    peers: `${PEERS.map((name) => `${name} ${manifest.dependencies[name]}`).join(", ")}, on Node ${process.version}`,
  };
  Object.assign(facts, bench.versions);
  for (const [kind, url] of bench.servers.started) {
    const settings = Scope.run(async (scope) => (await serverSettings(scope, kind, await url)).join(", "));
    facts[kind] = await settings.catch(() => "not running");
  }
  return facts;
}
