import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import { text } from "node:stream/consumers";
import test from "node:test";
import PostalMime from "postal-mime";
import { SMTPServer } from "smtp-server";
import { CRONCE, defer, issueCertificate, Site, waitFor } from "./support.js";

/** It would add a recipient, end the headers and end the message, if any part of it were not kept as text. */
const HOSTILE = "订单 7\r\nBcc: eve@example.com\r\n\r\n.\r\nRCPT TO:<eve@example.com>\n=?utf-8?q?=0ABcc:_eve?=";

const JOBS = `
[jobs.ops]
mail = ["Ops <ops@example.com>", "root"]
max_attempts = 1

[jobs.import]
command = "cat hostile; exit 3"
max_attempts = 1
on_failure = ["ops"]
`;

async function startSmtp(t, options) {
  const received = [];
  const server = new SMTPServer({
    disableReverseLookup: true,
    closeTimeout: 1,
    onAuth: ({ username, password }, _, done) =>
      password === "p@ss/word" ? done(null, { user: username }) : done(new Error("wrong password")),
    onData: async (stream, { envelope, secure, user }, done) => {
      const to = envelope.rcptTo.map(({ address }) => address);
      received.push({ raw: await text(stream), from: envelope.mailFrom.address, to, secure, user });
      done();
    },
    ...options,
  });
  // A client that refuses the certificate just hangs up.
  server.on("error", () => {});
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => new Promise((resolve) => server.close(resolve)));
  return { port: server.server.address().port, received };
}

async function failOneJob(site) {
  site.write("hostile", HOSTILE);
  await site.cronce("enqueue", "import", "--label", HOSTILE);
  await site.cronce("tick");
}

async function assertHarmless(raw) {
  const mail = await PostalMime.parse(raw);
  const names = mail.headers.map(({ key }) => key).sort();
  const expected = "auto-submitted content-transfer-encoding content-type date from message-id mime-version subject to";
  assert.equal(names.join(" "), expected);
  assert.match(mail.subject, /^\[cronce\] import \(job 1, 订单 7\\r\\nBcc: .* failed: exit code 3/s);
  assert.ok(mail.text.replaceAll("\r\n", "\n").includes(HOSTILE.replaceAll("\r\n", "\n")), mail.text);
}

test("a hook's mail goes through an SMTP server, and a job's label and output stay text", async (t) => {
  const smtp = await startSmtp(t, { authOptional: true, disabledCommands: ["STARTTLS"] });
  const site = new Site(t, { config: `mail = { url = "smtp://127.0.0.1:${smtp.port}", from = "cron@example.com" }${JOBS}` });
  await failOneJob(site);
  const [{ raw, from, to }, ...others] = smtp.received;
  assert.deepEqual([from, to[0], to.length, others], ["cron@example.com", "ops@example.com", 2, []]);
  assert.match(to[1], /^root@/);
  await assertHarmless(raw);
});

test("a recipient whom the server refuses does not keep the mail from the others", async (t) => {
  const onRcptTo = ({ address }, _, done) => done(address.startsWith("root@") ? new Error("no such user") : null);
  const smtp = await startSmtp(t, { authOptional: true, disabledCommands: ["STARTTLS"], onRcptTo });
  const site = new Site(t, { config: `mail.url = "smtp://127.0.0.1:${smtp.port}"${JOBS}` });
  assert.match(await site.cronce("exec", "ops"), /^root@.*no such user/);
  assert.deepEqual(
    smtp.received.map(({ to }) => to),
    [["ops@example.com"]],
  );
});

test("a login goes over TLS, to a server whose certificate is trusted", async (t) => {
  const site = new Site(t, { config: `mail.url = "\${URL}"${JOBS}` });
  await issueCertificate(site, "IP:127.0.0.1");
  const keys = { key: site.read("server.key"), cert: site.read("server.pem") };
  const [wrapped, upgraded] = [await startSmtp(t, { ...keys, secure: true }), await startSmtp(t, keys)];
  const plain = await startSmtp(t, { allowInsecureAuth: true, disabledCommands: ["STARTTLS"] });
  const trusting = { SSL_CERT_FILE: site.path("ca.pem") };
  const send = (URL, env) => site.attempt(CRONCE, ["exec", "ops"], { env: { URL, ...env } });
  const login = "me:p%40ss%2Fword@127.0.0.1";

  for (const [url, env, server] of [
    [`smtps://${login}:${wrapped.port}`, trusting, wrapped],
    [`smtp://${login}:${upgraded.port}?tls=required`, trusting, upgraded],
    [`smtp://${login}:${upgraded.port}`, {}, upgraded],
  ]) {
    const { code, output } = await send(url, env);
    assert.equal(code, 0, output);
    const { secure, user } = server.received.pop();
    assert.deepEqual({ secure, user }, { secure: true, user: "me" });
  }
  for (const [url, env, cause] of [
    [`smtps://${login}:${wrapped.port}`, {}, /no trusted CA has signed/],
    [`smtp://${login}:${plain.port}?tls=required`, trusting, /STARTTLS/],
    [`smtps://me:hunter2@127.0.0.1:${wrapped.port}`, trusting, /wrong password/],
  ]) {
    const { code, output } = await send(url, env);
    assert.equal(code, 1);
    assert.match(output, cause);
    assert.doesNotMatch(output, /hunter2|ss.word/);
  }
  assert.deepEqual([...wrapped.received, ...plain.received], []);
});

function withSendmail(site, script) {
  fs.writeFileSync(site.path("sendmail"), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  site.env.PATH = `${site.dir}:${site.env.PATH}`;
}

test("with no server, mail goes to sendmail, whose failure is the job's", async (t) => {
  const site = new Site(t, { config: JOBS });
  withSendmail(site, 'echo "$@" > "$HOME/args"; cat > "$HOME/message"');
  await failOneJob(site);
  assert.equal(site.read("args"), "-i -- ops@example.com root\n");
  await assertHarmless(site.read("message"));

  withSendmail(site, "echo no route; exit 75");
  const { code, output } = await site.attempt(CRONCE, ["exec", "ops"]);
  assert.equal(code, 1);
  assert.match(output, /no route.*sendmail: exit code 75/s);
});

test("an imported crontab mails output as cron did, but a run of failures only once", async (t) => {
  const site = new Site(t, { config: "" });
  withSendmail(site, 'cat > "$HOME/part.$$"; mv "$HOME/part.$$" "$HOME/mail.$$"');
  site.write("crontab", "MAILTO=ops@example.com\n0 0 1 1 * sh job\n");
  site.write("config.toml", (await site.cronce("import", "crontab")) + '[log]\nformat = "json"\n');
  site.replace("config.toml", 'after = "10s"', 'after = "1s"');
  await site.startNode();
  const run = (script) => (site.write("job", script), site.attempt(CRONCE, ["trigger", "job", "--wait"]));
  const seen = new Set();
  const nextMail = async () => {
    const name = await waitFor("a mail", () => fs.readdirSync(site.dir).find((it) => /^mail\./.test(it) && !seen.has(it)));
    seen.add(name);
    return PostalMime.parse(site.read(name));
  };

  await run("true");
  await run("echo 3 files saved");
  assert.match((await nextMail()).text, /3 files saved/);
  for (let time = 0; time < 3; time++) await run("echo disk is full; exit 1");
  assert.match((await nextMail()).subject, /failed.*exit code 1.*disk is full/);
  await run("true");
  assert.match((await nextMail()).subject, /resolved/);
  assert.equal((await site.json("jobs", "list", "--type", "mail")).length, 3);
});
