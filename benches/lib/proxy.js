// A TCP proxy that makes a database seem far away.
import { once } from "node:events";
import { createConnection, createServer } from "node:net";
import { connect } from "./databases.js";
import { Scope } from "./scope.js";
import { listen } from "./servers.js";
import { percentile } from "./statistics.js";
import { now } from "./time.js";

/** @import { Socket } from "node:net" */
/** @import { Database } from "./databases.js" */

const PINGS = 21;

/**
 * Each chunk has its own timer, so that chunks travel together as on a real link. Timers of one length fire in order.
 * @param {Socket} from
 * @param {Socket} to
 * @param {number} ms
 */
function relay(from, to, ms) {
  from.on("data", (chunk) => setTimeout(() => to.write(chunk), ms));
  from.on("close", () => setTimeout(() => to.end(), ms));
  // A close follows, which tells the other end.
  from.on("error", () => {});
}

/**
 * The median milliseconds of a `SELECT 1`.
 * @param {"postgres" | "mariadb"} kind
 * @param {string} url
 */
const ping = (kind, url) =>
  Scope.run(async (scope) => {
    const query = await connect(scope, kind, url);
    const times = [];
    while (times.length < PINGS) {
      const started = now();
      await query("SELECT 1");
      times.push(now() - started);
    }
    return percentile(times, 50);
  });

/**
 * Gives the database's URL through the proxy, and the measured time of a round trip there.
 * @param {Scope} scope
 * @param {Database} database
 * @param {number} addedMs To each round trip. Timers count whole milliseconds, so an odd number is split unevenly.
 */
export async function startProxy(scope, { kind, url: direct }, addedMs) {
  if (kind === "sqlite") throw new Error("SQLite has no server to put a proxy before");
  const url = new URL(direct);
  const target = { host: url.hostname, port: Number(url.port), noDelay: true };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = createConnection(target);
    relay(client, upstream, Math.floor(addedMs / 2));
    relay(upstream, client, Math.ceil(addedMs / 2));
  });
  url.port = String(await listen(server));
  scope.defer(() => once(server.close(), "close"));
  return { url: url.href, roundTripMs: await ping(kind, url.href) };
}
