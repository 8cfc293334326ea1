//! Workers: long-lived processes that take one job after another.

mod life;
mod misbehaviour;

use crate::support::*;

on_every_setup!(
    jobs_reuse_warm_processes_and_each_gets_its_own_output,
    a_killed_nodes_worker_is_dead_before_the_retry
);

/// It runs `prelude`, and then for each job the script that the payload holds. A script may leave its own reply in `reply`.
const WORKER: &str = r#"
say() { printf '%s\n' "$1" >&4; }
await() { until [ -e "$1" ] || [ ! -e config.toml ]; do sleep 0.05; done; }
echo $$ >> "$TMPDIR/boots"
exec 4>>"$CRONCE_REPLY" 3<"$CRONCE_JOBS"
. "$TMPDIR/prelude"
say '{"ready": true}'
while read -r line <&3; do
  script=${line#*\"payload\":\"}
  reply='{"done": true, "ready": true}'
  eval "$(printf %s "${script%%\",\"attempt\":*}" | sed 's/\\\(.\)/\1/g')"
  say "$reply"
done
echo $$ >> "$TMPDIR/exits"
"#;

/// `worker` and `job` are further keys of the worker `app` and of its type `it`.
fn config(worker: &str, job: &str) -> String {
    format!(
        "jobs.plain.command = 'true'\n[workers.app]\ncommand = 'exec sh $TMPDIR/worker.sh'\n{worker}\n[jobs.it]\nworker = 'app'\n{job}"
    )
}

fn world_on(stores: Stores, worker: &str, job: &str) -> World {
    let world = World::on(stores, &config(worker, job));
    world.write("worker.sh", WORKER);
    world.write("prelude", "");
    world
}

fn world(worker: &str, job: &str) -> World {
    world_on(Stores::default(), worker, job)
}

/// Enqueues a script, and returns its job once that has ended.
fn run_script(world: &World, script: &str) -> Value {
    world.ended(&world.enqueue("it", json!(script)))
}

fn output_of(job: &Value) -> &str {
    job["history"].as_array().unwrap().last().unwrap()["output"].as_str().unwrap().trim_end()
}

/// The id of the process that takes the next job.
fn next_pid(world: &World) -> String {
    output_of(&run_script(world, "echo $$")).to_owned()
}

fn jobs_reuse_warm_processes_and_each_gets_its_own_output(stores: Stores) {
    let world = world_on(stores, "processes = 3", "");
    world.write("prelude", "echo booting");
    let mut node = world.start(&[]);
    assert_eq!(world.ended(&world.enqueue("plain", json!(1)))["state"], "succeeded");
    assert_eq!(world.lines("boots").len(), 0, "no job has needed a process yet");
    assert_eq!(next_pid(&world), next_pid(&world));
    assert_eq!(world.lines("boots").len(), 1);

    world.enqueue_all("it", (0..100).map(|n| json!(format!("echo {n}; echo {n} >&2"))));
    wait_until("all have run", || world.jobs("it").iter().all(|job| job["state"] == "succeeded"));
    for (n, job) in world.jobs("it")[2..].iter().enumerate().step_by(9) {
        let job = world.job(&job["id"].to_string());
        assert_eq!((output_of(&job), &job["attempts"]), (&*format!("{n}\n{n}"), &json!(1)));
    }
    assert!(world.lines("boots").len() <= 3);
    node.drain();
    assert!(world.lines("boots").iter().all(|pid| !is_alive(pid)) && !world.lines("exits").is_empty());
    let files = std::fs::read_dir(world.path(""))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        files.filter(|name| name.starts_with("cronce-re") || name.starts_with("cronce-jobs")).count(),
        0
    );
}

fn a_killed_nodes_worker_is_dead_before_the_retry(stores: Stores) {
    for fault in [SIGKILL, SIGSTOP] {
        let world = world_on(stores.clone(), "", "lease = '3s'\nmax_attempts = 9");
        let first = world.start(&[]);
        let script = "exec 9>> witness; flock -n 9 || echo >> overlaps; [ -e started ] || { setsid sleep 600 & echo > started; wait; }";
        let id = world.enqueue("it", json!(script));
        world.wait_for_lines("started", 1);
        // A node that is frozen in the middle of a write would lock a SQLite file.
        if fault == SIGSTOP && stores.database.is_none() {
            continue;
        }
        first.signal(fault);
        let _second = world.start(&[]);
        let job = world.ended(&id);
        assert_eq!((&job["state"], &job["history"][0]["outcome"]), (&json!("succeeded"), &json!("lost")));
        assert_eq!(world.lines("overlaps").len(), 0);
    }
}

#[test]
fn a_job_line_has_the_facts_and_the_payload_on_one_line() {
    let world = World::new(
        r#"jobs.it = { worker = 'app', max_attempts = 5 }
        workers.app.command = """
          echo '{"ready": true}' >> "$CRONCE_REPLY"; head -n 1 "$CRONCE_JOBS" >> lines
          case $(wc -l < lines) in 1) reply='"snooze": 0';; 2) reply='"error": "x", "retry": 0';; *) reply='"id": 1';; esac
          echo '{"done": true,' $reply '}' >> "$CRONCE_REPLY" """"#,
    );
    let payload = format!("{{\n \"text\": \"{}\\n\u{2028}\",\n \"n\": 1e400\n}}", "é".repeat(400_000));
    let args = ["enqueue", "it", "--payload", "-", "--label", "big", "--idempotency-key", "k"];
    assert_eq!(world.run_with(&args, payload.as_bytes()).code, 0);
    assert_eq!(world.run(&["tick", "--name", "here"]).code, 0);
    world.json(&["jobs", "retry", "1"]);
    assert_eq!(world.run(&["tick", "--name", "here"]).code, 0);
    let lines: Vec<String> = world
        .lines("lines")
        .iter()
        .map(|it| it.replace(&payload.replace('\n', " ").replace('\u{2028}', r"\u2028"), "P"))
        .collect();
    let expected = [(1, 1, 4), (2, 2, 4), (3, 3, 3), (4, 1, 4)].map(|(n, tries, left)| {
        format!(
            r#"{{"id":1,"type":"it","payload":P,"attempt":{n},"tick":null,"idempotency_key":"k","fence":{n},"node":"here","label":"big","tries":{tries},"attempts_left":{left}}}"#
        )
    });
    assert_eq!(lines, expected);
}

#[test]
fn jobs_are_claimed_only_for_free_processes_and_leave_the_slots_to_others() {
    let world =
        world("processes = 2", "expect_start_within = '1s'\n[jobs.keyed]\nworker = 'app'\nlock_key = 'k'");
    let _node = world.start(&[]);
    let busy = json!("say '{\"progress\": 0.5}'; echo >> starts; await go");
    world.enqueue("keyed", busy.clone());
    world.wait_for_lines("starts", 1);
    world.enqueue_all("it", (0..30).map(|_| busy.clone()));
    world.wait_for_lines("starts", 2);
    assert_eq!(world.ended(&world.enqueue("plain", json!(1)))["state"], "succeeded");
    world.wait_for_problem("stalled", &["all 2 processes of the worker app are held"]);
    wait_until("its progress is seen", || world.job("1")["progress"] == 0.5);
    assert_eq!(world.number("SELECT COUNT(*) FROM @jobs WHERE type <> 'plain' AND fence > 0"), 2);
    world.write("go", "");
    wait_until("all have run", || {
        world.jobs("it").iter().all(|job| job["state"] == "succeeded" && job["attempts"] == 1)
    });
    assert_eq!(world.lines("boots").len(), 2);
}

#[test]
fn a_worker_runs_as_its_user() {
    let world = World::new(
        r#"jobs.it.worker = 'app'
        [workers.app]
        user = 'nobody'
        cwd = '/'
        command = """echo '{"ready": true}' >> $CRONCE_REPLY; read job < $CRONCE_JOBS; id -un; echo '{"done": true}' >> $CRONCE_REPLY""""#,
    );
    std::fs::set_permissions(world.path(""), std::os::unix::fs::PermissionsExt::from_mode(0o1777)).unwrap();
    let (id, ticked) = (world.enqueue("it", json!(1)), world.run(&["tick"]));
    if nix::unistd::Uid::effective().is_root() {
        assert_eq!(output_of(&world.job(&id)), "nobody");
    } else {
        assert!(ticked.stderr.contains("needs a node that runs as root"));
    }
}
