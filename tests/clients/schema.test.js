import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";
import { fileURLToPath } from "node:url";
import Ajv from "ajv";
import { parse } from "smol-toml";
import { Site } from "./support.js";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const JOB = '[jobs.a]\ncommand = "true"\n';
const WORKER = '[workers.w]\ncommand = "true"\n';
const TOKEN = '[http.tokens.app]\ntoken = "${APP_TOKEN}"\n';

/** Forms that the examples and the docs seldom use. */
const RARE_FORMS = [
  "",
  'include = "jobs/*.toml"\nenv_file = ".env"',
  '[database]\nurl = "${DATABASE_URL}"\ntable_prefix = ""',
  '[node]\nqueues = "mail"\ndrain_timeout = 0',
  "[http]\ntoken = 12345678",
  `${TOKEN}can = "read"\ntypes = "a"`,
  `${TOKEN}can = ["enqueue", "read", "operate", "schedule"]`,
  '[mail]\nurl = "${SMTP_URL}"\n[alerts]\nnotify = "a"\nafter = 30\n[jobs.a]\nmail = "ops@example.com"',
  '[defaults]\nretention = { failed = "1d" }\nmax_memory = "1.5 GB"\ninherit_env = false\non_output = "a"',
  '[jobs."report:daily"]\ncommand = ["sleep", 1.5, true]\nargs = 7\nenv = { PORT = 80, DEBUG = true }',
  '[jobs.a]\nurl = "${URL}"\nmethod = "put"\nheaders = { X-Version = 2 }\nbody = [1]\nproxy = ""',
  `${JOB}timeout = 0.5\nbackoff = "2 days"\nlease = 2\ndelay = "0"\nrate_limit = "5 / s"`,
  `${JOB}success_on = 0\nno_retry_on = 2\nhosts = "web-1"\non_failure = []`,
  `${JOB}schedule = "@daily"\npayload = 2026-01-31`,
  `${WORKER}max_jobs = 0\nenv_file = ".env"\ninherit_env = true`,
];

/** Each config, with the place of its first error and the rule that it breaks. */
const MISTAKES = [
  ['[job.a]\ncommand = "true"', "", "additionalProperties"],
  ['[log]\ntimezone = "UTC"', "/log", "additionalProperties"],
  ['[log]\nlevel = "verbose"', "/log/level", "enum"],
  ['[database]\ntable_prefix = "Cronce-"', "/database/table_prefix", "pattern"],
  ["[node]\nconcurrency = 0", "/node/concurrency", "minimum"],
  ["[node]\nqueues = []", "/node/queues", "minItems"],
  ["[http]\nlisten = 7070", "/http/listen", "type"],
  [TOKEN, "/http/tokens/app", "required"],
  [`${TOKEN}can = ["write"]`, "/http/tokens/app/can", "enum"],
  ['[alerts]\nafter = "5m"', "/alerts", "required"],
  ['[defaults]\nschedule = "@daily"', "/defaults", "not"],
  ['[defaults]\nmail = ["ops@example.com"]', "/defaults", "not"],
  ["[defaults]\nretries = 5", "/defaults", "additionalProperties"],
  ['[[jobs]]\ncommand = "true"', "/jobs", "type"],
  ['[jobs."daily report"]\ncommand = "true"', "/jobs", "pattern"],
  ['[jobs.report.daily]\ncommand = "true"', "/jobs/report", "additionalProperties"],
  ["[jobs.a]\ncommand = true", "/jobs/a/command", "type"],
  [`${JOB}cron = "@daily"`, "/jobs/a", "additionalProperties"],
  [`${JOB}enabled = "false"`, "/jobs/a/enabled", "type"],
  [`${JOB}env = ["A=1"]`, "/jobs/a/env", "type"],
  [`${JOB}overlap = "forbid"`, "/jobs/a/overlap", "enum"],
  [`${JOB}timeout = "never"`, "/jobs/a/timeout", "pattern"],
  [`${JOB}timeout = 0`, "/jobs/a/timeout", "minimum"],
  [`${JOB}lease = 1`, "/jobs/a/lease", "minimum"],
  [`${JOB}success_on = [0, 600]`, "/jobs/a/success_on/1", "maximum"],
  [`${JOB}max_memory = 512`, "/jobs/a/max_memory", "type"],
  [`${JOB}retention = { audit = "1d" }`, "/jobs/a/retention", "additionalProperties"],
  ["[workers.w]\nprocesses = 2", "/workers/w", "required"],
  [`${WORKER}timeout = "1m"`, "/workers/w", "additionalProperties"],
];

async function printedSchema(t) {
  const site = new Site(t, { config: "" });
  // An editor needs the schema before there is a config.
  fs.rmSync(site.path("config.toml"));
  return JSON.parse(await site.cronce("schema"));
}

/** Throws unless the schema is valid. Returns a function that gives the errors in a TOML text. */
function compile(schema) {
  // A list of types is plain draft-07, and gives editors a clearer error than `anyOf` does.
  const validate = new Ajv({ strict: true, allowUnionTypes: true }).compile(schema);
  return (text) => (validate(parse(text)) ? [] : validate.errors);
}

/** `configs` holds pairs of a name and a TOML text. */
async function assertAccepted(t, configs) {
  const errorsIn = compile(await printedSchema(t));
  const problems = configs.flatMap(([name, text]) => {
    try {
      return errorsIn(text).map((e) => `${name}: ${e.instancePath} ${e.message} ${JSON.stringify(e.params)}`);
    } catch (error) {
      return `${name}: ${error.message}`;
    }
  });
  assert.deepEqual(problems, []);
}

/** The project's own files below `folder`, if it exists, as paths from the repository's root. */
function filesIn(folder, extension) {
  if (!fs.existsSync(path.join(ROOT, folder))) return [];
  return fs.readdirSync(path.join(ROOT, folder), { withFileTypes: true }).flatMap((entry) => {
    const file = path.join(folder, entry.name);
    if (!entry.isDirectory()) return file.endsWith(extension) ? [file] : [];
    return ["node_modules", "vendor"].includes(entry.name) ? [] : filesIn(file, extension);
  });
}

function read(file) {
  return fs.readFileSync(path.join(ROOT, file), "utf8");
}

/** Each TOML block of a Markdown page, named by its file and line. */
function blocksIn(page) {
  const text = read(page);
  const lineAt = (index) => text.slice(0, index).split("\n").length;
  return [...text.matchAll(/```toml\n(.*?)```/gs)].map((block) => [`${page}:${lineAt(block.index)}`, block[1]]);
}

test("the schema is valid draft-07 in strict mode", async (t) => {
  const schema = await printedSchema(t);
  assert.equal(schema.$schema, "http://json-schema.org/draft-07/schema#");
  compile(schema);
});

test("the schema accepts every config that ships", async (t) => {
  const files = ["config.toml", ...filesIn("examples", ".toml"), ...filesIn("packaging", ".toml")];
  assert.ok(files.length >= 8, `found only ${files}`);
  const configs = files.map((file) => [file, read(file)]);
  await assertAccepted(t, configs);
});

test("the schema accepts every TOML block in the docs", async (t) => {
  const readmes = fs.readdirSync(ROOT).filter((file) => /^README.*\.md$/.test(file));
  const blocks = [...readmes, ...filesIn("docs", ".md"), ...filesIn("clients", ".md")].flatMap(blocksIn);
  assert.ok(blocks.length >= 25, `found only ${blocks.map(([name]) => name)}`);
  await assertAccepted(t, blocks);
});

test("the schema accepts the rarer forms of values", async (t) => {
  const configs = RARE_FORMS.map((text) => [text, text]);
  await assertAccepted(t, configs);
});

test("the schema refuses typical mistakes, each for its own reason", async (t) => {
  const errorsIn = compile(await printedSchema(t));
  for (const [text, place, rule] of MISTAKES) {
    const [error] = errorsIn(text);
    assert.deepEqual([text, error?.instancePath, error?.keyword], [text, place, rule]);
  }
});
