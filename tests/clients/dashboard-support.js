// What the dashboard's tests share: one Chromium for each file, a cluster, and nginx.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { defer, freePort, setting, Site, uniqueName, waitFor } from "./support.js";

/** Unlike localhost, a browser takes it for an insecure site, and so tells less of where a request comes from. */
const HOST_NAME = "cronce.test";
const MANUAL = fs.readFileSync(new URL("../../docs/dashboard.md", import.meta.url), "utf8");

export const TOKENS = `token = "full-token"\nread_token = "read-token"`;
export const MARKUP = `<img src=x onerror="document.title='owned'"><script>document.title='owned'</script>`;

/** The first block of code in that language in the dashboard's manual. */
export const fromManual = (language) => MANUAL.split("```" + language + "\n")[1].split("```")[0];

let browser;
after(async () => (await browser)?.close());

function launch() {
  const programs = process.env.PATH.split(":").flatMap((dir) => ["chromium", "chromium-browser"].map((name) => path.join(dir, name)));
  const quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
  return chromium.launch({
    executablePath: programs.find(fs.existsSync),
    args: [...quiet, "--no-proxy-server", `--host-resolver-rules=MAP ${HOST_NAME} 127.0.0.1`],
  });
}

/** A page that fails the test if a script throws, or the page's policy blocks anything. */
export async function openPage(t, url, options = {}) {
  const context = await (await (browser ??= launch())).newContext({ baseURL: `${url}/`, ...options });
  context.setDefaultTimeout(60_000);
  defer(t, () => context.close());
  const [page, errors] = [await context.newPage(), []];
  page.on("pageerror", (error) => errors.push(error));
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && errors.push(message.text()));
  defer(t, () => assert.deepEqual(errors, []));
  return page;
}

export async function logIn(page, token, route = "") {
  await page.goto(`./${route}`);
  await page.getByLabel("token").fill(token);
  await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name: "Log in" }).click()]);
}

export function siteOnPostgres(t, config) {
  const database = `[database]\nurl = "${setting("CRONCE_TEST_POSTGRES")}"\ntable_prefix = "${uniqueName()}_"`;
  return new Site(t, { config: `${config}\n${database}` });
}

/** Starts nginx with `location` in front of the nodes, which take turns. Returns its URL. */
export async function startNginx(site, nodes, location = fromManual("nginx")) {
  const [port, name] = [await freePort(), uniqueName()];
  const servers = nodes.map((node) => `server ${new URL(node.url).host};`).join(" ");
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${name};`);
  site.write(
    `${name}.conf`,
    `daemon off; master_process off; pid ${name}.pid; error_log stderr; events {}
    http {
      access_log off; ${folders.join(" ")}
      upstream nodes { ${servers} }
      server { listen 127.0.0.1:${port}; ${location.replace("127.0.0.1:7070", "nodes")} }
    }`,
  );
  const nginx = site.start("nginx", ["-e", "stderr", "-p", site.dir, "-c", `${name}.conf`]);
  await waitFor(() => `nginx: ${nginx.output}`, () => fetch(`http://127.0.0.1:${port}/`).catch(() => null));
  return `http://${HOST_NAME}:${port}`;
}

/** Resolves once the page has asked for itself twice, and so has shown at least one refresh. */
export async function refreshed(page) {
  for (let asked = 0; asked < 2; asked++) await page.waitForRequest((request) => request.resourceType() === "fetch");
}
