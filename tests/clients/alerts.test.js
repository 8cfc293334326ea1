import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { freePort, Site, startReceiver, waitFor } from "./support.js";

const SLACK = "/services/T000/B000/hush-slack";
const DINGTALK = "/robot/send?access_token=hush-dingtalk";
const PING = "/hush-ping";

function openSite(t, url, overrides = {}) {
  const env = {
    SLACK_WEBHOOK_URL: url + SLACK,
    DINGTALK_WEBHOOK_URL: url + DINGTALK,
    HEALTHCHECK_URL: url + PING,
    ...overrides,
  };
  const site = new Site(t, { example: "alerts", logLevel: "trace" });
  site.write("cronce.env", Object.entries(env).map(([name, value]) => `${name}=${value}\n`).join(""));
  site.replace("config.toml", 'after = "1m"', 'after = "1s"');
  // A real tick during the test would add alerts of its own.
  site.replace("config.toml", '"0 3 * * *"', `"0 ${(new Date().getUTCHours() + 12) % 24} * * *"`);
  return site;
}

/** Runs the backup, and returns its hook jobs once `count` of them have ended an attempt. */
async function runBackup(site, count) {
  await site.enqueue("backup");
  const hooks = await waitFor(`${count} hook jobs`, async () => {
    const jobs = (await site.json("jobs", "list")).filter((job) => job.type !== "backup");
    return jobs.length >= count && jobs;
  });
  return Promise.all(hooks.map(({ id }) => site.waitForJob(id, (job) => job.history[0]?.finished_at)));
}

function bodiesByPath(requests) {
  for (const { method, headers } of requests) {
    assert.deepEqual([method, headers["content-type"]], ["POST", "application/json"]);
  }
  return requests.map(({ url, body }) => [url, JSON.parse(body)]).sort(([a], [b]) => a.localeCompare(b));
}

test("a failure reaches Slack, DingTalk and the check once each, with two nodes running", async (t) => {
  const receiver = await startReceiver(t);
  const site = openSite(t, receiver.url);
  await Promise.all([site.startNode(), site.startNode()]);

  const payloads = Object.fromEntries((await runBackup(site, 3)).map((job) => [job.type, job.payload]));
  const { summary } = payloads.slack;
  assert.match(summary, /^.*backup.*No such file.*$/);
  assert.deepEqual(bodiesByPath(receiver.requests), [
    [`${PING}/fail`, { event: "failed", summary: payloads.ping_failed.summary }],
    [DINGTALK, { msgtype: "text", text: { content: `cronce: ${summary}` } }],
    [SLACK, { text: summary }],
  ]);
});

test("a success only pings the check", async (t) => {
  const receiver = await startReceiver(t);
  const site = openSite(t, receiver.url);
  fs.mkdirSync(site.path("data"));
  await site.startNode();

  const { event, summary } = (await runBackup(site, 1))[0].payload;
  assert.equal(event, "succeeded");
  assert.deepEqual(bodiesByPath(receiver.requests), [[PING, { summary }]]);
});

test("no webhook path is shown, whether its request succeeds, is refused or cannot connect", async (t) => {
  const receiver = await startReceiver(t, { respond: ({ url }) => (url === SLACK ? 500 : 200) });
  const nobodyListens = `http://127.0.0.1:${await freePort()}`;
  const site = openSite(t, receiver.url, { DINGTALK_WEBHOOK_URL: nobodyListens + DINGTALK });
  const node = await site.startNode({ listen: true });

  await runBackup(site, 3);
  // That the alerts cannot be sent is a problem too, and its alerts have their errors in them.
  const hooks = await runBackup(site, 6);
  const outcomes = Object.fromEntries(hooks.map((job) => [job.type, job.history[0].outcome]));
  assert.deepEqual(outcomes, { slack: "failed", dingtalk: "failed", ping_failed: "succeeded" });

  const commands = [["check"], ["status"], ["jobs", "list"], ...hooks.map(({ id }) => ["jobs", "show", String(id)])];
  for (const args of commands) {
    assert.doesNotMatch(await site.cronce(...args), /hush/);
    assert.doesNotMatch(await site.cronce(...args, "--json"), /hush/);
  }
  for (const route of ["/", "/metrics", "/v1/status", ...hooks.map(({ id }) => `/v1/jobs/${id}`)]) {
    const response = await fetch(node.url + route);
    assert.equal(response.status, 200, route);
    assert.doesNotMatch(await response.text(), /hush/);
  }
  assert.equal(await node.stop(), 0);
  assert.doesNotMatch(node.output, /hush/);
});
