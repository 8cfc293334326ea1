// What the tests share. Whatever is started here for a test is stopped when that test ends.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

/** Only a failing test waits this long. */
const DEADLINE_MS = 90_000;
const HERE = fileURLToPath(new URL(".", import.meta.url));

export const NODE_MODULES = path.join(HERE, "node_modules");
export const CRONCE = setting("CRONCE_BIN");

/** A command for a job that runs until the test writes the file `go`. */
export const WAIT_FOR_GO = "until [ -e go ] || [ ! -e config.toml ]; do sleep 0.05; done";

/** Reads a variable that tests/run exports. */
export function setting(name) {
  return process.env[name] || assert.fail(`${name} is not set; use tests/run --clients`);
}

/** A name for a database or a prefix that no other test has. */
export function uniqueName() {
  return `t${randomBytes(6).toString("hex")}`;
}

const cleanups = new WeakMap();

/** Like `t.after`, but last in, first out: a node must stop before its folder is removed. */
export function defer(t, cleanup) {
  if (!cleanups.has(t)) {
    cleanups.set(t, []);
    t.after(async () => {
      const errors = [];
      // A step may itself defer another.
      for (const steps = cleanups.get(t); steps.length > 0; ) {
        try {
          await steps.pop()();
        } catch (error) {
          errors.push(error);
        }
      }
      if (errors.length > 0) throw errors[0];
    });
  }
  cleanups.get(t).push(cleanup);
}

/** Polls until `probe` gives something truthy, and returns it. `what` may be a function, called on failure. */
export async function waitFor(what, probe) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    const value = await probe();
    if (value) return value;
    assert.ok(Date.now() < deadline, `timed out waiting for ${typeof what === "function" ? what() : what}`);
    await sleep(50);
  }
}

export async function freePort() {
  const server = net.createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/**
 * Starts a server that records each request, and answers with the status that `respond` gives.
 * With `tls` (a key and a certificate) it speaks HTTPS.
 */
export async function startReceiver(t, { respond = () => 200, tls } = {}) {
  const requests = [];
  const server = tls ? https.createServer(tls) : http.createServer();
  server.on("request", async (incoming, response) => {
    const { method, url, headers } = incoming;
    const request = { method, url, headers, body: await text(incoming) };
    requests.push(request);
    response.writeHead(respond(request)).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => server.close().closeAllConnections());
  return { url: `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}`, requests };
}

/** Writes server.pem and server.key for `subject`, from a new private CA in ca.pem. */
export async function issueCertificate(site, subject) {
  const issue = (name, options) => {
    const key = `-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key`;
    return site.run("openssl", `req -x509 ${key} -out ${name}.pem -days 1 -subj /CN=${name} ${options}`.split(" "));
  };
  await issue("ca", "-addext keyUsage=keyCertSign");
  await issue("server", `-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=${subject}`);
}

/** A running program, and what it has printed so far. */
class Program {
  stdout = "";
  stderr = "";
  ended = false;

  constructor(command, args, options) {
    this.name = [path.basename(command), ...args].join(" ");
    this.child = spawn(command, args, options);
    for (const stream of ["stdout", "stderr"]) {
      this.child[stream].setEncoding("utf8").on("data", (chunk) => (this[stream] += chunk));
    }
    // A program need not read its input.
    this.child.stdin.on("error", (error) => assert.equal(error.code, "EPIPE"));
    this.child.on("error", (error) => (this.stderr += error.message));
    this.closed = new Promise((resolve) => {
      this.child.on("close", (code, signal) => {
        this.ended = true;
        resolve(code ?? signal);
      });
    });
  }

  get output() {
    return this.stdout + this.stderr;
  }

  /** Waits until its output matches, and returns the match. */
  printed(pattern) {
    const what = () => `${pattern} from ${this.name}, which printed:\n${this.output}`;
    return waitFor(what, () => this.output.match(pattern) ?? (this.ended && assert.fail(`no ${what()}`)));
  }

  /** Waits for its exit code, or the name of the signal that ended it. */
  async exit() {
    const timer = setTimeout(() => this.child.kill("SIGKILL"), DEADLINE_MS);
    return this.closed.finally(() => clearTimeout(timer));
  }

  stop() {
    this.child.kill("SIGTERM");
    return this.exit();
  }
}

/**
 * A temporary folder with a config.toml, in which programs run: either a copy of `example`, or
 * the text `config`. The config gets a `[log]` table, so it must not have one.
 */
export class Site {
  constructor(t, { example, config, env = {}, logLevel = "info" }) {
    this.t = t;
    this.dir = fs.mkdtempSync(path.join(os.tmpdir(), "cronce-client-"));
    defer(t, () => fs.rmSync(this.dir, { recursive: true, maxRetries: 5 }));
    // Nothing else is inherited: a developer's store URLs, proxies and CA files must not reach a test.
    this.env = { PATH: `${process.env.PATH}:/usr/sbin`, HOME: this.dir, ...env };
    if (example) {
      const filter = (file) => !/^(node_modules|cronce\.db)/.test(path.basename(file));
      fs.cpSync(path.join(HERE, "../../examples", example), this.dir, { recursive: true, filter });
    }
    const log = `[log]\nformat = "json"\nlevel = "${logLevel}"\n`;
    this.write("config.toml", `${config ?? this.read("config.toml")}\n${log}`);
  }

  path(file) {
    return path.join(this.dir, file);
  }

  /** A file's text, which is empty until the file exists. */
  read(file) {
    return fs.existsSync(this.path(file)) ? fs.readFileSync(this.path(file), "utf8") : "";
  }

  write(file, content) {
    fs.writeFileSync(this.path(file), content);
  }

  replace(file, from, to) {
    assert.ok(this.read(file).includes(from), `${file} has no ${from}`);
    this.write(file, this.read(file).replace(from, to));
  }

  start(command, args = [], { env } = {}) {
    const program = new Program(command, args, { cwd: this.dir, env: { ...this.env, ...env } });
    defer(this.t, () => program.stop());
    return program;
  }

  /** Runs a program to its end, whatever its exit code. */
  async attempt(command, args = [], { env, input } = {}) {
    const program = this.start(command, args, { env });
    program.child.stdin.end(input);
    const code = await program.exit();
    return { code, stdout: program.stdout, output: program.output };
  }

  /** Runs a program that must succeed, and returns its stdout. */
  async run(command, args = [], options = {}) {
    const { code, stdout, output } = await this.attempt(command, args, options);
    assert.equal(code, 0, `${command} ${args.join(" ")} ended with ${code}:\n${output}`);
    return stdout;
  }

  cronce(...args) {
    return this.run(CRONCE, args);
  }

  async json(...args) {
    return JSON.parse(await this.cronce(...args, "--json"));
  }

  /** Returns the job's id. */
  async enqueue(type, payload = {}) {
    return (await this.json("enqueue", type, "--payload", JSON.stringify(payload))).id;
  }

  /** Waits until a job is in the state, or passes the check, and returns it with its history. */
  async waitForJob(id, wanted) {
    const check = typeof wanted === "function" ? wanted : (job) => job.state === wanted;
    let job;
    await waitFor(
      () => `${wanted} of ${JSON.stringify(job)}`,
      async () => check((job = await this.json("jobs", "show", String(id)))),
    );
    return job;
  }

  /** Starts a node and waits until it is ready. With `listen` it serves HTTP on a free port, at its `url`. */
  async startNode({ listen = false, args = [], env } = {}) {
    const node = this.start(CRONCE, ["run", ...(listen ? ["--listen", "127.0.0.1:0"] : []), ...args], { env });
    const [line] = await node.printed(/^.*"node ready".*\n/m);
    if (listen) node.url = `http://${JSON.parse(line).listen}`;
    return node;
  }
}
