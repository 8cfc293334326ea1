import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";
import { Webhook } from "standardwebhooks";
import { CRONCE, Site, startReceiver } from "./support.js";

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

async function deliverWithKey(site, type, key) {
  const { id } = await site.json("enqueue", type, "--payload", "{}", "--idempotency-key", key);
  const job = await site.waitForJob(id, (job) => job.finished_at);
  assert.equal(job.state, "succeeded", job.history.at(-1).error);
}

test("two types with the same idempotency key send different ids", async (t) => {
  const { url, requests } = await startReceiver(t);
  const { site } = await startSigningNode(t, url, `[jobs.invoice]\nurl = "${url}"\nsecret = "\${SECRET}"`);
  for (const type of ["notify", "invoice"]) await deliverWithKey(site, type, "order-1");
  assert.deepEqual(requests.map(({ headers }) => headers["idempotency-key"]), ["order-1", "order-1"]);
  // A receiver of both would otherwise drop the second as a repeat.
  assert.notEqual(requests[0].headers["webhook-id"], requests[1].headers["webhook-id"]);
});

for (const key of ["order.1.paid", "订单-1"]) {
  test(`the idempotency key ${key} arrives unchanged, with one plain id for all attempts`, async (t) => {
    const statuses = [503, 200];
    const { url, requests } = await startReceiver(t, { respond: () => statuses.shift() });
    const { site, webhook } = await startSigningNode(t, url, 'backoff = "10ms"');
    await deliverWithKey(site, "notify", key);

    for (const { body, headers } of requests) {
      // Node reads a header's bytes as Latin-1.
      assert.equal(Buffer.from(headers["idempotency-key"], "latin1").toString("utf8"), key);
      // The specification forbids dots, since they separate the parts of what is signed.
      assert.match(headers["webhook-id"], /^[\w-]+$/);
      assert.deepEqual(webhook.verify(body, headers), {});
    }
    assert.equal(requests[0].headers["webhook-id"], requests[1].headers["webhook-id"]);
  });
}

test("an idempotency key with a trailing space is refused, since its header would lose that", async (t) => {
  const site = new Site(t, { config: '[jobs.notify]\nurl = "http://127.0.0.1:3000"' });
  const { code, output } = await site.attempt(CRONCE, ["enqueue", "notify", "--idempotency-key", "order-1 "]);
  assert.notEqual(code, 0, output);
  assert.match(output, /idempotency key.*end with a space/);
});
