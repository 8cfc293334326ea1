// `url` jobs through tinyproxy.
import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import { pipeline } from "node:stream";
import test from "node:test";
import tls from "node:tls";
import { CRONCE, defer, freePort, issueCertificate, Site, startReceiver } from "./support.js";

// tinyproxy allows no other special characters. They are sent percent-encoded, as an @ or a / would have to be.
const PASSWORD = "open-sesame_4.2";
const LOGIN = "ada:open%2Dsesame%5F4%2E2";

const CONFIG = `
[defaults]
proxy = "\${PROXY}"
max_attempts = 1

[jobs.http]
url = "\${HTTP_TARGET}/call"

[jobs.https]
url = "\${HTTPS_TARGET}/call"
`;

/** Starts tinyproxy, and a target for each of the types `http` and `https`. */
async function setUp(t, config = CONFIG) {
  const site = new Site(t, { config, logLevel: "debug" });
  await issueCertificate(site, "IP:127.0.0.1");
  const identity = { key: site.read("server.key"), cert: site.read("server.pem") };
  const targets = { http: await startReceiver(t), https: await startReceiver(t, { tls: identity }) };
  const port = await freePort();
  site.write("tinyproxy.conf", `Listen 127.0.0.1\nPort ${port}\nLogLevel Info\nBasicAuth ada ${PASSWORD}\n`);
  const proxy = site.start("tinyproxy", ["-d", "-c", "tinyproxy.conf"]);
  await proxy.printed(/Accepting connections/);
  Object.assign(site.env, {
    PROXY: `http://${LOGIN}@127.0.0.1:${port}`,
    HTTP_TARGET: targets.http.url,
    HTTPS_TARGET: targets.https.url,
    SSL_CERT_FILE: site.path("ca.pem"),
  });
  return { site, proxy, port, targets, identity };
}

/** Runs a job of each type, and checks in the proxy's log that just the types `proxied` went through it. */
async function assertProxied({ site, proxy, targets }, proxied) {
  for (const [type, { requests }] of Object.entries(targets)) {
    const { history } = await site.waitForJob(await site.enqueue(type), (job) => job.finished_at);
    assert.equal(history[0].outcome, "succeeded", history[0].error);
    assert.deepEqual(requests.map(({ url, body }) => [url, body]), [["/call", "{}"]]);
  }
  // The log is complete only when the proxy has ended.
  await proxy.stop();
  const lines = { http: `POST ${targets.http.url}/call`, https: `CONNECT ${new URL(targets.https.url).host}` };
  assert.deepEqual(proxy.output.match(/(POST|CONNECT) \S+(?= HTTP)/g) ?? [], proxied.map((type) => lines[type]));
}

/** Runs a job that must fail with no trace of the login in the job or the log, and returns its error. */
async function errorOf({ site, targets }, type, proxyUrl) {
  const node = await site.startNode({ env: { PROXY: proxyUrl } });
  const job = await site.waitForJob(await site.enqueue(type), "failed");
  await node.stop();
  const { username, password } = new URL(proxyUrl);
  const shown = JSON.stringify(job) + node.output;
  for (const secret of ["sesame", btoa(`${username}:${decodeURIComponent(password)}`)]) {
    assert.ok(!shown.includes(secret), shown);
  }
  assert.deepEqual(targets[type].requests, []);
  return job.history[0].error;
}

test("http and https targets are reached through the proxy, and do not get its login", async (t) => {
  const setup = await setUp(t);
  await setup.site.startNode();
  await assertProxied(setup, ["http", "https"]);
  for (const { requests } of Object.values(setup.targets)) {
    assert.doesNotMatch(JSON.stringify(requests), new RegExp(`authorization|sesame|${btoa(`ada:${PASSWORD}`)}`));
  }
});

test("the proxy itself may be reached by https", async (t) => {
  const setup = await setUp(t);
  const terminator = tls.createServer(setup.identity, (client) => {
    pipeline(client, net.connect(setup.port, "127.0.0.1"), client, () => client.destroy());
  });
  await once(terminator.listen(0, "127.0.0.1"), "listening");
  defer(t, () => terminator.close());
  await setup.site.startNode({ env: { PROXY: `https://${LOGIN}@127.0.0.1:${terminator.address().port}` } });
  await assertProxied(setup, ["http", "https"]);
});

test("no attempt is spent on a connection that tinyproxy closes, unannounced, after an http reply", async (t) => {
  const { site, port, targets } = await setUp(t, `[node]\nconcurrency = 1\n${CONFIG}`);
  // The relay delays each close, so that the next request would always cross it.
  const relay = net.createServer((client) => {
    const upstream = net.connect(port, "127.0.0.1").on("close", () => setTimeout(() => client.end(), 400));
    client.pipe(upstream).pipe(client, { end: false });
    for (const socket of [client, upstream]) socket.on("error", () => socket.destroy());
    defer(t, () => client.destroy());
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  defer(t, () => relay.close());
  await site.run(CRONCE, ["enqueue", "http", "--lines", "-"], { input: "{}\n".repeat(5) });
  const last = await site.enqueue("http");
  const node = await site.startNode({ env: { PROXY: `http://${LOGIN}@127.0.0.1:${relay.address().port}` } });
  await site.waitForJob(last, (job) => job.finished_at);
  assert.equal(targets.http.requests.length, 6, node.output);
});

for (const [hosts, proxied] of [
  ["example.test, 127.0.0.1", []],
  ["example.test", ["http", "https"]],
]) {
  test(`with NO_PROXY="${hosts}", 127.0.0.1 is reached ${proxied.length ? "by proxy" : "directly"}`, async (t) => {
    const setup = await setUp(t);
    await setup.site.startNode({ env: { NO_PROXY: hosts } });
    await assertProxied(setup, proxied);
  });
}

test("without the proxy key, the environment's proxies are ignored", async (t) => {
  const setup = await setUp(t, CONFIG.replace(/^proxy.*/m, ""));
  const names = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].flatMap((name) => [name, name.toLowerCase()]);
  await setup.site.startNode({ env: Object.fromEntries(names.map((name) => [name, setup.site.env.PROXY])) });
  await assertProxied(setup, []);
});

test("an empty proxy opts a type out of the default one", async (t) => {
  const setup = await setUp(t, CONFIG.replace("[jobs.http]", '[jobs.http]\nproxy = ""'));
  await setup.site.startNode();
  await assertProxied(setup, ["https"]);
});

for (const type of ["http", "https"]) {
  test(`for an ${type} target, a wrong password fails with an error that points to the proxy`, async (t) => {
    const setup = await setUp(t);
    const error = await errorOf(setup, type, `http://ada:wrong%40sesame@127.0.0.1:${setup.port}`);
    assert.match(error, new RegExp(`proxy http://127.0.0.1:${setup.port}|HTTP 407`));
  });

  test(`for an ${type} target, a proxy that is down is named in the error`, async (t) => {
    const setup = await setUp(t);
    await setup.proxy.stop();
    const error = await errorOf(setup, type, setup.site.env.PROXY);
    assert.match(error, new RegExp(`proxy http://127.0.0.1:${setup.port}.*refused`));
  });
}
