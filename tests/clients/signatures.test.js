import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";
import { Webhook } from "standardwebhooks";
import { Site, startReceiver } from "./support.js";

const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;

async function startSigningNode(t, url, jobKeys) {
  const secret = newSecret();
  const config = `[jobs.notify]\nurl = "${url}"\nsecret = "\${SECRET}"\n${jobKeys}`;
  const site = new Site(t, { config, env: { SECRET: secret } });
  await site.startNode();
  return { site, webhook: new Webhook(secret) };
}

test("the standardwebhooks package verifies each attempt, and nothing that was altered", async (t) => {
  const statuses = [503, 200];
  const { url, requests } = await startReceiver(t, { respond: () => statuses.shift() });
  const { site, webhook } = await startSigningNode(t, url, 'backoff = "10ms"');
  const payload = { order_id: 1001, note: "naïve 订单" };
  await site.waitForJob(await site.enqueue("notify", payload), "succeeded");

  assert.equal(requests.length, 2);
  for (const { body, headers } of requests) {
    assert.deepEqual(webhook.verify(body, headers), payload);
    assert.throws(() => webhook.verify(body.replace("1001", "1002"), headers), /signature/);
    assert.throws(() => new Webhook(newSecret()).verify(body, headers), /signature/);
  }
  // Receivers drop repeats by this id.
  assert.equal(requests[0].headers["webhook-id"], requests[1].headers["webhook-id"]);
});

test("with a body template, the signature covers what is sent", async (t) => {
  const { url, requests } = await startReceiver(t);
  const { site, webhook } = await startSigningNode(t, url, 'body = { text = "order {order_id}" }');
  await site.waitForJob(await site.enqueue("notify", { order_id: 7 }), "succeeded");
  assert.deepEqual(webhook.verify(requests[0].body, requests[0].headers), { text: "order 7" });
});
