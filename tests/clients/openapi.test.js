import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";
import { NODE_MODULES, Site, WAIT_FOR_GO, defer } from "./support.js";

const TOKEN = "the-right-token";
const CONFIG = `
[http]
token = "${TOKEN}"

[jobs.ok]
command = ["true"]

[jobs.bad]
command = ["false"]
max_attempts = 1
`;

/** Starts a node, and saves the description that it serves as openapi.json. */
async function serve(t, moreConfig = "") {
  const site = new Site(t, { config: CONFIG + moreConfig, env: { CRONCE_TOKEN: TOKEN } });
  const { url } = await site.startNode({ listen: true });
  site.env.CRONCE_URL = url;
  const response = await fetch(`${url}/openapi.json`, { headers: { Authorization: `Bearer ${TOKEN}` } });
  assert.equal(response.status, 200);
  site.write("openapi.json", await response.text());
  return site;
}

/** Puts a client program beside the generated code that it imports. */
function copyClient(site, file) {
  fs.copyFileSync(new URL(`openapi/${file}`, import.meta.url), site.path(file));
}

test("a generated Python client uses every job route, and parses every enum", async (t) => {
  const site = await serve(
    t,
    `
[jobs.hold]
command = "${WAIT_FOR_GO}"
lock_key = "the-lock"
on_locked = "discard"

[jobs.leap]
command = ["true"]
schedule = "0 3 29 2 *"
`,
  );
  // A second node with another schedule gives the status a disagreement.
  site.write("other.toml", site.read("config.toml").replace("0 3 29 2 *", "0 4 29 2 *"));
  await site.startNode({ env: { CRONCE_CONFIG: "other.toml" } });
  defer(t, () => site.write("go", ""));

  // The generator warns of each endpoint or schema that it skips.
  const options = ["--path=openapi.json", "--meta=none", "--output-path=cronce_client", "--fail-on-warning"];
  await site.run("openapi-python-client", ["generate", ...options]);
  copyClient(site, "client.py");
  await site.run("python", ["client.py"]);
});

test("a generated TypeScript client compiles strictly, and uses every job route", async (t) => {
  const site = await serve(t);
  const tool = (name, ...args) => site.run(path.join(NODE_MODULES, ".bin", name), args);
  fs.symlinkSync(NODE_MODULES, site.path("node_modules"));

  await tool("openapi-typescript", "openapi.json", "--output", "cronce.d.ts");
  copyClient(site, "client.mts");
  await tool("tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node", "client.mts");
  await site.run("node", ["client.mjs"]);
});

test("schemathesis finds no answer that departs from the description", async (t) => {
  const site = await serve(t, '[jobs.timed]\ncommand = ["true"]\nschedule = "@yearly"\nruntime_schedules = true');
  const failed = await site.enqueue("bad");
  await site.waitForJob(failed, "failed");
  const { id: pending } = await site.json("enqueue", "ok", "--delay", "1h");
  const { flow } = await site.json("enqueue", "ok", "--after", String(failed));
  await site.json("schedules", "set", "timed", "kept", "@yearly");
  site.write(
    "schemathesis.toml",
    `
seed = 1
headers = { Authorization = "Bearer ${TOKEN}" }
generation = { max-examples = 25, database = "none" }
dictionaries.types.values = ["ok", "bad"]

[parameters]
"path.type" = "ok"
"query.wait" = "10ms"
"query.type" = { dictionary = "types", probability = 0.8 }
"body.type" = { dictionary = "types", probability = 0.8 }
"body.[*].type" = { dictionary = "types", probability = 0.8 }

[[operations]]
include-operation-id = ["show", "retry"]
parameters = { "path.id" = ${failed} }

[[operations]]
include-operation-id = "show_flow"
parameters = { "path.id" = ${flow} }

[[operations]]
include-operation-id = "cancel"
parameters = { "path.id" = ${pending} }

[[operations]]
include-operation-id = ["trigger", "backfill"]
parameters = { "path.type" = "timed", "body.from" = "2024-01-01", "body.to" = "2025-06-01" }

[[operations]]
include-operation-id = ["pause_schedule", "resume_schedule"]
parameters = { "path.type" = "timed", "path.key" = "kept" }

[[operations]]
include-operation-id = ["set_schedule", "show_schedule", "delete_schedule"]
parameters = { "path.type" = "timed", "path.key" = "acme", "body.schedule" = "@yearly" }

# These two take null and [] for no body, as some clients send those, and refuse a duration of zero.
[[operations]]
include-operation-id = ["pause", "pause_all"]
checks = { negative_data_rejection.enabled = false, positive_data_acceptance.enabled = false }

# This check is off because a schema cannot say which types the config defines, which
# text is a time, a zone or a duration, that one of several filters is required, or that an array takes no Idempotency-Key header.
[[operations]]
include-operation-id = ["enqueue", "list", "retry_all", "cancel_all", "list_schedules", "set_schedule", "backfill"]
checks.positive_data_acceptance.enabled = false
`,
  );
  await site.run("schemathesis", ["run", "openapi.json", "--url", site.env.CRONCE_URL, "--report-har-path=run.har"]);

  // A run that met only refusals would pass too, without having checked any schema but the error's.
  const answers = JSON.parse(site.read("run.har")).log.entries.map(
    ({ request, response }) => `${request.method} ${new URL(request.url).pathname} ${response.status}`,
  );
  const wanted = [
    "POST /v1/jobs 201",
    "POST /v1/jobs 200",
    "GET /v1/jobs 200",
    `GET /v1/jobs/${failed} 200`,
    `POST /v1/jobs/${failed}/retry 200`,
    `POST /v1/jobs/${pending}/cancel 200`,
    `GET /v1/flows/${flow} 200`,
    "POST /v1/types/ok/pause 200",
    "POST /v1/types/ok/resume 200",
    "POST /v1/jobs/cancel 200",
    "POST /v1/types/timed/trigger 201",
    "POST /v1/types/timed/backfill 200",
    "PUT /v1/schedules/timed/acme 201",
    "POST /v1/schedules/timed/kept/pause 200",
    "POST /v1/schedules/timed/kept/resume 200",
    "GET /v1/schedules 200",
    "GET /v1/status 200",
  ];
  const missed = wanted.filter((answer) => !answers.includes(answer));
  assert.deepEqual(missed, []);
});
