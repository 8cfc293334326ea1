// The server that url jobs call: see native/sink.c.
import { nativeProgram } from "./build.js";
import { request } from "./http.js";
import { Service } from "./processes.js";

/** @import { Scope } from "./scope.js" */
/** @typedef {Awaited<ReturnType<typeof startSink>>} Sink */

/** @param {Scope} scope */
export async function startSink(scope) {
  const port = await new Service(scope, nativeProgram("sink"), []).line(/^\d+$/);
  const url = `http://127.0.0.1:${port}/`;
  /** @param {string} path */
  const numbers = async (path) => (await request(url + path)).split(" ").filter(Boolean).map(Number);
  return {
    url,
    /** Requests sent here have their lateness kept. */
    tickUrl: `${url}tick`,
    /** Starts counting POSTs from now. */
    async counter() {
      const [before] = await numbers("");
      return async () => (await numbers(""))[0] - before;
    },
    lastPostAt: async () => (await numbers(""))[1] / 1000,
    /** Milliseconds from tick to request, for each one since the last call. */
    takeLateness: async () => (await numbers("ticks")).map((microseconds) => microseconds / 1000),
  };
}
