// Each page is current or says that it is not, and a refresh takes nothing from the reader.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";
import { logIn, openPage, refreshed, siteOnPostgres, TOKENS } from "./dashboard-support.js";
import { CRONCE, defer, NODE_MODULES, Site, WAIT_FOR_GO, waitFor } from "./support.js";

const schedules = Array.from({ length: 60 }, (_, n) => `[jobs.yearly-${n + 10}]\nschedule = "@yearly"\ncommand = "true"`);
const CONFIG = `
[http]
${TOKENS}

[jobs.failing]
command = "exit 1"
max_attempts = 1

[jobs.locking]
command = "${WAIT_FOR_GO}"
lock_key = "ledger"
hosts = ["doomed"]

[jobs.stubborn]
command = """
trap '' TERM
until [ -e print ]; do sleep 0.05; done; seq 200
echo '{"progress": 0.5, "message": "half way"}' >> "$CRONCE_REPLY"
until [ -e more ]; do sleep 0.05; done; seq 201 400
${WAIT_FOR_GO}
"""
kill_grace = "10m"

${schedules.join("\n")}
`;

const select = (page, selector) => page.$eval(selector, (element) => getSelection().selectAllChildren(element));
const selected = (page) => page.evaluate(() => getSelection().toString());

async function open(t, site, route) {
  const node = await site.startNode({ listen: true });
  defer(t, () => ["print", "more", "go"].forEach((file) => site.write(file, "")));
  const page = await openPage(t, node.url);
  await logIn(page, "full-token", route);
  return { node, page };
}

test("the overview refreshes under a selection, and says when its node hangs or dies", async (t) => {
  const site = new Site(t, { config: CONFIG });
  const { node, page } = await open(t, site);
  const banner = page.getByRole("status").getByText("out of date");
  await page.getByText("All is well").waitFor();
  await page.getByRole("link", { name: "Due now" }).focus();
  await select(page, "h2");
  await page.mouse.wheel(0, 2000);

  node.child.kill("SIGSTOP");
  await banner.waitFor().finally(() => node.child.kill("SIGCONT"));
  await banner.waitFor({ state: "hidden" });
  await site.enqueue("failing");
  await page.getByRole("heading", { name: "1 problem" }).waitFor();
  assert.equal(await selected(page), "Jobs ended");

  node.child.kill("SIGKILL");
  await banner.waitFor();
  const [scrolled, { y }] = [await page.evaluate(() => scrollY), await banner.boundingBox()];
  assert.ok(scrolled > 0 && y === 0, `the banner is at ${y}, with the page scrolled by ${scrolled}`);
  assert.match(await page.title(), /^Out of date/);
});

test("a failing query ends 'All is well', an error page recovers, and lost nodes leave a trace", async (t) => {
  const site = siteOnPostgres(t, CONFIG);
  const { page, node } = await open(t, site);
  const [, url, prefix] = site.read("config.toml").match(/url = "(.*)"\ntable_prefix = "(.*)"/);
  const rename = (from, to) => site.run("psql", [url, "-c", `ALTER TABLE ${prefix}${from} RENAME TO ${prefix}${to}`]);
  await page.getByText("All is well").waitFor();
  await rename("cronce_pauses", "away");
  await page.getByRole("status").getByText(/out of date.*cronce_pauses/).waitFor();
  assert.equal(await page.getByText("All is well").isVisible(), false);
  assert.equal((await page.reload()).status(), 503);
  await page.getByRole("link", { name: "Nodes" }).waitFor();
  await rename("away", "cronce_pauses");
  await page.getByText("All is well").waitFor();
  await page.getByRole("button", { name: "Log out" }).waitFor();

  const doomed = await site.startNode({ args: ["--host", "doomed", "--name", "doomed"] });
  await site.waitForJob(await site.enqueue("locking"), "running");
  await site.run(CRONCE, ["lock", "--hold", "1h", "report", "--", "true"]);
  doomed.child.kill("SIGSTOP");
  defer(t, () => doomed.child.kill("SIGKILL"));
  await page.goto("nodes");
  await page.getByRole("link", { name: "Unlock…" }).click();
  await page.getByRole("button", { name: "Unlock" }).click();
  await page.getByRole("row", { name: /doomed.*silent.*holds 1 job and 1 lock.*last seen/ }).waitFor();
  assert.deepEqual(await page.locator("#locks code").allTextContents(), ["ledger"]);
  doomed.child.kill("SIGKILL");
  await page.getByRole("row", { name: /doomed.*died.*last seen/ }).waitFor();
  await page.getByRole("link", { name: "Audit" }).click();
  await page.getByRole("row", { name: /token unlock report/ }).waitFor();
  await node.stop();
  const { stdout } = await site.attempt(CRONCE, ["status", "--json"]);
  assert.equal(JSON.parse(stdout).problems[0].detail, "no node is running");
});

test("output is followed from before its first line, and a cancel shows at once", async (t) => {
  const site = new Site(t, { config: CONFIG });
  const { page } = await open(t, site, "jobs/1");
  await page.getByText("There is no job 1").waitFor();
  await site.enqueue("stubborn");
  const output = page.locator("pre.output");
  const isAtEnd = () => output.evaluate((pre) => pre.scrollTop > 0 && pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 1);
  await page.getByText("No output yet").waitFor();
  site.write("print", "");
  await output.filter({ hasText: "200" }).waitFor();
  await page.getByText("50%: half way").waitFor();
  assert.ok(await isAtEnd());
  await output.evaluate((pre) => getSelection().setBaseAndExtent(pre.firstChild, 0, pre.firstChild, 3));
  site.write("more", "");
  await output.filter({ hasText: "400" }).waitFor();
  assert.deepEqual([await isAtEnd(), await selected(page)], [true, "1\n2"]);

  await output.evaluate((pre) => pre.scrollTo(0, 50));
  await page.getByRole("button", { name: "Cancel" }).click();
  await page.locator("h1").getByText("cancelling").waitFor();
  assert.equal(await output.evaluate((pre) => pre.scrollTop), 50);
  site.write("go", "");
  await page.locator("h1").getByText(/cancelled|succeeded/).waitFor();
});

test("the place, the focus and what was typed outlast an action and a refresh", async (t) => {
  const site = new Site(t, { config: CONFIG });
  const { page } = await open(t, site, "schedules");
  await page.getByRole("link", { name: "Next" }).click();
  await page.getByText("26–50 of 60").waitFor();
  const focus = () => page.evaluate(() => [document.activeElement.closest("tr")?.id, document.activeElement.textContent, scrollY, location.search]);
  await page.getByRole("link", { name: "yearly-58" }).focus();
  for (let presses = 0; presses < 5; presses++) await page.keyboard.press("Tab");
  const [row, label, ...place] = await focus();
  assert.deepEqual([row, label], ["schedule-yearly-59@", "Pause"]);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Resume" }).waitFor();
  assert.deepEqual(await focus(), [row, "Resume", ...place]);

  await page.keyboard.press("/");
  await page.keyboard.type("failing\n");
  await page.getByRole("link", { name: "failing", exact: true }).click();
  await page.getByLabel("Payload").fill('{"id": 12345678901234567890123,');
  await page.getByLabel("Reason").fill("moving house");
  await page.getByLabel("End", { exact: true }).fill("2h");
  await page.getByRole("button", { name: "Enqueue" }).click();
  await page.getByRole("alert").getByText("The payload is not JSON").waitFor();
  await refreshed(page);
  await page.getByRole("button", { name: "Pause" }).click();
  await page.getByText(/Paused by token.*until.*moving house/).waitFor();
  const { since, until } = (await site.json("types", "failing")).pause;
  assert.equal(Date.parse(until) - Date.parse(since), 2 * 3600_000);

  await page.getByLabel("Payload").press("End");
  await page.keyboard.type(String.raw` "name": "\u5f20\u4e09"}`);
  await page.getByRole("button", { name: "Enqueue" }).click();
  await waitFor("the job's page", () => page.url().includes("/jobs/"));
  assert.equal(await page.locator("#payload").textContent(), '{\n  "id": 12345678901234567890123,\n  "name": "张三"\n}');
});

test("the copy of idiomorph is the one in its package", () => {
  const embedded = new URL("../../src/http/assets/idiomorph/idiomorph.min.js", import.meta.url);
  assert.deepEqual(fs.readFileSync(embedded), fs.readFileSync(path.join(NODE_MODULES, "idiomorph/dist/idiomorph.min.js")));
});
