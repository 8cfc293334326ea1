import assert from "node:assert/strict";
import test from "node:test";
import { Site, setting, uniqueName } from "./support.js";

const config = `
[jobs.good]
command = "true"

[jobs."bad:one.1"]
command = "false"
max_attempts = 1
`;

/** Starts a node, has it run a job of each type, and returns its /metrics. */
async function scrapeAfterJobs(site) {
  const node = await site.startNode({ listen: true });
  await site.waitForJob(await site.enqueue("good"), "succeeded");
  await site.waitForJob(await site.enqueue("bad:one.1"), "failed");

  const response = await fetch(`${node.url}/metrics`);
  assert.equal(response.status, 200);
  return response.text();
}

/** The metrics that the site's alert rules name, in comments too, and that have no sample on the page. */
function missingFrom(metrics, site) {
  const used = new Set(site.read("alerts.yml").match(/\bcronce_\w+/g));
  assert.ok(used.has("cronce_problems"), "the rules were not read");
  const served = new Set(metrics.match(/^cronce_\w+/gm));
  return [...used].filter((name) => !served.has(name));
}

test("promtool accepts /metrics, which covers every actor", async (t) => {
  const site = new Site(t, { config });
  const metrics = await scrapeAfterJobs(site);
  // promtool would accept an empty page too.
  for (const actor of [/scheduler/i, /lock_?keeper/i, /dispatcher/i, /worker/i, /reaper/i]) {
    assert.match(metrics, actor);
  }
  await site.run("promtool", ["check", "metrics"], { input: metrics });
});

test("promtool accepts the alert rules, which pass their tests", async (t) => {
  const site = new Site(t, { example: "prometheus", config });
  await site.run("promtool", ["check", "rules", "--lint-fatal", "alerts.yml"]);
  await site.run("promtool", ["test", "rules", "alerts.test.yml"]);
});

test("a node without Redis serves every metric of the alert rules but Redis's", async (t) => {
  const site = new Site(t, { example: "prometheus", config });
  assert.deepEqual(missingFrom(await scrapeAfterJobs(site), site), ["cronce_redis_up"]);
});

test("a node with Redis serves every metric of the alert rules", async (t) => {
  const redis = `[redis]\nurl = "${setting("CRONCE_TEST_REDIS")}"\nprefix = "${uniqueName()}"\n`;
  const site = new Site(t, { example: "prometheus", config: `${config}\n${redis}` });
  assert.deepEqual(missingFrom(await scrapeAfterJobs(site), site), []);
});
