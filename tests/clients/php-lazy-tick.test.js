import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { CRONCE, defer, Site, WAIT_FOR_GO, waitFor } from "./support.js";

/** Detached ticks are not our children, but each names the site's config on its command line. */
function hasTickRunning(site) {
  return fs.readdirSync("/proc").some((pid) => {
    try {
      return fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(site.path("config.toml"));
    } catch {
      return false;
    }
  });
}

async function serve(t, phpOptions = []) {
  const site = new Site(t, { example: "php-lazy-tick", env: { CRONCE_BIN: CRONCE } });
  defer(t, () => {
    site.write("go", "");
    return waitFor("the detached ticks to exit", () => !hasTickRunning(site));
  });
  const php = site.start("php", [...phpOptions, "-S", "127.0.0.1:0", "-t", "public"]);
  const [url] = await php.printed(/http:\/\/127\.0\.0\.1:\d+(?=\))/);
  // PHP ends the page by closing the socket, so this hangs if a tick has kept that open.
  const visit = async () => {
    const response = await fetch(url, { signal: AbortSignal.timeout(10_000) });
    assert.equal(await response.text(), "Hello\n");
  };
  return { site, php, visit };
}

test("web requests run a schedule with no node and no cron, each tick once", async (t) => {
  const { site, php, visit } = await serve(t);
  site.replace("config.toml", '"* * * * *"', '"* * * * * *"');
  fs.mkdirSync(site.path("cache"));
  site.write("cache/stale", "");
  fs.utimesSync(site.path("cache/stale"), 0, 0);

  await waitFor("the stale file to be cleared", async () => {
    await Promise.all([visit(), visit()]);
    return !fs.existsSync(site.path("cache/stale"));
  });
  await waitFor("the detached ticks to exit", () => !hasTickRunning(site));

  const jobs = await site.json("jobs", "list");
  assert.ok(jobs.some((job) => job.state === "succeeded"));
  assert.equal(new Set(jobs.map((job) => job.tick)).size, jobs.length);
  assert.doesNotMatch(php.stderr, /cronce tick/);
});

test("the page does not wait for the job, which outlives the web server", async (t) => {
  const { site, php, visit } = await serve(t);
  site.write("config.toml", `[jobs.slow]\ncommand = "${WAIT_FOR_GO}"\n`);
  const id = await site.enqueue("slow");

  await visit();
  await site.waitForJob(id, "running");
  await php.stop();
  site.write("go", "");
  assert.equal((await site.waitForJob(id, "succeeded")).attempts, 1);
});

test("a broken config is logged, and the page is still served", async (t) => {
  const { site, php, visit } = await serve(t);
  site.replace("config.toml", "schedule =", "shedule =");
  await visit();
  await php.printed(/cronce tick exited 2:.*shedule/s);
});

test("a host that forbids exec is told so, and the page is still served", async (t) => {
  const { php, visit } = await serve(t, ["-d", "disable_functions=exec"]);
  await visit();
  await php.printed(/cronce tick needs exec/);
});
