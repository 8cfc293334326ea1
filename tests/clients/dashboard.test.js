// The dashboard in a real browser. With CRONCE_SCREENSHOTS set to a folder, each page is saved there too.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";
import { chromium } from "playwright-core";
import { defer, Site, WAIT_FOR_GO, waitFor } from "./support.js";

const MARKUP = `<img src=x onerror="document.title='owned'"><script>document.title='owned'</script>`;
const CONFIG = `
[http]
token = "full-token"
read_token = "read-token"

[jobs.heartbeat]
schedule = "* * * * * *"
command = "true"

[jobs.nightly-report]
schedule = "0 3 * * mon-fri"
command = "echo first; ${WAIT_FOR_GO}; echo second"

[jobs.send-mail]
command = "cat; exit 1"
max_attempts = 1
`;

async function open(t, site, options = {}) {
  const node = await site.startNode({ listen: true });
  const programs = process.env.PATH.split(":").flatMap((dir) => ["chromium", "chromium-browser"].map((name) => path.join(dir, name)));
  const browser = await chromium.launch({
    executablePath: programs.find(fs.existsSync),
    args: ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
  });
  defer(t, () => browser.close());
  const page = await browser.newPage({ baseURL: node.url, ...options });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  defer(t, () => assert.deepEqual(errors, []));
  return { page, node };
}

async function logIn(page, token) {
  await page.goto("/");
  await page.getByLabel("token").fill(token);
  await page.getByRole("button", { name: "Log in" }).click();
}

test("an operator finds a failure, retries in bulk, and watches a job live", async (t) => {
  const site = new Site(t, { config: CONFIG });
  const { page, node } = await open(t, site);
  await logIn(page, "wrong");
  await page.getByRole("alert").waitFor();
  await logIn(page, "full-token");
  await page.getByText("All is well").waitFor();

  const id = await site.enqueue("send-mail", { to: MARKUP });
  await site.waitForJob(await site.enqueue("send-mail"), "failed");
  await page.getByRole("link", { name: /the last job of send-mail failed/ }).click();
  await page.getByRole("link", { name: `#${id}`, exact: true }).click();
  assert.equal(JSON.parse(await page.locator("pre.output").textContent()).to, MARKUP);
  assert.equal(await page.locator("main img, main script").count(), 0);

  await page.goto("/jobs?type=send-mail");
  await page.getByRole("link", { name: "Retry all" }).click();
  await page.getByRole("button", { name: "Retry 2 jobs" }).click();
  await page.getByText("2 jobs retried").waitFor();
  await site.waitForJob(id, (job) => job.attempts === 2);

  await page.goto("/schedules");
  const row = (name) => page.getByRole("row", { name });
  await row("heartbeat").getByRole("button", { name: "Pause" }).click();
  await row("heartbeat").getByText("paused", { exact: true }).waitFor();
  await row("nightly-report").getByRole("button", { name: "Run now" }).click();
  await page.locator("pre.output", { hasText: "first" }).waitFor();
  site.write("go", "");
  await page.locator("pre.output", { hasText: "second" }).waitFor();

  await node.stop();
  await page.getByText("cannot refresh").waitFor();
});

test("every page fits a phone and a desktop, in light and dark, and a reader gets no buttons", async (t) => {
  const site = new Site(t, { config: CONFIG });
  const { page } = await open(t, site);
  const id = await site.enqueue("send-mail", { to: "x".repeat(300) });
  await site.waitForJob(id, "failed");
  await waitFor("a tick", async () => (await site.json("jobs", "list", "--type", "heartbeat")).length > 0);
  await logIn(page, "read-token");
  await page.getByText("read only").waitFor();

  const backgrounds = new Set();
  for (const [colorScheme, width] of [["light", 1280], ["dark", 375]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    for (const url of ["/", "/schedules", "/jobs", `/jobs/${id}`, "/nodes"]) {
      assert.equal((await page.goto(url)).status(), 200);
      assert.equal(await page.locator("html").evaluate((html) => html.scrollWidth), width, url);
      assert.equal(await page.locator("main form[method=post]").count(), 0, url);
      backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"));
      const folder = process.env.CRONCE_SCREENSHOTS;
      if (folder) await page.screenshot({ path: path.join(folder, `${colorScheme}${url.replaceAll("/", "-")}.png`) });
    }
  }
  assert.equal(backgrounds.size, 2);
  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByLabel("token").waitFor();
});
