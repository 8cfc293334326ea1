import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import path from "node:path";
import test from "node:test";
import { defer, freePort, NODE_MODULES, Site, WAIT_FOR_GO, waitFor } from "./support.js";

const PM2 = path.join(NODE_MODULES, ".bin/pm2");

const seconds = (time) => Date.parse(time) / 1000;
const range = (first, count) => Array.from({ length: count }, (_, index) => first + index);
const ascending = (a, b) => a - b;

test("pm2 reload lets a running job finish once, and accounts for every tick", async (t) => {
  const port = await freePort();
  // The slow job outlasts PM2's default wait of 1.6 s, and makes the schedule miss ticks.
  const config = `
[http]
listen = "127.0.0.1:${port}"

[jobs.slow]
command = "echo start >> slow; ${WAIT_FOR_GO}; sleep 2.5; echo end >> slow"

[jobs.beat]
schedule = "* * * * * *"
command = 'echo "$CRONCE_TICK $CRONCE_NODE" >> beats'
`;
  // These keep PM2 from asking its makers for a newer version.
  const site = new Site(t, { config, env: { PM2_DISCRETE_MODE: "true", PM2_DISABLE_VERSION_CHECK: "true" } });
  site.env.PM2_HOME = site.path("pm2");
  site.write("ecosystem.config.cjs", await site.cronce("init", "--pm2"));
  const pm2 = (...args) => site.run(PM2, args);
  defer(t, async () => {
    site.write("go", "");
    await pm2("kill");
  });
  const isReady = () =>
    fetch(`http://127.0.0.1:${port}/readyz`).then(
      (response) => response.ok,
      () => false,
    );
  const beats = () => (site.read("beats").match(/.+/g) ?? []).map((line) => line.split(" "));

  await pm2("start", "ecosystem.config.cjs");
  await waitFor("the node to be ready", isReady);
  const id = await site.enqueue("slow");
  await waitFor("the job and a tick to start", () => site.read("slow") && beats().length > 0);

  const release = waitFor("the node to drain", async () => !(await isReady())).then(() => site.write("go", ""));
  await Promise.all([pm2("reload", "ecosystem.config.cjs"), release]);
  const [[, firstNode]] = beats();
  await waitFor("two ticks on the new node", () => beats().filter(([, node]) => node !== firstNode).length >= 2);
  await pm2("stop", "ecosystem.config.cjs");

  const { history } = await site.waitForJob(id, "succeeded");
  assert.equal(history.length, 1);
  assert.equal(site.read("slow"), "start\nend\n");

  const rows = await site.json("jobs", "list", "--type", "beat", "--limit", "1000");
  const ticks = rows.flatMap((row) => range(seconds(row.tick), row.state === "skipped" ? row.ticks : 1));
  assert.deepEqual(ticks.sort(ascending), range(ticks[0], ticks.length));
  assert.deepEqual(
    beats().map(([tick]) => tick).sort(),
    rows.filter((row) => row.attempts > 0).map((row) => row.tick).sort(),
  );
});

const noSystemd = spawnSync("systemd-analyze", ["--version"]).status !== 0 && "systemd-analyze is not installed";

test("systemd accepts the unit, which signals only the node", { skip: noSystemd }, async (t) => {
  const site = new Site(t, { config: '[jobs.note]\ncommand = "true"' });
  const unit = await site.cronce("init", "--systemd");
  site.write("cronce.service", unit);

  const { code, output } = await site.attempt("systemd-analyze", ["verify", site.path("cronce.service")]);
  assert.equal(code, 0, output);
  // An unknown key or a bad value is only a warning.
  assert.doesNotMatch(output, /cronce\.service/);
  // Any other mode would also kill the processes that `keep_children` leaves.
  assert.match(unit, /^KillMode=process$/m);
  assert.ok(unit.includes(`\nEnvironmentFile=-${site.path("cronce.env")}\n`), unit);
});
