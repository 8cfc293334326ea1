import assert from "node:assert/strict";
import test from "node:test";
import { Site, startReceiver } from "./support.js";

/** Runs one job against a server whose certificate, for `subject`, comes from a new private CA. */
async function callServer(t, { subject, trustCa }) {
  const site = new Site(t, { config: '[jobs.call]\nurl = "${TARGET}"\nmax_attempts = 1' });
  const issue = (name, options) => {
    const key = `-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key`;
    return site.run("openssl", `req -x509 ${key} -out ${name}.pem -days 1 -subj /CN=${name} ${options}`.split(" "));
  };
  await issue("ca", "-addext keyUsage=keyCertSign");
  await issue("server", `-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=${subject}`);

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
