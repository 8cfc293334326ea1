import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { defer, setting, Site, uniqueName } from "./support.js";

/** Starts the example's node on a database of its own. */
async function openShop(t) {
  const url = new URL(setting("CRONCE_TEST_MYSQL"));
  const database = uniqueName();
  url.pathname = database;
  const site = new Site(t, { example: "php-transaction", env: { DATABASE_URL: url.href } });

  const login = ["--no-defaults", `-h${url.hostname}`, `-P${url.port}`, `-u${url.username}`, `-p${url.password}`];
  const client = (input) => site.run("mariadb", [...login, "--skip-column-names"], { input });
  const sql = async (statements) => (await client(`USE ${database}; ${statements}`)).trim();
  await client(`CREATE DATABASE ${database}`);
  defer(t, () => client(`DROP DATABASE ${database}`));
  await sql(site.read("schema.sql"));
  await site.startNode();
  return { site, sql };
}

test("a job inserted by PHP runs if its transaction commits, and never if it rolls back", async (t) => {
  const { site, sql } = await openShop(t);
  fs.mkdirSync(site.path("receipts"));

  const rolledBack = await site.attempt("php", ["checkout.php", "99"]);
  assert.deepEqual([rolledBack.code, rolledBack.output], [1, "out of stock\n"]);
  const [orderId] = (await site.run("php", ["checkout.php", "2"])).match(/\d+/);

  await site.waitForJob(await sql("SELECT MAX(id) FROM cronce_jobs"), "succeeded");
  const payloads = (await site.json("jobs", "list")).map((job) => job.payload);
  assert.deepEqual(payloads, [{ order_id: Number(orderId) }]);
  assert.equal(await sql("SELECT order_id, amount_cents FROM payments"), `${orderId}\t2500`);
  assert.deepEqual(fs.readdirSync(site.path("receipts")), [`${orderId}.txt`]);
});

test("the idempotency key makes a retried job pay once, and another job pay too", async (t) => {
  const { site, sql } = await openShop(t);

  // With no folder for the receipt, an attempt fails after it has paid.
  await site.run("php", ["checkout.php", "1"]);
  const id = await sql("SELECT id FROM cronce_jobs");
  await site.waitForJob(id, (job) => job.history[0]?.outcome === "failed");
  fs.mkdirSync(site.path("receipts"));

  const { history } = await site.waitForJob(id, "succeeded");
  assert.match(history[0].output, /^paid order 1$/m);
  assert.match(history.at(-1).output, /paid by an earlier attempt/);

  await site.run("php", ["checkout.php", "1"]);
  await site.waitForJob(await sql("SELECT MAX(id) FROM cronce_jobs"), "succeeded");
  assert.equal(await sql("SELECT order_id FROM payments ORDER BY id"), "1\n2");
});
