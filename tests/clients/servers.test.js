// `url` jobs against the servers that they usually call: Express and gunicorn.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import test from "node:test";
import express from "express";
import { Webhook } from "standardwebhooks";
import { CRONCE, defer, Site, waitFor } from "./support.js";

const EVERY_SECOND = 'schedule = "* * * * * *"';
const ONE_AT_A_TIME = '[node]\nconcurrency = 1\n[jobs.call]\nurl = "${TARGET}"\nmax_attempts = 1';

const readFile = (file) => fs.readFileSync(new URL(file, import.meta.url), "utf8");

/** Starts an app with `express.json()`, to which the test adds routes. It records each request. */
async function startExpress(t) {
  const requests = [];
  // In any other environment Express prints each error.
  const app = express().set("env", "test");
  app.use((request, _, next) => {
    requests.push(request);
    next();
  });
  app.use(express.json({ verify: (request, _, raw) => (request.raw = raw.toString()) }));
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  defer(t, () => server.close().closeAllConnections());
  const { port } = server.address();
  return { app, requests, port, url: `http://127.0.0.1:${port}` };
}

/** Starts wsgi_app.py, and returns its URL. */
async function startGunicorn(site) {
  site.write("wsgi_app.py", readFile("wsgi_app.py"));
  const gunicorn = site.start("gunicorn", ["--bind=127.0.0.1:0", "--worker-class=gthread", "wsgi_app:app"]);
  return (await gunicorn.printed(/Listening at: (\S+) /))[1];
}

/** Starts a relay that passes on neither side's close, as a slow network has not yet done. */
async function startSlowRelay(t, url) {
  const upstreams = [];
  const relay = net.createServer((client) => {
    const upstream = net.connect(new URL(url).port, "127.0.0.1");
    upstreams.push(upstream);
    client.on("data", (bytes) => (upstream.writable ? upstream.write(bytes) : client.resetAndDestroy()));
    upstream.pipe(client, { end: false });
    for (const socket of [client, upstream]) {
      socket.setNoDelay().on("error", () => socket.destroy());
      defer(t, () => socket.destroy());
    }
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  defer(t, () => relay.close());
  return { url: `http://127.0.0.1:${relay.address().port}`, upstreams };
}

function enqueueMany(site, count) {
  return site.run(CRONCE, ["enqueue", "call", "--lines", "-"], { input: "{}\n".repeat(count) });
}

async function endOfFirstJob(site, requests) {
  const { headers } = await waitFor("a request", () => requests[0]);
  return site.waitForJob(headers["cronce-job-id"], (job) => job.finished_at);
}

/** Returns what `cronce check` prints on stderr. */
async function warnings(site) {
  const check = site.start(CRONCE, ["check"]);
  assert.equal(await check.exit(), 0, check.output);
  return check.stderr;
}

test("express.json() refuses a scheduled job with no payload, and the error gives the fix", async (t) => {
  const { app, requests, url } = await startExpress(t);
  app.post("/", (_, response) => response.end());
  const site = new Site(t, { config: `[jobs.call]\n${EVERY_SECOND}\nurl = "${url}"\nmax_attempts = 1` });
  await site.startNode();
  const { history } = await endOfFirstJob(site, requests);
  assert.equal(requests[0].raw, "null");
  assert.match(history[0].error, /HTTP 400.*payload = \{\}/);
});

test("cronce check gives that fix beforehand, until it is applied", async (t) => {
  const site = new Site(t, { config: `[jobs.call]\n${EVERY_SECOND}\nurl = "http://127.0.0.1:3000"` });
  assert.match(await warnings(site), /payload = \{\}/);
  site.replace("config.toml", EVERY_SECOND, `${EVERY_SECOND}\npayload = {}`);
  assert.doesNotMatch(await warnings(site), /payload/);
});

test("the recipe for node-cron reaches an Express route that verifies the signature", async (t) => {
  const secret = `whsec_${randomBytes(32).toString("base64")}`;
  const { app, requests, port } = await startExpress(t);
  app.post("/jobs/send-report", ({ raw, headers }, response) => {
    new Webhook(secret).verify(raw, headers);
    response.send("verified");
  });
  const [config] = readFile("../../docs/migrating.md").match(/^\[jobs\.report_by_route\]\n(?:[^`\n].*\n)+/m);
  const site = new Site(t, { config, env: { JOB_SECRET: secret } });
  site.replace("config.toml", ":3000/", `:${port}/`);
  site.replace("config.toml", 'schedule = "0 3 * * *"', EVERY_SECOND);
  await site.startNode();
  const { history } = await endOfFirstJob(site, requests);
  assert.deepEqual(history.map(({ outcome, output }) => [outcome, output]), [["succeeded", "verified"]]);
});

/** Does in Express what wsgi_app.py does in gunicorn. */
async function startBreakingExpress(site) {
  const { app, url } = await startExpress(site.t);
  app.post("/:framing", (request, response) => {
    if (request.params.framing === "sized") response.set("Content-Length", "11");
    const breaksOff = request.get("Cronce-Attempt") === "1";
    response.write("begun", () => (breaksOff ? response.destroy() : response.end(", done")));
  });
  return url;
}

for (const [server, start] of [
  ["Express", startBreakingExpress],
  ["a gunicorn worker", startGunicorn],
]) {
  for (const framing of ["sized", "chunked"]) {
    test(`a ${framing} 200 reply that ${server} breaks off is a failed attempt, and is retried`, async (t) => {
      const site = new Site(t, { config: `[jobs.call]\nurl = "\${TARGET}/${framing}"\nbackoff = "10ms"` });
      site.env.TARGET = await start(site);
      await site.startNode();
      const { history } = await site.waitForJob(await site.enqueue("call"), (job) => job.finished_at);
      assert.deepEqual(history.map(({ outcome, output }) => [outcome, output]), [
        ["failed", "begun"],
        ["succeeded", "begun, done"],
      ]);
      assert.match(history[0].error, /broke off after HTTP 200/);
    });
  }
}

test("jobs share a connection to gunicorn, but not one that it has closed", async (t) => {
  const site = new Site(t, { config: ONE_AT_A_TIME });
  const { url, upstreams } = await startSlowRelay(t, await startGunicorn(site));
  site.env.TARGET = url;
  await site.startNode();
  const burst = 10;
  await enqueueMany(site, burst);
  await site.waitForJob(await site.enqueue("call"), "succeeded");
  // A busy machine may pause between two jobs, so one connection for all would be too much to ask.
  assert.ok(upstreams.length < burst, `${upstreams.length} connections`);

  await waitFor("gunicorn to close its side", () => upstreams.every((upstream) => upstream.closed));
  const { history } = await site.waitForJob(await site.enqueue("call"), (job) => job.finished_at);
  assert.equal(history[0].outcome, "succeeded", history[0].error);
  const arrivals = site.read("arrivals").trim().split("\n");
  assert.equal(arrivals.length, burst + 2);
  assert.deepEqual(arrivals, [...new Set(arrivals)]);
});

test("a steady stream of jobs moves to a new connection, so that the host name is looked up again", async (t) => {
  const { app, requests, url } = await startExpress(t);
  // Slow replies make the jobs outlast the wait below, so the connection is never left idle.
  app.post("/", (_, response) => setTimeout(() => response.end(), 200));
  const site = new Site(t, { config: ONE_AT_A_TIME, env: { TARGET: url } });
  await enqueueMany(site, 500);
  await site.startNode();
  const { socket } = await waitFor("a connection to be reused", () =>
    requests.find(({ socket }, index) => socket === requests[index + 1]?.socket),
  );
  await waitFor("another connection", () => requests.at(-1).socket !== socket);
  await waitFor("the first connection to close", () => socket.closed);
});

for (const [source, path, output] of [
  ["written plainly stays readable", "/exports", /^see \/exports\/42\.csv$/],
  ["from a variable is masked", "${ROUTE}", /^see \*+\/42\.csv$/],
]) {
  test(`a path that is ${source} in the reply`, async (t) => {
    const { app, url } = await startExpress(t);
    app.post("/exports", (_, response) => response.send("see /exports/42.csv"));
    const site = new Site(t, { config: `[jobs.call]\nurl = "${url}${path}"`, env: { ROUTE: "/exports" } });
    await site.startNode();
    const { history } = await site.waitForJob(await site.enqueue("call"), "succeeded");
    assert.match(history[0].output, output);
  });
}
