import assert from "node:assert/strict";
import test from "node:test";
import { Site } from "./support.js";

const snippets = [["./enqueue.sh"], ["php", "enqueue.php"], ["node", "enqueue.js"]];

for (const [command, ...args] of snippets) {
  test(`${[command, ...args].join(" ")} enqueues once, and fails on a wrong token`, async (t) => {
    const site = new Site(t, { example: "api", env: { CRONCE_TOKEN: "the-right-token" } });
    site.env.CRONCE_URL = (await site.startNode({ listen: true })).url;

    const refused = await site.attempt(command, args, { env: { CRONCE_TOKEN: "a-wrong-token" } });
    assert.notEqual(refused.code, 0);
    assert.match(refused.output, /\b401\b/);
    assert.deepEqual(await site.json("jobs", "list"), []);

    const { id, created } = JSON.parse(await site.run(command, args));
    assert.equal(created, true);
    const job = await site.waitForJob(id, "succeeded");
    assert.deepEqual(JSON.parse(job.history[0].output), { order_id: 1001 });

    assert.deepEqual(JSON.parse(await site.run(command, args)), { id, created: false });
  });
}
