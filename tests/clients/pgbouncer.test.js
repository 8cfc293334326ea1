import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { freePort, setting, Site, uniqueName, waitFor } from "./support.js";

/** Starts PgBouncer in front of the test server, and returns the URL that goes through it. */
async function startPooler(site, mode) {
  const url = new URL(setting("CRONCE_TEST_POSTGRES"));
  const port = await freePort();
  site.write("users.txt", `"${url.username}" "${url.password}"\n`);
  site.write(
    "pgbouncer.ini",
    `[databases]
* = host=${url.hostname} port=${url.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = ${mode}
`,
  );
  // It refuses to run as root, and the other user must be able to read its files.
  fs.chmodSync(site.dir, 0o755);
  const asUser = process.getuid() === 0 ? ["--user", "nobody"] : [];
  await site.start("pgbouncer", [...asUser, "pgbouncer.ini"]).printed(/process up/);
  url.port = port;
  return url.href;
}

test("two nodes work through PgBouncer in session mode", async (t) => {
  const config = `
[database]
table_prefix = "${uniqueName()}_"

[jobs.note]
command = 'echo "$CRONCE_JOB_ID" >> notes'

[jobs.keyed]
command = "true"
lock_key = "one"

[jobs.beat]
schedule = "* * * * * *"
command = 'echo "$CRONCE_TICK" >> beats'
`;
  const site = new Site(t, { config });
  site.env.CRONCE_DATABASE_URL = await startPooler(site, "session");
  const nodes = await Promise.all([site.startNode(), site.startNode()]);

  site.write("payloads", "{}\n".repeat(40));
  await site.cronce("enqueue", "note", "--lines", "payloads");
  await site.waitForJob(await site.enqueue("keyed"), "succeeded");
  const lines = (file) => site.read(file).match(/.+/g) ?? [];
  await waitFor("the jobs and two ticks", () => lines("notes").length >= 40 && lines("beats").length >= 2);

  for (const node of nodes) {
    assert.equal(await node.stop(), 0);
    assert.doesNotMatch(node.stderr, /"level":"(warn|error)"/i);
  }
  const succeeded = await site.json("jobs", "list", "--type", "note", "--state", "succeeded");
  assert.deepEqual(lines("notes").sort(), succeeded.map((job) => String(job.id)).sort());
  assert.equal(succeeded.length, 40);
  assert.equal(new Set(lines("beats")).size, lines("beats").length);
});
