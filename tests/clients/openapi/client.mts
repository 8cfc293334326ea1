// Drives a node through the types that openapi-typescript makes of its description.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import createClient from "openapi-fetch";
import type { paths } from "./cronce.js";

const client = createClient<paths>({
  baseUrl: process.env.CRONCE_URL,
  headers: { Authorization: `Bearer ${process.env.CRONCE_TOKEN}` },
});

async function data<T>(request: Promise<{ data?: T; error?: unknown }>): Promise<T> {
  const { data, error } = await request;
  return data ?? assert.fail(JSON.stringify(error));
}

const once = { body: { type: "ok", delay: 3600 }, params: { header: { "Idempotency-Key": "order-1" } } };
const later = await data(client.POST("/v1/jobs", once));
assert.ok(!Array.isArray(later));
assert.deepEqual(await data(client.POST("/v1/jobs", once)), { id: later.id, created: false });

const batch = await data(client.POST("/v1/jobs", { body: [{ type: "bad", payload: { order: 1 } }, { type: "bad" }] }));
assert.ok(Array.isArray(batch));
const [older, newer] = batch.map((job) => job.id);

async function failedIds(query: { limit?: number; before?: number }) {
  const jobs = await data(client.GET("/v1/jobs", { params: { query: { state: "failed", ...query } } }));
  return jobs.map((job) => job.id);
}

for (const deadline = Date.now() + 20_000; (await failedIds({})).length < 2; await sleep(50)) {
  assert.ok(Date.now() < deadline, "timed out waiting for two failed jobs");
}
assert.deepEqual(await failedIds({ limit: 1 }), [newer]);
assert.deepEqual(await failedIds({ before: newer }), [older]);

// The operator `===` makes tsc check each literal against its enum, which `assert.equal` would not.
const byId = (id: number) => ({ params: { path: { id } } });
const job = await data(client.GET("/v1/jobs/{id}", byId(newer)));
assert.ok(job.state === "failed" && job.history?.[0].outcome === "failed", JSON.stringify(job));
const status = await data(client.GET("/v1/status"));
assert.ok(status.problems[0].kind === "failing" && status.nodes[0].phase === "active", JSON.stringify(status));

assert.equal((await data(client.POST("/v1/jobs/{id}/retry", byId(newer)))).id, newer);
assert.equal((await data(client.POST("/v1/jobs/{id}/cancel", byId(later.id)))).state, "cancelled");
assert.equal((await client.POST("/v1/jobs/{id}/cancel", byId(older))).error?.status, 409);

const byType = { params: { path: { type: "ok" } } };
assert.equal((await data(client.POST("/v1/types/{type}/pause", byType))).paused, true);
assert.equal((await data(client.POST("/v1/types/{type}/resume", byType))).paused, false);
