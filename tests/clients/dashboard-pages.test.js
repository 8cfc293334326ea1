// What the pages show, and that everyone can use them. With CRONCE_SCREENSHOTS set to a folder, each is saved there too.
import assert from "node:assert/strict";
import path from "node:path";
import test from "node:test";
import axe from "axe-core";
import { logIn, MARKUP, openPage, TOKENS } from "./dashboard-support.js";
import { Site, waitFor } from "./support.js";

const LONG_NAME = "W".repeat(64);
const CONFIG = String.raw`
timezone = "Asia/Kolkata"

[http]
${TOKENS}

[defaults]
max_attempts = 1

[workers.app]
command = "sh worker.sh"
processes = 2

[jobs.charge]
command = 'sh charge.sh'
label = "Order {order}"
unique_key = "order:{order}"
env = { API_KEY = "very-secret" }

[jobs.hook]
url = "http://127.0.0.1:9/very-secret?very-secret"
headers = { Authorization = "very-secret" }

[jobs.${LONG_NAME}]
schedule = "0 3 * * *"
command = "echo nightly work"

[jobs.backup]
schedule = "0 3 * * *"
command = "true"

[jobs.month-end]
schedule = "0 23 L * *"
command = "true"

[jobs.digest]
runtime_schedules = true
command = "true"

[jobs.split]
command = 'cat rows >> "$CRONCE_REPLY"'
may_enqueue = ["row"]

[jobs.row]
worker = "app"

[jobs.report]
after = ["split"]
command = "true"
`;

async function start(t) {
  const site = new Site(t, { config: CONFIG });
  site.write("charge.sh", String.raw`read -r job; printf '\033[1;31mnote\033[0m %s\n' "$job"
    [ -e mended ] && exit; case $job in *late*) echo "Error: no answer in $$ ms";; *) echo "Error: card $$ declined";; esac; exit 1`);
  site.write("worker.sh", `exec < "$CRONCE_JOBS" >> "$CRONCE_REPLY"; echo '{"ready": true}'
    while read -r job; do
      case $job in *spoilt*) [ -e mended ] || echo '{"error": "a bad row"}';; esac; echo '{"done": true, "ready": true}'
    done`);
  const rows = Array.from({ length: 40 }, (_, n) => ({ type: "row", payload: n < 2 ? "spoilt" : n, delay: n === 39 ? "1d" : 0 }));
  site.write("rows", `${JSON.stringify({ enqueue: rows, result: { rows: 40 } })}\n`);
  const node = await site.startNode({ listen: true });
  const api = async (route, body, method = "POST") => {
    const options = body && { method, body: JSON.stringify(body) };
    return (await fetch(`${node.url}/v1/${route}`, { headers: { authorization: "Bearer full-token" }, ...options })).json();
  };
  const orders = [MARKUP, "late-1", "late-2", "late-3", 603].map((order) => ({ type: "charge", payload: { order } }));
  const [{ id: flow }, { id: marked }, ...others] = await api("jobs", [{ type: "split" }, ...orders]);
  // The run-time schedules must be far from due on any date, or they would be the timeline's busiest time.
  const inHalfAYear = `0 8 1 ${((new Date().getMonth() + 6) % 12) + 1} *`;
  for (const key of [MARKUP, ...Array.from({ length: 29 }, (_, n) => `shop-${n + 10}`)]) {
    await api(`schedules/digest/${encodeURIComponent(key)}`, { schedule: inHalfAYear, payload: MARKUP }, "PUT");
  }
  await api("types/month-end/pause", { reason: MARKUP });
  await waitFor("the jobs", async () => (await api(`flows/${flow}`)).counts.succeeded === 38 && (await api("jobs?state=failed")).length === 7);
  return { site, node, api, flow, marked, last: others.at(-1).id };
}

const cells = (page, selector) => page.locator(selector).allTextContents();

test("an operator gets from a problem to its cause, and retries one kind of failure", async (t) => {
  const { site, node, api, flow, marked, last } = await start(t);
  const page = await openPage(t, node.url);
  await logIn(page, "full-token");
  await page.getByRole("link", { name: /the last job of charge failed/ }).click();
  await page.locator("#why").getByText(/exit code 1: Error/).waitFor();
  assert.equal(await page.locator("pre.output span").evaluate((span) => getComputedStyle(span).color), "rgb(255, 138, 143)");

  await page.getByRole("link", { name: "charge", exact: true }).click();
  await page.getByText("sh charge.sh").waitFor();
  assert.deepEqual(await cells(page, "#failures td:first-child"), ["3 jobs", "2 jobs"]);
  assert.deepEqual(await page.$$eval(".scatter", (all) => all.map((it) => it.querySelectorAll("circle").length)), [5, 5, 5]);
  site.write("mended", "");
  await page.getByRole("row", { name: "no answer in" }).getByRole("link", { name: "Retry…" }).click();
  await page.getByRole("button", { name: "Retry 3 jobs" }).click();
  await page.getByText("3 jobs retried").waitFor();
  assert.deepEqual((await api("jobs?type=charge&state=failed")).map((job) => job.id), [last, marked]);

  const search = async (text) => {
    await page.getByRole("searchbox", { name: "Search" }).fill(text);
    await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
    return cells(page, "td a.id");
  };
  for (const text of ["order:603", "ORDER 603"]) assert.deepEqual(await search(text), [`#${last}`], text);
  assert.deepEqual(await search("declined"), [`#${last}`, `#${marked}`]);
  await search(`#${flow}`);
  assert.equal(await page.locator("#result").textContent(), '{\n  "rows": 40\n}');

  await page.getByRole("link", { name: `Flow ${flow}` }).click();
  const steps = () => page.locator("#picture > svg .step").evaluateAll((all) => all.map((step) => step.title));
  assert.deepEqual(await steps(), ["split: 1 succeeded", "row: 1 pending, 37 succeeded, 2 failed", "report: 1 skipped"]);
  await page.getByRole("link", { name: "Retry what failed" }).click();
  await page.getByRole("button", { name: "Retry 2 jobs" }).click();
  await page.getByText("2 jobs retried").waitFor();
  await waitFor("the retries", async () => (await api(`flows/${flow}`)).counts.succeeded === 40);
  await page.goto(`flows/${flow}`);
  await page.getByRole("link", { name: "Cancel the rest" }).click();
  await page.getByRole("button", { name: "Cancel 2 jobs" }).click();
  await page.getByText("2 jobs cancelled").waitFor();

  await page.goto("timeline");
  await page.locator("#busiest").getByText(/2, on \w+ 03:00/).waitFor();
  await page.goto("schedules/runtime");
  await page.getByRole("link", { name: "Next" }).click();
  await page.getByRole("link", { name: "First" }).waitFor();
  assert.deepEqual(await cells(page, "td a.id"), ["shop-34", "shop-35", "shop-36", "shop-37", "shop-38"]);
  await page.goto("schedules/runtime?q=SHOP-17");
  await page.getByRole("button", { name: "Pause" }).click();
  await page.getByRole("button", { name: "Resume" }).waitFor();
  assert.equal((await api("schedules/digest/shop-17")).paused, true);
});

/** What lies outside the window or its card, other than in a box that scrolls. */
function cutOff() {
  const isCut = (element) => {
    const [box, card] = [element.getBoundingClientRect(), element.parentElement.closest(".card")?.getBoundingClientRect()];
    return box.width > 1 && (box.left < 0 || box.right > Math.min(innerWidth, card?.right ?? Infinity) + 0.5);
  };
  const all = [...document.querySelectorAll("a, button, input, select, td, dd, h1, .badge")];
  return all.filter((element) => !element.closest("svg, .skip") && isCut(element)).map((element) => element.outerHTML.slice(0, 200));
}

test("every page passes axe, fits any screen, keeps users' text as text, and shows no secret", async (t) => {
  const { site, node, api, flow, marked } = await start(t);
  const [{ id: long }] = (await api(`types/${LONG_NAME}/trigger`, {})).jobs;
  await site.waitForJob(long, "succeeded");
  const [page, reader] = [await openPage(t, node.url), await openPage(t, node.url, { javaScriptEnabled: false })];
  await page.addInitScript(axe.source);
  const violations = async () => {
    const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
    return violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`);
  };
  await page.goto("login");
  assert.deepEqual(await violations(), []);
  await logIn(page, "full-token");
  await logIn(reader, "read-token");
  await reader.getByText("read only").waitFor();

  const shown = ["", "problems", "jobs?limit=8", `jobs/${marked}`, `jobs/${long}`, `flows/${flow}`, `search?q=${encodeURIComponent(MARKUP)}`,
    "types", "types/charge", "types/hook", "types/month-end", `types/${LONG_NAME}`, "schedules", "schedules/runtime?q=script", "timeline", "nodes",
    "audit?type=month-end"];
  const asking = ["jobs/all/retry", `jobs/${long}/retry`, `unlock?key=${encodeURIComponent(MARKUP)}`];
  for (const route of [...shown, ...asking, "jobs/abc"]) {
    const status = (await page.goto(`./${route}`)).status();
    assert.equal(status, route === "jobs/abc" ? 404 : 200, route);
    assert.equal(await page.locator("main img, main script").count(), 0, route);
    assert.doesNotMatch(await page.content(), /very-secret/, route);
    for (const [width, colorScheme] of [[1920], [1050, "light"], [800], [320, "dark"]]) {
      await page.setViewportSize({ width, height: 800 });
      assert.deepEqual(await page.evaluate(cutOff), [], `${route} at ${width}`);
      if (!colorScheme) continue;
      await page.emulateMedia({ colorScheme });
      assert.deepEqual(await violations(), [], `${route} in ${colorScheme}`);
      const [folder, name] = [process.env.CRONCE_SCREENSHOTS, route.replace(/\W+/g, "-").slice(0, 30)];
      if (folder) await page.screenshot({ path: path.join(folder, `${colorScheme}-${name}.png`), fullPage: true });
    }
    const forReader = await reader.request.get(`./${route}`);
    assert.equal(forReader.status(), asking.includes(route) ? 403 : status, route);
    assert.doesNotMatch(await forReader.text(), /data-action|…<\/a>/, route);
  }
});
