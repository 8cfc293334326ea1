// Each action happens once, and is the one that was shown: on two nodes and PostgreSQL, through the manual's nginx.
import assert from "node:assert/strict";
import test from "node:test";
import { fromManual, logIn, openPage, siteOnPostgres, startNginx } from "./dashboard-support.js";
import { defer, Site, startReceiver, WAIT_FOR_GO, waitFor } from "./support.js";

const JOBS = `
[defaults]
max_attempts = 1

[jobs.plain]
command = "cat"

[jobs.mendable]
command = "[ -e mended ] && ${WAIT_FOR_GO}"

[jobs.nightly]
schedule = "0 3 1 1 *"
command = "${WAIT_FOR_GO}"

[jobs.each-host]
schedule = "0 3 1 1 *"
per_host = true
command = "true"
`;

function siteFromManual(t, jobs) {
  const site = siteOnPostgres(t, fromManual("toml") + jobs);
  site.write("cronce.env", "CRONCE_TOKEN=full-token\n");
  return site;
}

async function cluster(t, jobs = JOBS) {
  const site = siteFromManual(t, jobs);
  const nodes = await Promise.all(["one", "two"].map((host) => site.startNode({ listen: true, args: ["--host", host] })));
  defer(t, () => site.write("go", ""));
  const url = `${await startNginx(site, nodes)}/cronce`;
  const page = await openPage(t, url);
  await logIn(page, "full-token");
  const api = async (route, body) => {
    const options = body && { method: "POST", body: JSON.stringify(body) };
    const headers = { authorization: "Bearer full-token" };
    return (await fetch(`${nodes[0].url}/cronce/v1/${route}`, { headers, ...options })).json();
  };
  return { site, nodes, url, page, api };
}

const button = (page, name) => page.getByRole("button", { name, exact: true });
const badge = (page, state) => page.locator("h1 .badge", { hasText: state });

/** Two clicks in one place. Playwright's own would wait for the button. */
async function clickTwice(page, target) {
  await target.click({ trial: true });
  const { x, y, width, height } = await target.boundingBox();
  await page.mouse.click(x + width / 2, y + height / 2, { clickCount: 2, delay: 100 });
}

test("a double click, a lost answer or an outdated page does nothing twice", async (t) => {
  const { site, page, api, url, nodes } = await cluster(t);
  const deeds = async (type) => (await api(`audit?type=${type}`)).map((entry) => entry.action);

  const tomorrow = (await api("jobs", { type: "plain", delay: "1d" })).id;
  await page.goto(`jobs/${tomorrow}`);
  await clickTwice(page, button(page, "Cancel"));
  await badge(page, "cancelled").waitFor();
  await page.getByRole("link", { name: "Retry…" }).click();
  await page.getByText("and would run now").waitFor();
  assert.deepEqual(await deeds("plain"), ["cancel"]);
  await clickTwice(page, button(page, `Retry job ${tomorrow}`));
  await badge(page, "succeeded").waitFor();
  await page.getByRole("link", { name: "Retry…" }).click();
  await page.getByText("would do its work again").waitFor();
  assert.deepEqual(await deeds("plain"), ["retry", "cancel"]);

  const [retried, outdated] = (await api("jobs", [{ type: "mendable" }, { type: "mendable" }])).map((job) => job.id);
  await Promise.all([retried, outdated].map((id) => api(`jobs/${id}?wait=60s`)));
  // With no script this page stays as it is, while the job is retried and fails anew.
  const still = await openPage(t, url, { javaScriptEnabled: false });
  await logIn(still, "full-token", `jobs/${outdated}`);
  await api(`jobs/${outdated}/retry`, {});
  await api(`jobs/${outdated}?wait=60s`);
  await button(still, "Retry").click();
  await still.getByText("has changed since it was shown").waitFor();
  assert.equal((await api(`jobs/${outdated}`)).attempts, 2);

  site.write("mended", "");
  await page.goto(`jobs/${retried}`);
  await clickTwice(page, button(page, "Retry"));
  await badge(page, "running").waitFor();
  assert.deepEqual(await deeds("mendable"), ["retry", "retry"]);

  await page.goto("schedules");
  const row = (name) => page.getByRole("row", { name });
  await button(row("nightly"), "Pause").click({ trial: true });
  // The page's clock stands still, so that the second click is in time however slowly the answer comes.
  await page.evaluate((now) => (Date.now = () => now), Date.now());
  await button(row("nightly"), "Pause").click();
  await button(row("nightly"), "Resume").click({ force: true });
  await page.reload();
  await button(row("nightly"), "Resume").click();
  await button(row("nightly"), "Pause").waitFor();
  // Both nodes get the form at once, and the browser gets no answer.
  await page.route("**/run", async (route) => {
    const options = { method: "POST", body: route.request().postData(), headers: { authorization: "Bearer full-token" } };
    const answers = await Promise.all([...nodes, ...nodes].map((node) => fetch(`${node.url}/cronce/once/types/nightly/run`, options)));
    assert.equal(new Set(answers.map((answer) => new URL(answer.url).pathname)).size, 1);
    await route.abort();
  }, { times: 1 });
  await button(row("nightly"), "Run now").click();
  await page.getByRole("alert").getByText("may or may not have been done").waitFor();
  // Neither another form's answer nor a node's error makes it a new action.
  await button(row("each-host"), "Pause").click();
  await button(row("each-host"), "Resume").click();
  await page.route("**/run", (route) => route.fulfill({ status: 503, body: `<p id="cause">Away.</p><p id="refusal">` }), { times: 1 });
  await button(row("nightly"), "Run now").click();
  await page.getByRole("alert").getByText("Away.").waitFor();
  await button(row("nightly"), "Run now").click();
  await badge(page, "running").waitFor();
  assert.deepEqual([await deeds("nightly"), (await api("jobs?type=nightly")).length], [["trigger", "resume", "pause"], 1]);

  await page.goto("schedules");
  await clickTwice(page, button(row("each-host"), "Run now"));
  await page.getByRole("heading", { name: "Jobs" }).waitFor();
  assert.deepEqual((await api("jobs?type=each-host")).map((job) => job.host).sort(), ["one", "two"]);
});

test("a bulk action is done once, to the jobs that were shown and have not moved on", async (t) => {
  let status = 500;
  const receiver = await startReceiver(t, { respond: () => status });
  const { page, api } = await cluster(t, `[jobs.call]\nurl = "${receiver.url}"\nmax_attempts = 1`);
  const enqueue = async (count, more) => (await api("jobs", Array(count).fill({ type: "call", ...more }))).map((job) => job.id);
  const settled = () => waitFor("the jobs", () => api("types/call").then(({ due, running }) => due + running === 0));
  const attempts = async (id) => (await api(`jobs/${id}`)).attempts;

  // This one is older than those that are shown, and fails only after they are.
  await api("types/call/pause", {});
  const [older] = await enqueue(1);
  await api(`jobs/${older}/cancel`, {});
  await api("types/call/resume", {});
  const [failsAnew, succeeds] = await enqueue(60);
  await settled();
  await page.goto("jobs?type=call&since=1h");
  await page.getByRole("link", { name: "Retry all" }).click();
  await button(page, "Retry 60 jobs").waitFor();

  await enqueue(12);
  for (const id of [older, failsAnew]) await api(`jobs/${id}/retry`, {});
  await settled();
  status = 200;
  await api(`jobs/${succeeds}/retry`, {});
  await settled();
  const before = receiver.requests.length;
  await clickTwice(page, button(page, "Retry 60 jobs"));
  await page.getByText("58 jobs retried").waitFor();
  await page.getByText("2 jobs had moved on").waitFor();
  await page.reload();
  await page.getByText("58 jobs retried").waitFor();
  await settled();
  assert.equal(receiver.requests.length - before, 58);
  assert.deepEqual(await Promise.all([older, failsAnew, succeeds].map(attempts)), [1, 2, 2]);

  await api("types/call/pause", {});
  await enqueue(3);
  await page.goto("jobs/all/cancel?type=call");
  await api(`jobs/${older}/retry`, {});
  await button(page, "Cancel 3 jobs").click();
  await page.getByText("3 jobs cancelled").waitFor();
  assert.equal((await api(`jobs/${older}`)).state, "pending");

  await api(`jobs/${await enqueue(1, { delay: "1d" })}/cancel`, {});
  await page.goto("jobs/all/retry?state=cancelled");
  await page.getByText("1 job would run now, before the time that was set").waitFor();
});

test("a login leads to the page that was asked for, and a logout ends it on every node", async (t) => {
  const { page, api, url, nodes } = await cluster(t);
  const { id } = await api("jobs", { type: "plain" });
  const [cookie] = await page.context().cookies();
  assert.equal(cookie.path, "/cronce");
  const statuses = () => Promise.all(nodes.map(async (node) => {
    return (await fetch(`${node.url}/cronce/v1/status`, { headers: { cookie: `${cookie.name}=${cookie.value}` } })).status;
  }));
  assert.deepEqual(await statuses(), [200, 200]);
  await button(page, "Log out").click();
  await page.getByLabel("token").waitFor();
  assert.deepEqual(await statuses(), [401, 401]);

  await logIn(page, "wrong", `jobs/${id}?from=0`);
  await page.getByText("not a token of this node").waitFor();
  await page.getByLabel("token").fill("full-token");
  await button(page, "Log in").click();
  await page.waitForURL(`${url}/jobs/${id}?from=0`);
  for (const route of ["", "jobs", `jobs/${id}`, "types/plain", "types", "schedules", "timeline", "nodes", "audit", "nowhere"]) {
    await page.goto(`./${route}`);
    const links = await page.$$eval("[href], [src], [action]", (all) => all.map((it) => it.getAttribute("href") ?? it.getAttribute("src") ?? it.getAttribute("action")));
    assert.deepEqual(links.filter((link) => !/^(\/cronce\/|#)/.test(link)), [], route);
  }
});

test("a host name of its own works as the manual says, and a proxy's mistakes are named", async (t) => {
  const site = new Site(t, { config: fromManual("toml").replace(/base_path.*/, "") + JOBS });
  site.write("cronce.env", "CRONCE_TOKEN=full-token\n");
  const node = await site.startNode({ listen: true });
  const atRoot = fromManual("nginx").replace("/cronce/", "/");
  const page = await openPage(t, await startNginx(site, [node], atRoot));
  await logIn(page, "full-token", "schedules");
  await button(page.getByRole("row", { name: "nightly" }), "Pause").click();
  await button(page, "Resume").waitFor();

  const withoutHost = await openPage(t, await startNginx(site, [node], atRoot.replace(/proxy_set_header Host.*/, "")));
  await logIn(withoutHost, "full-token");
  await withoutHost.getByText("proxy_set_header Host $http_host").waitFor();

  const underPath = siteFromManual(t, JOBS);
  const stripping = fromManual("nginx").replace("7070;", "7070/;");
  await page.goto(`${await startNginx(underPath, [await underPath.startNode({ listen: true })], stripping)}/cronce/`);
  await page.getByText("serves everything under /cronce/").waitFor();
});
