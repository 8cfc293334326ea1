//! Has release 1 fill a store with jobs in every state and stage.

use super::select_number;
use crate::support::*;

/// Each job that runs to its end appends its id to `ends`. The `gated` queue lets a node run those types
/// alone, so that killing it cuts no other job short.
pub const CONFIG: &str = "
    [jobs]
    plain.command = 'echo done; echo $CRONCE_JOB_ID >> ends'
    broken = { command = 'echo oops; exit 3', max_attempts = 1 }
    unique = { command = 'echo $CRONCE_JOB_ID >> ends', unique_key = 'order:{order}' }
    keyed = { command = 'echo $CRONCE_JOB_ID >> ends', lock_key = '{key}', queue = 'gated' }
    second = { command = 'echo $CRONCE_TICK >> ticks', schedule = '* * * * * *', catch_up = 'all' }
    resting = { command = 'echo $CRONCE_TICK >> resting-ticks', schedule = '* * * * * *' }

    [jobs.flaky]
    backoff = '2s'
    command = '''
      echo >> flaky-starts
      until [ -e fail ]; do sleep 0.05; done
      [ $CRONCE_ATTEMPT -gt 1 ] && echo $CRONCE_JOB_ID >> ends'''

    [jobs.holder]
    queue = 'gated'
    lock_key = '{key}'
    max_running = 1
    lease = '1h'
    command = '''
      echo $$ >> holder-pids
      until [ -e go ]; do sleep 0.05; done
      echo $CRONCE_JOB_ID >> ends'''";

pub const IDEMPOTENCY_KEY: &str = "checkout-1";
/// The lock key of the job that is left running.
pub const HELD_KEY: &str = "held";

/// The ids of the jobs that release 1 left.
pub struct StoredJobs {
    /// It has `IDEMPOTENCY_KEY`.
    pub succeeded: String,
    pub awaiting_retry: String,
    /// Its node is dead, and its lease has an hour to go.
    pub running: String,
    /// An application inserted it, and no node has admitted it.
    pub inserted: String,
    /// Its type is paused, and it has the unique key of order 1.
    pub paused: String,
    pub due_tomorrow: String,
    /// The other pending jobs, none of which has started.
    pub waiting: Vec<String>,
}

/// No node is live when this returns, and what each job's JSON says no longer changes with time.
pub fn store_jobs(old: &World) -> StoredJobs {
    old.json(&["migrate"]);
    for job_type in ["unique", "resting"] {
        old.json(&["pause", job_type]);
    }
    let node = old.start(&["--queues", "default"]);
    let succeeded = store_ended_jobs(old);
    old.wait_for_lines("ticks", 2);
    wait_until("a paused tick has a skip record", || !old.jobs("resting").is_empty());
    let awaiting_retry = fail_a_job_while_draining(old, node);

    let node = old.start(&["--queues", "gated"]);
    let running = old.enqueue("holder", json!({"key": HELD_KEY}));
    let holder_pid = old.wait_for_lines("holder-pids", 1).remove(0);
    let behind_lock = old.enqueue("keyed", json!({"key": HELD_KEY}));
    let behind_limit = old.enqueue("holder", json!({"key": "other"}));
    wait_until("a job is parked behind the lock", || old.job(&behind_lock)["reason"] == "locked");
    wait_until("a job is parked behind the limit", || old.job(&behind_limit)["reason"] == "limited");
    kill_with_helpers(old, node, &holder_pid);

    let delayed = enqueue_delayed(old, "1s");
    let ready = old.enqueue("plain", json!({"text": "备份", "list": [1, null]}));
    let with_free_lock = old.enqueue("keyed", json!({"key": "free"}));
    let stored = StoredJobs {
        succeeded,
        awaiting_retry,
        running,
        inserted: insert_by_sql(old, "checkout-2"),
        paused: old.enqueue("unique", json!({"order": 1})),
        due_tomorrow: enqueue_delayed(old, "24h"),
        waiting: vec![behind_lock, behind_limit, delayed.clone(), ready, with_free_lock],
    };
    // Only a node moves a job out of the delayed stage, so these jobs stay in it.
    for id in [&delayed, &stored.awaiting_retry] {
        wait_until("the job is due, and no node is live", || old.job(id)["reason"] == "no_node");
    }
    wait_until("the killed node counts as dead", || old.json(&["status"])["nodes"] == json!([]));
    assert_eq!(select_number(old, "SELECT COUNT(DISTINCT stage) FROM @jobs"), 10, "a stage has no job");
    stored
}

/// Stores a job in each final state, and returns the one that succeeded.
fn store_ended_jobs(old: &World) -> String {
    let succeeded = old.json(&["enqueue", "plain", "--idempotency-key", IDEMPOTENCY_KEY])["id"].to_string();
    let failed = old.enqueue("broken", json!(null));
    let skipped = insert_by_sql(old, IDEMPOTENCY_KEY);
    let cancelled = enqueue_delayed(old, "24h");
    old.json(&["jobs", "cancel", &cancelled]);
    let states = [&succeeded, &failed, &skipped, &cancelled].map(|id| old.ended(id)["state"].take());
    assert_eq!(states, ["succeeded", "failed", "skipped", "cancelled"]);
    succeeded
}

/// A draining node claims nothing, so the retry is left for a later node however short its wait is.
fn fail_a_job_while_draining(old: &World, mut node: Process) -> String {
    let id = old.enqueue("flaky", json!(null));
    old.wait_for_lines("flaky-starts", 1);
    node.signal(SIGTERM);
    node.wait_for_log("draining");
    old.write("fail", "");
    assert_eq!(node.exit_code(), Some(0));
    id
}

/// Kills everything at once, as systemd does, so that nothing is left to end the node's leases.
fn kill_with_helpers(old: &World, node: Process, job_pid: &str) {
    // A node that still ran would notice the death of a guardian, and end the attempt.
    node.signal(SIGSTOP);
    let helpers = old.program("pgrep", &["-P", &node.child.id().to_string()]).output().unwrap().stdout;
    let helpers = String::from_utf8(helpers).unwrap();
    for pid in helpers.lines().chain([job_pid]) {
        signal(pid, SIGKILL);
        wait_until("the process is dead", || !is_alive(pid));
    }
    drop(node);
}

fn enqueue_delayed(old: &World, delay: &str) -> String {
    old.json(&["enqueue", "plain", "--delay", delay])["id"].to_string()
}

fn insert_by_sql(old: &World, idempotency_key: &str) -> String {
    let insert = format!(
        "INSERT INTO {}jobs (type, payload, run_at, idempotency_key) VALUES ('plain', '7', {}, '{idempotency_key}')",
        old.prefix,
        now_ms() / 1000
    );
    sql::execute(&old.database_url(), &insert).unwrap();
    select_number(old, "SELECT MAX(id) FROM @jobs WHERE type = 'plain'").to_string()
}
