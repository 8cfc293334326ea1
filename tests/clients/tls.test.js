import assert from "node:assert/strict";
import { once } from "node:events";
import https from "node:https";
import { json } from "node:stream/consumers";
import test from "node:test";
import { fileURLToPath } from "node:url";
import { CRONCE, defer, freePort, issueCertificate, Site, startReceiver } from "./support.js";

const SERVERS = fileURLToPath(new URL("../servers.sh", import.meta.url));
const NEW_KEY = "-newkey rsa:2048 -nodes -keyout server.key -subj /CN=127.0.0.1";
const SELF_SIGNED = `req -x509 ${NEW_KEY} -out server.pem -days 1`;

/** Runs one job against a server whose certificate, for `subject`, comes from a new private CA. */
async function callServer(t, { subject, trustCa }) {
  const site = new Site(t, { config: '[jobs.call]\nurl = "${TARGET}"\nmax_attempts = 1' });
  await issueCertificate(site, subject);
  const tls = { key: site.read("server.key"), cert: site.read("server.pem") };
  const { url, requests } = await startReceiver(t, { tls });
  site.env.TARGET = url;
  await site.startNode({ env: trustCa ? { SSL_CERT_FILE: site.path("ca.pem") } : {} });
  const job = await site.waitForJob(await site.enqueue("call", { n: 1 }), (job) => job.finished_at);
  return { attempt: job.history[0], bodies: requests.map(({ body }) => JSON.parse(body)) };
}

test("a url job reaches an HTTPS server whose CA is in SSL_CERT_FILE", async (t) => {
  const { attempt, bodies } = await callServer(t, { subject: "IP:127.0.0.1", trustCa: true });
  assert.equal(attempt.outcome, "succeeded", attempt.error);
  assert.deepEqual(bodies, [{ n: 1 }]);
});

test("a reply of no stated length may end without TLS's closing message, and one with a length may not", async (t) => {
  const site = new Site(t, { config: '[jobs.call]\nurl = "${TARGET}"\nmax_attempts = 1' });
  await issueCertificate(site, "IP:127.0.0.1");
  const server = https.createServer({ key: site.read("server.key"), cert: site.read("server.pem") }, async (request) => {
    const header = (await json(request)).header;
    request.socket.write(`HTTP/1.0 200 OK\r\n${header}\r\n\r\ndone`, () => request.socket.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => server.close());
  Object.assign(site.env, { TARGET: `https://127.0.0.1:${server.address().port}`, SSL_CERT_FILE: site.path("ca.pem") });
  await site.startNode();
  for (const [header, outcome] of [
    ["Server: test", "succeeded"],
    ["Content-Length: 100", "failed"],
  ]) {
    const { history } = await site.waitForJob(await site.enqueue("call", { header }), (job) => job.finished_at);
    assert.deepEqual([history[0].outcome, history[0].output], [outcome, "done"], history[0].error);
  }
});

for (const [problem, options] of [
  ["an unknown CA", { subject: "IP:127.0.0.1", trustCa: false }],
  ["a certificate for another name", { subject: "DNS:other.test", trustCa: true }],
]) {
  test(`${problem} fails the attempt with the reason, and nothing is sent`, async (t) => {
    const { attempt, bodies } = await callServer(t, options);
    assert.equal(attempt.outcome, "failed");
    assert.match(attempt.error, /certificate/i);
    assert.deepEqual(bodies, []);
  });
}

for (const [kind, variable, verify, caOption] of [
  ["postgres", "CRONCE_DATABASE_URL", "?sslmode=verify-full", "sslrootcert"],
  ["mariadb", "CRONCE_DATABASE_URL", "?ssl-mode=verify_identity", "ssl-ca"],
  ["redis", "CRONCE_REDIS_URL", ""],
]) {
  test(`${kind} is used over TLS only if its certificate is trusted`, async (t) => {
    const site = new Site(t, { config: '[jobs.keyed]\ncommand = "true"\nlock_key = "one"' });
    await issueCertificate(site, "IP:127.0.0.1");
    defer(t, () => site.run(SERVERS, ["crash", kind, site.dir]));
    const url = (await site.run(SERVERS, ["start", kind, site.dir, String(await freePort())])).trim() + verify;
    site.env[variable] = url;
    const lock = ["lock", "one", "--", "true"];

    const { code, output } = await site.attempt(CRONCE, lock);
    assert.equal(code, 1, output);
    assert.match(output, /certificate/i);

    if (caOption) await site.run(CRONCE, lock, { env: { [variable]: `${url}&${caOption}=${site.path("ca.pem")}` } });

    // Naming a CA asks for a check, as it does of psql, even where the mode alone would not.
    if (caOption) {
      await site.run("openssl", SELF_SIGNED.replaceAll("server.", "other.").split(" "));
      const naming = (ca) => ({ env: { [variable]: url.replace(verify, `?sslmode=require&${caOption}=${ca}`) } });
      await site.run(CRONCE, lock, naming("ca.pem"));
      const wrong = await site.attempt(CRONCE, lock, naming("other.pem"));
      assert.equal(wrong.code, 1, wrong.output);
      assert.match(wrong.output, /no trusted CA has signed/);
    }

    site.env.SSL_CERT_FILE = site.path("ca.pem");
    const node = await site.startNode();
    await site.waitForJob(await site.enqueue("keyed"), "succeeded");
    assert.doesNotMatch(node.stderr, /"message":"cannot/);
  });
}

/** Starts PostgreSQL with the site's certificate, and returns a function that migrates with a URL's query. */
async function startPostgres(t, site) {
  defer(t, () => site.run(SERVERS, ["crash", "postgres", site.dir]));
  const url = (await site.run(SERVERS, ["start", "postgres", site.dir, String(await freePort())])).trim();
  return (query) => site.attempt(CRONCE, ["migrate"], { env: { CRONCE_DATABASE_URL: url + query } });
}

test("a self-signed certificate that is marked as a CA gives an error whose fix works", async (t) => {
  const verify = "?sslmode=verify-full&sslrootcert=server.pem";
  const refusing = new Site(t, { config: "" });
  await refusing.run("openssl", SELF_SIGNED.split(" "));
  const { output } = await (await startPostgres(t, refusing))(verify);
  const [, fix] = output.match(/make it again with `(.+?)`/) ?? assert.fail(output);

  const fixed = new Site(t, { config: "" });
  await fixed.run("openssl", `${SELF_SIGNED} ${fix.replace("DNS:HOST", "IP:127.0.0.1")}`.split(" "));
  const migrated = await (await startPostgres(t, fixed))(verify);
  assert.equal(migrated.code, 0, migrated.output);
});

test("an X.509 version 1 certificate gives an error whose fix works", async (t) => {
  const site = new Site(t, { config: "" });
  // OpenSSL 3.2 and later make version 3 unless they are told not to.
  const isNewer = (await site.attempt("openssl", ["req", "-help"])).output.includes("-x509v1");
  site.write("empty.cnf", "");
  await site.run("openssl", [...SELF_SIGNED.split(" "), "-config", "empty.cnf", ...(isNewer ? ["-x509v1"] : [])]);
  const migrate = await startPostgres(t, site);
  const { output } = await migrate("");
  const [, fix] = output.match(/X.509 version 1.* `(.+?)` in the URL/) ?? assert.fail(output);
  assert.equal((await migrate(`?${fix}`)).code, 0);
});
