//! Workers that crash, hang, fork, flood, garble their replies, or never get to work.

use super::{next_pid, output_of, run_script, world};
use crate::support::*;

#[test]
fn each_misdeed_fails_only_its_own_attempt_and_leaves_no_process() {
    let world = world("processes = 1\nkill_grace = '200ms'", "max_attempts = 1\ntimeout = '2s'");
    let _node = world.start(&[]);
    for (script, error) in [
        ("exit 0", "the worker ended before it said `done` (exit code 0)"),
        ("kill -SEGV $$", "(killed by SIGSEGV)"),
        (r#"say '{"error": "out of time"}'; kill -9 $$"#, "out of time"),
        ("trap '' TERM; wait", "timed out after 2s"),
        (r#"yes '{"progress": 0.5}' >&4"#, "timed out after 2s"),
        ("cat /dev/zero >&4", "limit of 1 MiB"),
        ("say 'Warning: deprecated'", "`Warning: deprecated` is not one JSON object"),
        (r#"reply='{"done": true, "id": 999}'"#, "`id` is 999"),
        (r#"say '{"ready": true}'; say '{"ready": true}'"#, "said `ready` before `done`"),
    ] {
        let job = run_script(&world, &format!("setsid sleep 600 & echo $! $$; {script}"));
        assert!(
            job["state"] == "failed" && job["detail"].as_str().unwrap().contains(error),
            "{script}: {job}"
        );
        let pids: Vec<&str> = output_of(&job).split_whitespace().take(2).collect();
        assert!(pids.len() == 2 && !pids.iter().any(|pid| is_alive(pid)), "{script}: {job}");
    }
    let flood = run_script(&world, "head -c 50000000 /dev/zero; echo end");
    assert!(flood["state"] == "succeeded" && output_of(&flood).ends_with("end"));
}

#[test]
fn a_cancel_or_a_dead_guardian_stops_the_whole_tree() {
    let world = world("", "max_attempts = 1");
    let _node = world.start(&[]);
    for (round, outcome) in [(1, "cancelled"), (2, "lost")] {
        let script = "setsid sleep 600 & echo $! $PPID $$ >> pids; wait";
        let id = world.enqueue("it", json!(script));
        let pids = world.wait_for_lines("pids", round).pop().unwrap();
        let [child, guardian, worker] = pids.split(' ').collect::<Vec<_>>()[..] else { panic!("{pids}") };
        match outcome {
            "cancelled" => drop(world.json(&["jobs", "cancel", &id])),
            _ => signal(guardian, SIGKILL),
        }
        assert_eq!(world.ended(&id)["history"][0]["outcome"], outcome);
        assert!(!is_alive(child) && !is_alive(worker));
    }
    assert_eq!(run_script(&world, "true")["state"], "succeeded");
}

#[test]
fn death_while_idle_costs_no_attempt_even_as_a_job_arrives() {
    let world = world("processes = 1", "max_attempts = 1");
    let _node = world.start(&[]);
    signal(next_pid(&world), SIGKILL);
    // Each process says that it is ready for another job, and exits without reading it.
    world.enqueue_all("it", (0..10).map(|_| json!(r#"say "$reply"; sleep 0.05; exit 1"#)));
    wait_until("all have ended", || world.jobs("it").iter().all(|job| !job["finished_at"].is_null()));
    assert!(world.jobs("it").iter().all(|job| job["state"] == "succeeded" && job["attempts"] == 1));
}

#[test]
fn a_worker_that_cannot_start_spends_no_attempt_and_is_a_problem_until_it_can() {
    for (prelude, cause) in [
        ("echo 'Parse error in app.php'; exit 255", "it ended before it was ready (exit code 255)"),
        ("echo 'Parse error in app.php'; sleep 600", "it did not say `ready` within 3s"),
        (r#"echo 'Parse error in app.php'; say '{"ready": true}'; exit 7"#, "(exit code 7)"),
        (
            r#"say '{"ready": true}'; sleep 1.5; echo 'Parse error in app.php'; exit"#,
            "without reading its first job",
        ),
        ("echo 'Parse error in app.php'; say ready; sleep 600", "`ready` is not one JSON object"),
    ] {
        let world = world("start_timeout = '3s'", "max_attempts = 1");
        world.write("prelude", prelude);
        let id = world.enqueue("it", json!("true"));
        let ticked = world.run(&["tick"]);
        assert!(ticked.code == 1 && ticked.stderr.contains(cause), "{ticked:?}");

        let _node = world.start(&[]);
        let problem = world.wait_for_problem("node", &["workers.app", cause, "Parse error in app.php"]);
        assert_eq!(problem["type"], "it");
        assert_eq!(world.ended(&world.enqueue("plain", json!(1)))["state"], "succeeded");
        // The file is replaced whole, since a process may be reading it.
        world.write("mended", "");
        std::fs::rename(world.path("mended"), world.path("prelude")).unwrap();
        let job = world.ended(&id);
        assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)));
        world.wait_until_well();
    }
}

#[test]
fn the_problem_of_a_worker_that_cannot_start_goes_with_its_last_job() {
    let world = World::new("workers.app.command = ['no-such-program']\njobs.it.worker = 'app'");
    let (_node, id) = (world.start(&[]), world.enqueue("it", json!(1)));
    world.wait_for_problem("node", &["cannot run no-such-program"]);
    assert!(world.job(&id)["detail"].as_str().unwrap().contains("cannot run no-such-program"));
    world.json(&["jobs", "cancel", &id]);
    world.wait_until_well();
}
