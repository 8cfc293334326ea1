import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { CRONCE, defer, Site } from "./support.js";

const MAX_PAYLOAD_BYTES = 1024 * 1024;

const WORKERS = [
  { title: "the PHP worker", type: "letters_php", command: ["php", "worker.php"] },
  { title: "the Node worker", type: "letters_node", command: ["node", "worker.js"] },
  { title: "the Python worker", type: "letters_python", command: ["python3", "worker.py"] },
  { title: "the Node worker under npm run", type: "letters_node", command: ["node", "worker.js"], npm: true },
];

const tomlArray = (words) => `[${words.map((word) => JSON.stringify(word)).join(", ")}]`;

/** Copies the example. */
function openExample(t, { command, npm }) {
  // This keeps npm from asking for a newer version of itself.
  const site = new Site(t, { example: "workers", env: { npm_config_update_notifier: "false" } });
  if (npm) site.replace("config.toml", tomlArray(command), tomlArray(["npm", "run", "worker"]));
  return site;
}

/** The ids of the processes whose working folder is the site's, less the node. */
function processesIn(site, node) {
  const folder = fs.realpathSync(site.dir);
  const runsThere = (pid) => {
    try {
      return fs.readlinkSync(`/proc/${pid}/cwd`) === folder;
    } catch {
      // The process has ended, or is another user's.
      return false;
    }
  };
  return fs.readdirSync("/proc").map(Number).filter((pid) => pid && pid !== node.child.pid && runsThere(pid));
}

/** The ids of those processes that run the script. */
function workersIn(site, node, script) {
  const runsScript = (pid) => {
    try {
      return fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0")[1] === script;
    } catch {
      return false;
    }
  };
  return processesIn(site, node).filter(runsScript);
}

/** Takes the payload's text on stdin, since an argument cannot be as large. Returns the job's id. */
async function enqueueText(site, type, input) {
  return JSON.parse(await site.run(CRONCE, ["enqueue", type, "--payload", "-", "--json"], { input })).id;
}

const letters = (...names) => ({ template: "Dear {name}", names });

for (const worker of WORKERS) {
  const { title, type, command } = worker;
  const [, script] = command;

  test(`${title} runs job after job in one process, each with its own output and result`, async (t) => {
    const site = openExample(t, worker);
    const node = await site.startNode();
    await site.waitForJob(await site.enqueue(type, letters("Ann")), "succeeded");
    const processes = workersIn(site, node, script);
    assert.equal(processes.length, 1);

    // Enqueued together, these follow one another with no pause in which late output could settle.
    const batches = [["Zoë", "李雷"], ["🦀"], ["Bob"], [], ["Cy", "Di", "Ed"]];
    const input = batches.map((names) => `${JSON.stringify(letters(...names))}\n`).join("");
    await site.run(CRONCE, ["enqueue", type, "--lines", "-"], { input });
    const ids = (await site.json("jobs", "list")).map((job) => job.id).sort((a, b) => a - b);
    assert.equal(ids.length, 1 + batches.length);
    for (const id of ids.slice(1)) {
      const { payload, result, history } = await site.waitForJob(id, "succeeded");
      assert.deepEqual(result, { folder: `letters/${id}`, letters: payload.names.length });
      assert.equal(history[0].output ?? "", payload.names.map((name) => `wrote to ${name}\n`).join(""));
      payload.names.forEach((name, index) => assert.equal(site.read(`letters/${id}/${index + 1}.txt`), `Dear ${name}`));
    }
    assert.deepEqual(workersIn(site, node, script), processes);
  });

  test(`${title} flushes more output than a pipe holds before it says done`, async (t) => {
    const site = openExample(t, worker);
    const loud = await enqueueText(site, type, JSON.stringify(letters("a".repeat(900_000), "Zed")));
    const next = await site.enqueue(type, letters("Li"));
    await site.startNode();
    assert.equal((await site.waitForJob(loud, "succeeded")).history[0].output.slice(-16), "aa\nwrote to Zed\n");
    assert.equal((await site.waitForJob(next, "succeeded")).history[0].output, "wrote to Li\n");
  });

  test(`${title} turns an exception into the job's error, and carries on`, async (t) => {
    const site = openExample(t, worker);
    const node = await site.startNode();
    const failed = await site.waitForJob(await site.enqueue(type, { template: "Dear all", names: ["Li"] }), "failed");
    assert.match(failed.history[0].error, /(Error|Exception): the template has no \{name\}$/);
    assert.ok(failed.history[0].output.includes(script), `no stack trace in ${failed.history[0].output}`);
    const processes = workersIn(site, node, script);

    await site.waitForJob(await site.enqueue(type, null), "failed");
    const { history } = await site.waitForJob(await site.enqueue(type, letters("Li")), "succeeded");
    assert.deepEqual([history[0].error, history[0].output], [null, "wrote to Li\n"]);
    assert.deepEqual(workersIn(site, node, script), processes);
  });

  test(`${title} shows its progress, and a stopping node lets it finish and leaves no process`, async (t) => {
    const site = openExample(t, worker);
    const id = await site.enqueue(type, letters("Ann", "Bob"));
    // The second letter goes into a pipe, so the job stays halfway until the test reads it.
    const pipe = `letters/${id}/2.txt`;
    fs.mkdirSync(site.path(`letters/${id}`), { recursive: true });
    await site.run("mkfifo", [pipe]);
    const node = await site.startNode();
    // After a failed check, this lets the job end, which the node waits for.
    defer(t, () => fs.closeSync(fs.openSync(site.path(pipe), fs.constants.O_RDONLY | fs.constants.O_NONBLOCK)));
    const halfway = await site.waitForJob(id, (job) => job.progress === 0.5);
    assert.deepEqual([halfway.state, halfway.message], ["running", "letter 1 of 2"]);

    node.child.kill("SIGTERM");
    await node.printed(/draining/);
    assert.equal(await site.run("cat", [pipe]), "Dear Bob");
    assert.equal(await node.exit(), 0, node.output);
    assert.deepEqual(processesIn(site, node), []);
    assert.equal((await site.waitForJob(id, "succeeded")).attempts, 1);
  });

  test(`${title} takes the largest payload, and one written over several lines`, async (t) => {
    const site = openExample(t, worker);
    await site.startNode();
    // Characters of every length fall across the pipe's reads. Some line readers would also split at U+2028.
    const text = "{name} é€🦀\u2028\n".repeat(45_000);
    const room = MAX_PAYLOAD_BYTES - Buffer.byteLength(JSON.stringify({ template: text, names: ["Zoë"] }));
    const template = text + ".".repeat(room);
    const large = await enqueueText(site, type, JSON.stringify({ template, names: ["Zoë"] }));
    const indented = await enqueueText(site, type, JSON.stringify(letters("Li"), null, 2));

    await site.waitForJob(large, "succeeded");
    // A failed `equal` would print both megabytes.
    assert.ok(site.read(`letters/${large}/1.txt`) === template.replaceAll("{name}", "Zoë"), "the letter differs");
    await site.waitForJob(indented, "succeeded");
    assert.equal(site.read(`letters/${indented}/1.txt`), "Dear Li");
  });

  test(`${title} exits by itself at the end of its input`, async (t) => {
    const site = openExample(t, worker);
    // A node would signal a worker that lingered, so here a shell stands in for it.
    await site.run("mkfifo", ["jobs"]);
    site.start("sh", ["-c", 'echo "$0" > jobs', JSON.stringify({ id: 7, payload: letters() })]);
    const [program, ...args] = worker.npm ? ["npm", "run", "worker"] : command;
    await site.run(program, args, { env: { CRONCE_JOBS: "jobs", CRONCE_REPLY: "replies" } });
    assert.deepEqual(site.read("replies").match(/.+/g).map((line) => JSON.parse(line)), [
      { ready: true },
      { result: { folder: "letters/7", letters: 0 } },
      { done: true, ready: true },
    ]);
  });
}

/** The first block of code in that language under a heading of docs/workers.md. */
function snippet(heading, language) {
  const page = fs.readFileSync(new URL("../../docs/workers.md", import.meta.url), "utf8");
  const block = page.match(new RegExp(`^## ${heading}\n.*?^\`\`\`${language}\n(.*?)^\`\`\`$`, "ms"));
  return block?.[1] ?? assert.fail(`docs/workers.md has no ${language} under ${heading}`);
}

test("the command in docs/workers.md replies with its result", async (t) => {
  const site = new Site(t, { config: snippet("Replies", "toml") });
  await site.startNode();
  const job = await site.waitForJob(await site.enqueue("export"), "succeeded");
  assert.deepEqual(job.result, { rows: 120 });
});

test("the worker in docs/workers.md runs its jobs", async (t) => {
  const site = new Site(t, { config: snippet("Workers", "toml") });
  site.write("worker.py", snippet("Workers", "python"));
  const addresses = ["ann", "zoë", "bob", "cy", "di", "ed"].map((name) => `${name}@example.com`);
  const ids = [];
  for (const to of addresses) ids.push(await site.enqueue("send_mail", { to }));
  const node = await site.startNode();
  for (const [index, id] of ids.entries()) {
    const { history } = await site.waitForJob(id, "succeeded");
    assert.deepEqual(history.map(({ output }) => output), [`mailing ${addresses[index]}\n`]);
  }
  assert.equal(await node.stop(), 0, node.output);
  assert.deepEqual(processesIn(site, node), []);
});
