import assert from "node:assert/strict";
import test from "node:test";
import { Site } from "./support.js";

const config = `
[jobs.good]
command = "true"

[jobs."bad:one.1"]
command = "false"
max_attempts = 1
`;

test("promtool accepts /metrics, which covers every actor", async (t) => {
  const site = new Site(t, { config });
  const node = await site.startNode({ listen: true });
  await site.waitForJob(await site.enqueue("good"), "succeeded");
  await site.waitForJob(await site.enqueue("bad:one.1"), "failed");

  const response = await fetch(`${node.url}/metrics`);
  assert.equal(response.status, 200);
  const metrics = await response.text();
  // promtool would accept an empty page too.
  for (const actor of [/scheduler/i, /lock_?keeper/i, /dispatcher/i, /worker/i, /reaper/i]) {
    assert.match(metrics, actor);
  }
  await site.run("promtool", ["check", "metrics"], { input: metrics });
});
