// The package in clients/laravel, in a real application. `tests/run --compat` runs this on the newest Laravel too.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { Application, queueTable } from "./laravel/application.js";
import { CRONCE, defer, waitFor } from "./support.js";

const php = String.raw;
const PROBE = "App\\Jobs\\Probe";
const TOKEN = "a-token-that-is-long-enough-0123456789";
const IS_NEWEST = Boolean(process.env.CRONCE_TEST_LARAVEL);
const HAS_MYSQL = execFileSync("php", ["-m"], { encoding: "utf8" }).includes("pdo_mysql");

const outcomes = (job) => job.history.map((attempt) => attempt.outcome);
const field = (name, entries) => entries.map((entry) => entry[name]);

async function running(t, options) {
  const app = await Application.deploy(t, options);
  app.node = await app.startNode();
  return app;
}

/** An application that enqueues over HTTP, to a node that has a database of its own. */
async function overHttp(t) {
  const app = await Application.deploy(t, { tables: `[http]\ntoken = "${TOKEN}"\n` });
  app.env.CRONCE_DATABASE_URL = "sqlite://cronce.db";
  app.node = await app.startNode({ listen: true });
  app.write("current/.env", `CRONCE_API_URL=${app.node.url}\nCRONCE_API_TOKEN=${TOKEN}\n`);
  return app;
}

const SIZES = php`
  return [Queue::size(), Queue::pendingSize(), Queue::delayedSize(), Queue::reservedSize(),
    Queue::creationTimeOfOldestPendingJob()];`;

/** Leaves one job in each state, and two due. The node must have one process. */
async function checkSizes(app) {
  assert.deepEqual(await app.php(SIZES), [0, 0, 0, 0, null]);
  await app.waitForJob(await app.dispatch("new Probe('ended')"), "succeeded");
  await app.dispatch("new Probe('running', ['waitForGo'])");
  await app.noted("running", "started");
  const before = Math.floor(Date.now() / 1000);
  await app.php("Probe::dispatch('due'); Probe::dispatch('due'); Probe::dispatch('later')->delay(3600);");

  const [all, pending, delayed, reserved, oldest] = await app.php(SIZES);
  assert.deepEqual([all, pending, delayed, reserved], [4, 2, 1, 1]);
  assert.ok(oldest >= before && oldest <= Date.now() / 1000, `${oldest} is not just after ${before}`);
}

describe("Laravel", { concurrency: 3 }, () => {
  test("jobs run on one warm process, with their labels and output", async (t) => {
    const app = await running(t);
    await app.artisan("config:cache");
    const queued = await app.php(php`
      Event::listen(Illuminate\Queue\Events\JobQueued::class, function ($event) use (&$ids) { $ids[] = $event->id; });
      Probe::dispatch('first');
      Probe::dispatch('zoë 🎉');
      dispatch(function () {
          App\Journal::note('closure', 'started');
      });
      return $ids;`);

    const jobs = await app.settled(3);
    assert.deepEqual(field("id", jobs), queued);
    assert.deepEqual(field("state", jobs), ["succeeded", "succeeded", "succeeded"]);
    assert.equal(jobs[0].label, PROBE);
    assert.match(jobs[2].label, /^Closure/);
    assert.deepEqual(field("name", app.journal(null, "started")), ["first", "zoë 🎉", "closure"]);
    assert.equal(new Set(field("pid", app.journal())).size, 1);
    const { output } = (await app.waitForJob(queued[1], "succeeded")).history[0];
    assert.match(output, /zoë 🎉 says hello\n.*(Processed|DONE)/);
    assert.doesNotMatch(output, /first/);
  });

  test("no form of delay lets a job start early", async (t) => {
    const app = await running(t);
    const before = await app.php(php`
      $before = microtime(true);
      Probe::dispatch('seconds')->delay(2);
      Probe::dispatch('time')->delay(now()->addSeconds(2));
      Probe::dispatch('interval')->delay(new DateInterval('PT2S'));
      Queue::bulk([(new Probe('bulk'))->delay(2)]);
      return $before;`);

    await app.settled(4);
    const waits = field("time", app.journal(null, "started")).map((time) => time - before);
    assert.deepEqual(waits.map((wait) => wait >= 2), [true, true, true, true], `they waited ${waits}`);
  });

  test("tries and backoff are Laravel's, and queue:retry goes back to the job's queue", async (t) => {
    const app = await running(t, { tables: queueTable("mail") });
    const id = await app.dispatch("(new Probe('a', ['throwUntilGo'], tries: 3, backoff: [0, 2]))->onQueue('mail')");

    const job = await app.waitForJob(id, "failed");
    assert.deepEqual(field("error", job.history), Array(3).fill("RuntimeException: a broke"));
    const starts = app.journal("a", "started");
    assert.deepEqual(field("try", starts), [1, 2, 3]);
    assert.ok(starts[2].time - starts[1].time >= 2);
    assert.deepEqual(field("error", app.journal("a", "failed")), ["a broke"]);
    const [failure, ...others] = await app.failedJobs();
    assert.deepEqual([failure.connection, failure.queue, others], ["cronce", "mail", []]);

    app.write("go", "");
    await app.artisan("queue:retry", failure.uuid);
    const [, again] = await app.settled(2);
    assert.deepEqual([again.state, again.type, again.label], ["succeeded", "mail", PROBE]);
    assert.deepEqual(await app.failedJobs(), []);
  });

  test("release() snoozes, fail() ends the job, and a crash costs a try", async (t) => {
    const app = await running(t);
    const released = await app.dispatch("new Probe('released', ['releaseForASecond', 'succeed'], tries: 2)");
    const gaveUp = await app.dispatch("new Probe('quitter', ['giveUp'], tries: 5)");
    const garbage = await app.dispatch("new Probe('garbage', ['throwGarbage', 'succeed'], tries: 2)");
    const crashed = await app.dispatch("new Probe('crashed', ['crash'], tries: 1)");

    assert.deepEqual(outcomes(await app.waitForJob(released, "succeeded")), ["snoozed", "succeeded"]);
    const [first, second] = app.journal("released", "started");
    assert.ok(second.try === 2 && second.time - first.time >= 1);
    assert.deepEqual(field("error", (await app.waitForJob(gaveUp, "failed")).history), ["RuntimeException: quitter gave up"]);
    assert.match((await app.waitForJob(garbage, "succeeded")).history[0].error, /^RuntimeException: bad \? bytes/);
    assert.match((await app.waitForJob(crashed, "failed")).history[1].error, /MaxAttemptsExceededException/);
    assert.equal(app.journal("crashed", "started").length, 1);
    assert.equal((await app.failedJobs()).length, 2);
  });

  test("cronce's max_attempts does not overrule Laravel's tries", async (t) => {
    const app = await running(t, { edit: (config) => config.replace("max_attempts = 1000", "max_attempts = 2") });
    const id = await app.dispatch("new Probe('a', ['throw'], tries: 4)");

    assert.deepEqual(outcomes(await app.waitForJob(id, "failed")), ["failed", "snoozed", "snoozed", "failed"]);
    assert.equal(app.journal("a", "failed").length, 1);
  });

  test("$timeout kills the worker and its child before the retry, and fails the last try", async (t) => {
    const app = await running(t, { processes: 2 });
    const retried = await app.dispatch("new Probe('retried', ['holdFileLock', 'tryFileLock'], tries: 2, timeout: 2)");
    const last = await app.dispatch("new Probe('last', ['waitForGo'], timeout: 2)");

    const { history } = await app.waitForJob(retried, "succeeded");
    assert.equal(history[0].error, `${PROBE} timed out after 2 s`);
    assert.deepEqual(field("event", app.journal("retried")), ["started", "locked", "started", "alone", "ended"]);
    assert.deepEqual(outcomes(await app.waitForJob(last, "failed")), ["failed"]);
    assert.equal(app.journal("last", "failed").length, 1);
    assert.equal((await app.failedJobs()).length, 1);
  });

  test("a chain runs in order and stops at a failure, and a batch finishes", async (t) => {
    const app = await running(t, { processes: 2 });
    const batch = await app.php(php`
      Bus::chain([new Probe('link 1'), new Probe('link 2'), new Probe('link 3', ['throw']), new Probe('link 4')])
          ->catch(function () {
              App\Journal::note('chain', 'caught');
          })
          ->dispatch();
      return Bus::batch(array_map(fn ($n) => new Probe("part $n", uniqueKey: 'same'), range(1, 5)))
          ->then(function () {
              App\Journal::note('batch', 'finished');
          })
          ->dispatch()->id;`);

    await app.settled(8);
    const links = field("name", app.journal(null, "started")).filter((name) => name.startsWith("link"));
    assert.deepEqual(links, ["link 1", "link 2", "link 3"]);
    assert.deepEqual([app.journal("chain", "caught").length, app.journal("batch", "finished").length], [1, 1]);
    assert.equal(await app.php(`return Bus::findBatch('${batch}')->processedJobs();`), 5);
  });

  test("ShouldBeUnique and WithoutOverlapping work as on any driver", async (t) => {
    const app = await running(t, { processes: 2 });
    const guarded = (probe) =>
      php`(${probe})->through([(new Illuminate\Queue\Middleware\WithoutOverlapping('k'))->releaseAfter(1)])`;
    await app.dispatch(guarded("new Probe('holder', ['waitForGo'])"));
    await app.noted("holder", "started");
    const bounced = await app.dispatch(guarded("new Probe('bounced', tries: 0)"));
    await app.waitForJob(bounced, (job) => outcomes(job).includes("snoozed"));
    await app.php("UniqueProbe::dispatch('unique', ['waitForGo']); UniqueProbe::dispatch('duplicate');");
    assert.deepEqual(app.journal("bounced"), []);

    app.write("go", "");
    await app.settled(3);
    await app.php("UniqueProbe::dispatch('afterwards');");
    await app.settled(4);
    assert.deepEqual(field("name", app.journal(null, "ended")).sort(), ["afterwards", "bounced", "holder", "unique"]);
  });

  test("waiting for a lock key costs no try, and a unique key drops duplicates of its class", async (t) => {
    const app = await running(t, { processes: 2 });
    await app.dispatch("new Probe('holder', ['waitForGo'], lockKey: 'account:7', uniqueKey: 'u')");
    await app.noted("holder", "started");
    const waiter = await app.dispatch("new Probe('waiter', tries: 1, lockKey: 'account:7')");
    await app.php(php`Event::listen('paid', App\Listener::class); event('paid', [7]);`);
    const duplicate = await app.dispatch("new Probe('duplicate', uniqueKey: 'u')");
    await app.php("Bus::chain([new Probe('head', uniqueKey: 'u'), new Probe('tail')])->dispatch();");

    await app.noted("tail", "ended");
    assert.equal((await app.waitForJob(duplicate, "skipped")).reason, "duplicate");
    await app.waitForJob(waiter, (job) => job.reason === "locked");
    assert.deepEqual(field("name", app.journal(null, "started")), ["holder", "head", "tail"]);

    app.write("go", "");
    const jobs = await app.settled(6);
    assert.deepEqual(jobs[0].payload.cronce, { lock_key: "account:7", unique_key: `${PROBE}:u` });
    assert.deepEqual([jobs[1].state, jobs[1].attempts], ["succeeded", 1]);
    assert.deepEqual([jobs[2].state, jobs[2].label], ["succeeded", "App\\Listener"]);
  });

  test("mailables and notifications give their keys too", async (t) => {
    const app = await Application.deploy(t, { database: "sqlite" });
    const keys = await app.php(php`
      class Receipt extends Illuminate\Mail\Mailable {
          public function cronceUniqueKey() { return 7; }
      }
      class Shipped extends Illuminate\Notifications\Notification implements Illuminate\Contracts\Queue\ShouldQueue {
          use Illuminate\Bus\Queueable;
          public function via() { return ['mail', 'sms']; }
          public function cronceLockKey($notifiable, $channel) { return $notifiable->routes[$channel]; }
      }
      (new Receipt())->queue(app('queue'));
      Illuminate\Support\Facades\Notification::route('mail', 'a@example.com')->route('sms', '555')->notify(new Shipped());
      return DB::table('cronce_jobs')->orderBy('id')->pluck('payload')->map(fn ($json) => json_decode($json)->cronce);`);

    assert.deepEqual(keys, [{ unique_key: "Receipt:7" }, { lock_key: "a@example.com" }, { lock_key: "555" }]);
  });

  test("one worker serves several queues, in the order of their priority", async (t) => {
    const app = await Application.deploy(t, { tables: queueTable("high", "priority = 10") });
    await app.php("Probe::dispatch('a'); Probe::dispatch('b'); Probe::dispatch('c')->onQueue('high');");
    assert.deepEqual(await app.php("return [Queue::size(), Queue::size('high')];"), [2, 1]);

    await app.cronce("tick");
    const starts = app.journal(null, "started").map(({ name, queue }) => `${name} on ${queue}`);
    assert.deepEqual(starts, ["c on high", "a on default", "b on default"]);
  });

  test("in maintenance mode jobs wait and spend no try, and a problem says why", async (t) => {
    const edit = (config) => config.replace("processes", 'start_timeout = "5s"\nprocesses');
    const app = await running(t, { edit, flags: "--sleep=600" });
    await app.waitForJob(await app.dispatch("new Probe('before')"), "succeeded");

    // The worker is already waiting for a job, so it can notice only when one arrives.
    await app.artisan("down");
    const id = await app.dispatch("new Probe('during', tries: 1)");
    await waitFor("a problem about maintenance", async () => {
      const { stdout } = await app.attempt(CRONCE, ["status", "--json"]);
      return JSON.parse(stdout).problems.some((problem) => problem.detail.includes("is in maintenance mode"));
    });
    assert.deepEqual(app.journal("during"), []);

    await app.artisan("up");
    assert.deepEqual(outcomes(await app.waitForJob(id, "succeeded")), ["succeeded"]);
  });

  test("a worker exits at the end of its input, whatever --sleep says, even in maintenance mode", async (t) => {
    const app = await Application.deploy(t, { database: "sqlite" });
    const env = { CRONCE_JOBS: "/dev/null", CRONCE_REPLY: app.path("replies") };
    const work = () => app.run("php", ["current/artisan", "queue:work", "cronce", "--sleep=600"], { env });

    await work();
    await app.artisan("down");
    await work();
    assert.equal(app.read("replies"), '{"ready":true}\n');
  });

  test("a deploy by symlink, queue:restart and SIGTERM each give the next job a new process", async (t) => {
    const app = await running(t, { flags: "--sleep=600" });
    const run = async (name) => {
      const job = await app.waitForJob(await app.dispatch(`new Probe('${name}')`), "succeeded");
      assert.deepEqual(outcomes(job), ["succeeded"]);
      return app.journal(name, "started")[0];
    };

    const first = await run("first");
    app.release("two");
    const deployed = await run("deployed");
    await app.artisan("queue:restart");
    const restarted = await run("restarted");
    process.kill(restarted.pid, "SIGTERM");
    const starts = [first, deployed, restarted, await run("terminated")];

    assert.deepEqual(field("release", starts), ["one", "two", "two", "two"]);
    assert.equal(new Set(field("pid", starts)).size, 4);
  });

  for (const [flags, processes] of [["--max-jobs=2", 2], ["--once", 4]]) {
    test(`${flags} loses no outcome`, async (t) => {
      const app = await running(t, { flags });
      await app.php("Queue::bulk([new Probe('a'), new Probe('b', ['throw']), new Probe('c'), new Probe('d')]);");

      const jobs = await app.settled(4);
      assert.deepEqual(field("state", jobs), ["succeeded", "failed", "succeeded", "succeeded"]);
      assert.deepEqual(field("attempts", jobs), [1, 1, 1, 1]);
      assert.equal(new Set(field("pid", app.journal())).size, processes);
    });
  }

  test("queue:pause holds up its own queue and no other", { skip: !IS_NEWEST && "Laravel 8 has none" }, async (t) => {
    const app = await running(t, { tables: queueTable("mail") });
    await app.artisan("queue:pause", "cronce:default");
    const paused = await app.dispatch("new Probe('paused')");
    await app.waitForJob(await app.dispatch("(new Probe('other'))->onQueue('mail')"), "succeeded");
    assert.deepEqual(app.journal("paused"), []);

    await app.artisan("queue:resume", "cronce:default");
    assert.deepEqual(outcomes(await app.waitForJob(paused, "succeeded")), ["succeeded"]);
  });

  test("a job that is retried in cronce gets all its tries again, and can fail again", async (t) => {
    const app = await running(t);
    const id = await app.dispatch("new Probe('a', ['throwUntilGo'], tries: 2, maxExceptions: 3)");
    const retry = async (state, attempts) => {
      await app.cronce("jobs", "retry", String(id));
      await app.waitForJob(id, (job) => job.state === state && job.attempts === attempts);
    };
    await app.waitForJob(id, "failed");
    const [first] = await app.failedJobs();

    await retry("failed", 4);
    const [second, ...others] = await app.failedJobs();
    assert.deepEqual([second.uuid, second.id > first.id, others], [first.uuid, true, []]);

    app.write("go", "");
    await retry("succeeded", 5);
    assert.deepEqual(field("try", app.journal("a", "started")), [1, 2, 1, 2, 1]);
    assert.deepEqual(await app.failedJobs(), []);
  });

  test("a job that is retried in cronce gets a new retryUntil, for its later tries too", async (t) => {
    const app = await running(t);
    const id = await app.php(php`
      Illuminate\Support\Carbon::setTestNow(now()->subDay());
      return Bus::dispatch(new Probe('a', ['throw', 'succeed'], retryUntil: now()->addHour()->getTimestamp()));`);
    assert.match((await app.waitForJob(id, "failed")).history[0].error, /MaxAttemptsExceededException/);

    await app.cronce("jobs", "retry", String(id));
    await app.waitForJob(id, "succeeded");
    assert.deepEqual(field("try", app.journal("a", "started")), [1, 2]);
  });

  test("a cancel stops a running job, and the next job gets a new process", async (t) => {
    const app = await running(t, { edit: (config) => config.replace("processes", 'kill_grace = "200ms"\nprocesses') });
    const id = await app.dispatch("new Probe('cancelled', ['waitForGo'])");
    const { pid } = await app.noted("cancelled", "started");
    const pending = await app.dispatch("new Probe('pending')");

    await app.cronce("jobs", "cancel", String(pending));
    await app.cronce("jobs", "cancel", String(id));
    await app.waitForJob(id, "cancelled");
    assert.throws(() => process.kill(pid, 0), { code: "ESRCH" });
    await app.waitForJob(await app.dispatch("new Probe('next')"), "succeeded");
    assert.deepEqual(field("name", app.journal()), ["cancelled", "next", "next"]);
  });

  test("when a node is killed in mid-job, the retry on another never overlaps", async (t) => {
    const app = await running(t, { tables: 'lease = "10s"\n' });
    const id = await app.dispatch("new Probe('a', ['holdFileLock', 'tryFileLock'], tries: 2)");
    await app.noted("a", "locked");
    await app.startNode();
    // This shows that the lock is one that a second process would find held.
    assert.equal((await app.attempt("flock", ["--nonblock", "lock", "true"])).code, 1);

    app.node.child.kill("SIGKILL");
    const job = await app.waitForJob(id, "succeeded");
    assert.deepEqual(outcomes(job), ["lost", "succeeded"]);
    assert.notEqual(job.history[0].node, job.history[1].node);
    assert.deepEqual(field("event", app.journal("a")), ["started", "locked", "started", "alone", "ended"]);
    assert.ok(app.journal("a", "alone")[0].fence > app.journal("a", "locked")[0].fence);
  });

  test("a job reports its progress and result, and the same job runs without cronce", async (t) => {
    const app = await running(t);
    const id = await app.dispatch("new Probe('a', ['report'])");
    await app.waitForJob(id, (job) => job.progress === 0.5 && job.message === "half way");
    app.write("go", "");
    assert.deepEqual((await app.waitForJob(id, "succeeded")).result, { rows: 120 });

    const tooMuch = await app.waitForJob(await app.dispatch("new Probe('b', ['reportTooMuch'])"), "failed");
    assert.match(tooMuch.history[0].error, /result may have 64 KiB/);

    await app.php("Probe::dispatch('elsewhere', ['report'])->onConnection('database');");
    await app.artisan("queue:work", "database", "--stop-when-empty", "--sleep=0");
    assert.equal(app.journal("elsewhere", "ended").length, 1);
  });

  test("a payload that is not Laravel's fails for good, and the worker goes on", async (t) => {
    const app = await running(t);
    for (const payload of [{ order: 1 }, "text", null, { job: "NoData" }]) {
      const { history } = await app.waitForJob(await app.enqueue("default", payload), "failed");
      assert.equal(history.length, 1);
      assert.match(history[0].error, /not a Laravel job/);
    }
    await app.waitForJob(await app.dispatch("new Probe('a')"), "succeeded");
  });

  test("mistakes are refused with a message that names the fix", async (t) => {
    const app = await Application.deploy(t, { database: "sqlite" });
    for (const flags of [[], ["--once"]]) {
      const byHand = await app.attempt("php", ["current/artisan", "queue:work", "cronce", ...flags]);
      assert.equal(byHand.code, 1);
      assert.match(byHand.output, /Only cronce can run this worker/);
    }

    const refusals = [
      ["Bus::dispatch((new Probe('a'))->onQueue('{mail}'));", /`\{mail\}` cannot be a cronce job type/],
      ["Bus::dispatch(new Probe(str_repeat('x', 1 << 20)));", /payload of App.Jobs.Probe has \d+ bytes.*1 MiB/],
      ["Queue::pushRaw('not JSON');", /must be JSON/],
      ["Bus::dispatch(new Probe('a', lockKey: str_repeat('k', 1025)));", /lock_key of .* 1,024 bytes/],
      ["Bus::dispatch(new UniqueProbe('a', uniqueKey: 'k'));", /both ShouldBeUnique and cronceUniqueKey/],
      ["Queue::size();", /Remove `token`/, { CRONCE_API_TOKEN: TOKEN }],
      ["Queue::size();", /Remove `table`/, { CRONCE_API_URL: "http://127.0.0.1", CRONCE_DB_TABLE: "t" }],
    ];
    for (const [code, message, env] of refusals) assert.match(await app.refusal(code, env), message);
    assert.deepEqual(await app.json("jobs", "list"), []);
  });

  test("the application's own entry replaces the package's, and may have no key that does nothing", async (t) => {
    const app = await Application.deploy(t, { database: "sqlite" });
    const entry = "'cronce' => ['driver' => 'cronce', 'queue' => 'main', 'after_commit' => true]";
    app.replace("current/config/queue.php", "'sync' =>", `${entry}, 'sync' =>`);
    const sizes = await app.php(php`
      $inside = DB::transaction(function () {
          Nothing::dispatch();
          return Queue::size('main');
      });
      return [$inside, Queue::size('main')];`);
    assert.deepEqual(sizes, [0, 1]);

    app.replace("current/config/queue.php", "'after_commit' => true", "'retry_after' => 90");
    assert.match(await app.refusal("Queue::size();"), /Remove `retry_after`/);
  });

  for (const database of ["postgres", "mariadb", "sqlite"]) {
    const skip = database === "mariadb" && IS_NEWEST && !HAS_MYSQL && "this PHP has no pdo_mysql";

    test(`on ${database}, a job is part of its transaction, and sizes are true`, { skip }, async (t) => {
      const app = await Application.deploy(t, { database, env: { DATABASE_PREFIX: "app_" } });
      const missing = await app.refusal("Bus::dispatch(new Nothing());", { CRONCE_DB_TABLE: "other_jobs" });
      assert.match(missing, /table `other_jobs`.*table_prefix.*cronce migrate/);

      const sizes = await app.php(php`
        DB::beginTransaction();
        Probe::dispatch('rolled back');
        Probe::dispatch('never committed')->afterCommit();
        Queue::bulk(array_map(fn () => new Nothing(), range(1, 500)));
        $sizes = [Queue::size()];
        DB::rollBack();
        DB::transaction(function () use (&$sizes) {
            Probe::dispatch('after')->afterCommit();
            Queue::bulk([(new Probe('after, in bulk'))->afterCommit(), new Probe('inside 🎉')]);
            $sizes[] = Queue::size();
        });
        return [...$sizes, Queue::size()];`);
      assert.deepEqual(sizes, [501, 1, 3]);

      await app.startNode();
      await app.settled(3);
      assert.deepEqual(field("name", app.journal(null, "ended")), ["inside 🎉", "after", "after, in bulk"]);
      await checkSizes(app);
    });
  }

  test("sizes come from the primary, and the oldest wait shows while no node runs", async (t) => {
    const app = await Application.deploy(t, { database: "sqlite" });
    app.write("replica.db", "");
    const split = `['driver' => 'sqlite', 'read' => ['database' => '${app.path("replica.db")}'],
      'write' => ['database' => '${app.path("app.db")}']]`;
    app.replace("current/config/database.php", "'app' =>", `'split' => ${split}, 'app' =>`);
    app.env.CRONCE_DB_CONNECTION = "split";

    await app.php(php`Illuminate\Support\Carbon::setTestNow('2020-01-01 00:00:00'); Nothing::dispatch();`);
    assert.deepEqual(await app.php(SIZES), [1, 1, 0, 0, Date.UTC(2020, 0) / 1000]);
  });

  test("over HTTP, jobs have labels, keys and true sizes, and wait for a commit", async (t) => {
    const app = await overHttp(t);
    await checkSizes(app);

    const [first, duplicate] = await app.php(php`
      DB::beginTransaction();
      Probe::dispatch('never committed')->afterCommit();
      DB::rollBack();
      return [Bus::dispatch(new Probe('a', uniqueKey: 'u')), Bus::dispatch(new Probe('b', uniqueKey: 'u'))];`);
    assert.equal(duplicate, first);
    app.write("go", "");
    assert.equal((await app.waitForJob(first, "succeeded")).label, PROBE);
    assert.equal((await app.json("jobs", "list")).length, 6);

    assert.match(await app.refusal("Queue::push(new Nothing(), '', 'other');"), /status 400.*other/);
    assert.match(await app.refusal("Queue::size('other');"), /status 404/);
    assert.match(await app.refusal("Queue::size();", { CRONCE_API_TOKEN: "wrong" }), /status 401/);
  });

  test("over HTTP, bulk() goes past the limits of one request", async (t) => {
    const app = await overHttp(t);
    await app.cronce("pause", "default");
    const counts = await app.php(php`
      Event::listen(Illuminate\Queue\Events\JobQueued::class, function ($event) use (&$ids) { $ids[$event->id] = true; });
      Queue::bulk(array_map(fn () => new Nothing(), range(1, 10_001)));
      Queue::bulk(array_map(fn () => new Probe(str_repeat('x', 1_000_000)), range(1, 17)));
      return [count($ids), Queue::size()];`);
    assert.deepEqual(counts, [10_018, 10_018]);
  });

  test("over HTTP, a request whose answer is lost is repeated, and makes one job", async (t) => {
    const app = await overHttp(t);
    const faults = [(response) => response.destroy(), (response) => response.writeHead(503).end()];
    const proxy = http.createServer(async (request, response) => {
      const headers = { authorization: request.headers.authorization, "content-type": "application/json" };
      const answer = await fetch(app.node.url + request.url, { method: "POST", headers, body: await text(request) });
      const body = await answer.text();
      if (faults.length > 0) faults.shift()(response);
      else response.writeHead(answer.status).end(body);
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    defer(t, () => proxy.close().closeAllConnections());

    const push = "return Bus::dispatch(new Probe('a'));";
    const id = await app.php(push, { CRONCE_API_URL: `http://127.0.0.1:${proxy.address().port}` });
    assert.deepEqual([field("id", await app.settled(1)), faults], [[id], []]);

    proxy.on("connection", (socket) => socket.destroy());
    assert.match(await app.refusal(push, { CRONCE_API_URL: `http://127.0.0.1:${proxy.address().port}` }), /did not answer/);
  });
});
