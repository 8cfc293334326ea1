// Private database servers, each started at its first use.
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { once } from "node:events";
import { join } from "node:path";
import { REPOSITORY } from "./build.js";
import { output } from "./processes.js";

/** @import { AddressInfo, Server } from "node:net" */
/** @import { Scope } from "./scope.js" */
/** @typedef {"postgres" | "mariadb" | "redis"} ServerKind */

const SCRIPT = join(REPOSITORY, "tests/servers.sh");

/**
 * Listens on a free loopback port, and returns it.
 * @param {Server} server
 */
export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {AddressInfo} */ (server.address()).port;
}

async function freePort() {
  const server = createServer();
  const port = await listen(server);
  await once(server.close(), "close");
  return port;
}

export class Servers {
  /** @type {Map<ServerKind, Promise<string>>} */
  started = new Map();
  #scope;
  #folder;

  /**
   * @param {Scope} scope
   * @param {string} folder
   */
  constructor(scope, folder) {
    this.#scope = scope;
    this.#folder = folder;
  }

  /** @param {ServerKind} kind */
  url(kind) {
    const url = this.started.get(kind) ?? this.#start(kind);
    this.started.set(kind, url);
    return url;
  }

  /** @param {ServerKind} kind */
  folder(kind) {
    return join(this.#folder, kind);
  }

  /** @param {ServerKind} kind */
  pid(kind) {
    return Number(readFileSync(join(this.folder(kind), "server.pid"), "utf8"));
  }

  /** @param {ServerKind} kind */
  async #start(kind) {
    this.#scope.defer(() => output(SCRIPT, ["stop", kind, this.folder(kind)]));
    return output(SCRIPT, ["start", kind, this.folder(kind), String(await freePort())]);
  }
}
