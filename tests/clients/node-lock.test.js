import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { createClient } from "redis";
import { defer, NODE_MODULES, setting, Site, uniqueName, WAIT_FOR_GO } from "./support.js";

/** Copies the example, with a Redis prefix of its own. */
async function openShop(t) {
  const url = setting("CRONCE_TEST_REDIS");
  const prefix = uniqueName();
  const site = new Site(t, { example: "node-lock", env: { REDIS_URL: url } });
  for (const file of ["config.toml", "lock.js"]) site.replace(file, '"shop"', `"${prefix}"`);
  fs.symlinkSync(NODE_MODULES, site.path("node_modules"));
  const redis = await createClient({ url }).connect();
  defer(t, () => redis.close());
  return { site, redis, key: `${prefix}:lock:account:42` };
}

test("a job waits for a lock that application code holds, and spends no attempt", async (t) => {
  const { site } = await openShop(t);
  await site.startNode();
  const application = site.start("node", ["set-balance.js", "42"]);
  await application.printed(/New balance/);

  const id = await site.enqueue("statement", { account_id: 42 });
  await site.waitForJob(id, (job) => job.reason === "locked");
  await site.waitForJob(await site.enqueue("statement", { account_id: 43 }), "succeeded");
  const waiting = await site.json("jobs", "show", String(id));
  assert.deepEqual([waiting.state, waiting.attempts], ["pending", 0]);

  // The lock outlasts the wait below, so only its release can let the job start.
  application.child.stdin.end("250\n");
  assert.equal(await application.exit(), 0, application.output);
  const job = await site.waitForJob(id, "succeeded");
  assert.equal(job.attempts, 1);
  assert.equal(job.history[0].output, "Account 42 has 250\n");
});

test("a running job holds the key that application code takes, and frees it at its end", async (t) => {
  const { site, redis, key } = await openShop(t);
  site.replace("config.toml", '["node", "statement.js"]', `"${WAIT_FOR_GO}"`);
  await site.startNode();
  await site.waitForJob(await site.enqueue("statement", { account_id: 42 }), "running");
  assert.ok((await redis.pTTL(key)) > 0);

  site.write("go", "");
  await site.run("node", ["set-balance.js", "42"], { input: "250\n" });
  assert.equal(await redis.exists(key), 0);
});

test("application code that lost its lock leaves the next holder's alone", async (t) => {
  const { site, redis, key } = await openShop(t);
  const application = site.start("node", ["set-balance.js", "42"]);
  await application.printed(/New balance/);

  await redis.set(key, "the next holder");
  application.child.stdin.end("250\n");
  assert.equal(await application.exit(), 1);
  assert.match(application.stderr, /lock on account:42 expired/);
  assert.equal(await redis.getDel(key), "the next holder");
});
