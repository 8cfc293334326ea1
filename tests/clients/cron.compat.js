// Runs crontabs under Debian's cron, imports them, and compares what each job was given under cronce.
// It needs root, and Debian's cron and libfaketime packages.
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import test from "node:test";
import { CRONCE, defer, Site, waitFor } from "./support.js";

const CRON = "/usr/sbin/cron";
const LOGIN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const raw = String.raw;

// Each case is a crontab with one job. `prints` is its output under cron, which shows that the case does its work.
const CASES = [
  { name: "a user with a second group", command: "id -Gn", prints: "daemon cronce-test\n" },
  { name: "root", user: "root" },
  { name: "a home folder that does not exist", user: "www-data", command: "echo hello", prints: "hello\n" },
  { name: "an account whose shell is nologin", command: `flock -n "$out/lock" -c 'echo hello'`, prints: "hello\n" },
  { name: "a double backslash", command: raw`echo 'a\\w'`, prints: "a\\w\n" },
  { name: "backslashes and percents in a command", command: raw`: 'a\w' 'a\\\w' 'a\\\\w' '\%' '\\\%' "\%\%"` },
  { name: "a double backslash before the first percent", command: raw`: a\\%in` },
  { name: "a command that ends in a backslash", command: ": a\\" },
  { name: "a command that ends in a percent", command: "cat %", prints: "" },
  { name: "a command that ends in two percents", command: "cat %%", prints: "\n" },
  { name: "backslashes and percents in stdin", command: raw`cat %a\w\\w\%b%%c%`, prints: "a\\w\\\\w%b\n\nc\n" },
  { name: "backslashes before a percent in stdin", command: raw`cat %a\\%b\\\%c`, prints: "a\\%b\\\\%c\n" },
  { name: "stdin that ends in a backslash", command: "cat % a \\", prints: " a \\\n" },
  { name: "quoted and empty values", variables: [`A="a b"`, `B=' b'`, `C=""`, `D=a"b"`, `E="it's"`, `'F'=f`] },
  { name: "blanks and comments", variables: ["  A = a  b  ", "B\t=\tb", "C=c # kept", "D=1", "D=2=3"] },
  { name: "unexpanded values", variables: ["A=$HOME", "B=${HOME}", "C=~/bin", raw`D=\\ \% %`] },
  { name: "HOME", variables: ["HOME=/usr"], command: "pwd", prints: "/usr\n" },
  { name: "LOGNAME", variables: ["LOGNAME=other"], command: "echo $LOGNAME", prints: "daemon\n" },
  { name: "USER, SHELL and PATH", variables: ["USER=other", "SHELL=/bin/bash", "PATH=/bin:/usr/bin:$PATH"] },
  // Debian's cron only passes CRON_TZ on. The import also schedules by it, as cronie does, which is not compared.
  { name: "CRON_TZ, TZ and mail", variables: ["CRON_TZ=Asia/Tokyo", "TZ=Asia/Dubai", `MAILTO=""`, "MAILFROM=a"] },
  { name: "a user's own crontab", user: "", variables: ["A=a"], command: "cat %a%b", prints: "a\nb\n" },
];

/** Turns what a job had under cron into what it must have under cronce. These are all the differences. */
function withKnownDifferences({ argv, env, folder, ...rest }) {
  // Cron stays in its spool folder when it cannot enter the home folder, and that means nothing to cronce.
  if (folder === "/var/spool/cron") folder = "/";
  // Cronce adds USER and PWD, as a login does.
  env = { USER: env.LOGNAME, PWD: folder, ...env };
  // Its default PATH is also a login's, so that programs in /usr/local and /usr/sbin are found.
  if (env.PATH === "/usr/bin:/bin") env.PATH = LOGIN_PATH;
  // The import drops these, because cronce sends no mail.
  delete env.MAILTO;
  delete env.MAILFROM;
  return { argv, env, folder, ...rest };
}

/** Writes the private files that both programs see, and returns the arguments with which `unshare` runs one. */
function isolate(site) {
  fs.chmodSync(site.dir, 0o755);
  for (const folder of ["cron.d", "spool/crontabs", "out"]) fs.mkdirSync(site.path(folder), { recursive: true });
  fs.chmodSync(site.path("out"), 0o1777);
  const system = (file) => fs.readFileSync(file, "utf8");
  site.write("passwd", system("/etc/passwd").replace(/^(www-data(?::[^:]*){4}):[^:]*/m, "$1:/nonexistent/www"));
  site.write("group", `${system("/etc/group")}cronce-test:x:54321:daemon\n`);
  site.write("empty", "");
  // PAM gives cron's jobs the variables in /etc/environment and /etc/default/locale, which cronce does not read.
  const script = `cd ${site.dir}; chmod 644 passwd group; umask 022
    for file in crontab environment default/locale; do [ ! -e /etc/$file ] || mount -n --bind empty /etc/$file; done
    for file in cron.d passwd group; do mount -n --bind $file /etc/$file; done
    mount -n --bind spool /var/spool/cron
    for folder in /run /dev/shm; do mount -n -t tmpfs tmpfs $folder; done
    exec env -i "$@"`;
  // The PID namespace ends every job along with `unshare`.
  return ["--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", script, "sh"];
}

// Each job's shell reads this before the command. A second tick finds the folder made, and leaves the record alone.
const RECORD = `mkdir "$out" || exit
cat /proc/$$/cmdline > "$out/argv"; cat /proc/$$/environ > "$out/env"
id > "$out/id"; pwd -P > "$out/folder"; umask > "$out/umask"; cat > "$out/stdin"
exec < "$out/stdin" > "$out/output" 2>&1
trap 'echo $? > "$out/status"' EXIT
`;

/** Reads what a job recorded, and removes it to make way for the next run. */
function takeRecord(site, index) {
  const read = (file) => site.read(`out/${index}/${file}`);
  const list = (file) => read(file).split("\0").slice(0, -1);
  const variables = list("env").filter((pair) => !pair.startsWith("CRONCE_"));
  const record = {
    // The import trims the blanks that end a command, which a shell ignores.
    argv: list("argv").map((argument) => argument.trimEnd()),
    env: Object.fromEntries(variables.map((pair) => pair.split(/=(.*)/s, 2))),
    ...Object.fromEntries(["id", "folder", "umask", "status"].map((file) => [file, read(file).trim()])),
    stdin: read("stdin"),
    output: read("output"),
  };
  fs.rmSync(site.path(`out/${index}`), { recursive: true });
  return record;
}

test("an imported job gets what Debian's cron gave it", async (t) => {
  assert.equal(process.getuid(), 0, "run this test as root: cron and the private mounts need it");
  assert.ok(fs.existsSync(CRON), "install Debian's cron package");
  const site = new Site(t, { config: "" });
  const isolated = isolate(site);
  site.write("record", RECORD);
  fs.chmodSync(site.path("record"), 0o644);
  const files = CASES.map(({ variables = [], user = "daemon", command = "true" }, index) => {
    const job = `* * * * * ${user} out=${site.dir}/out/${index}; . ${site.dir}/record; ${command}`;
    const file = site.path(user ? `cron.d/${index}` : "spool/crontabs/root");
    fs.writeFileSync(file, [...variables, job, ""].join("\n"), { mode: 0o600 });
    return file;
  });

  // A minute passes in two seconds. Jobs keep the real clock, because cron does not pass on its environment.
  const fastClock = ["LD_PRELOAD=/usr/$LIB/faketime/libfaketime.so.1", "FAKETIME=+0 x30"];
  const cron = site.start("unshare", [...isolated, ...fastClock, CRON, "-f"]);
  // SIGTERM does not end an `unshare` that waits for its child.
  const stopCron = () => (cron.child.kill("SIGKILL"), cron.exit());
  defer(t, stopCron);
  const pending = () => CASES.filter((_, index) => !site.read(`out/${index}/status`)).map(({ name }) => name);
  const what = () => `cron to run: ${pending().join("; ")}\n${cron.output}`;
  await waitFor(what, () => pending().length === 0 || (cron.ended && assert.fail(`cron ended:\n${cron.output}`)));
  await stopCron();

  // This is what systemd gives a service, and a job with no user inherits it.
  const { homedir } = os.userInfo();
  const nodeEnv = [`HOME=${homedir}`, "USER=root", "LOGNAME=root", "SHELL=/bin/bash", `PATH=${LOGIN_PATH}`];
  for (const [index, { name, user, prints = "" }] of CASES.entries()) {
    await t.test(name, async (t) => {
      const underCron = takeRecord(site, index);
      assert.deepEqual([underCron.status, underCron.output], ["0", prints], "the job went wrong under cron");
      const config = await site.cronce("import", ...(user === "" ? [] : ["--system"]), files[index]);
      const node = new Site(t, { config });
      await node.enqueue(config.match(/^\[jobs\.(.+)\]$/m)[1]);
      const tick = [CRONCE, "tick", "--config", node.path("config.toml")];
      const { output } = await node.attempt("unshare", [...isolated, ...nodeEnv, ...tick]);
      assert.ok(site.read(`out/${index}/status`), `cronce did not run the job:\n${output}`);
      assert.deepEqual(takeRecord(site, index), withKnownDifferences(underCron));
    });
  }
});
