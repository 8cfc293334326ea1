//! When a worker's process is replaced.

use super::{config, next_pid, output_of, run_script, world};
use crate::support::*;

#[test]
fn a_process_is_retired_after_max_jobs_past_max_memory_and_when_idle() {
    let counted = world("max_jobs = 2\nprocesses = 1", "");
    counted.enqueue_all("it", (0..6).map(|_| json!("true")));
    assert_eq!(counted.run(&["tick"]).code, 0);
    assert_eq!((counted.lines("boots").len(), counted.lines("exits").len()), (3, 3));

    let leaking = world("max_memory = '20MiB'", "");
    let _node = leaking.start(&[]);
    let first = next_pid(&leaking);
    let leak = run_script(&leaking, "leak=$(head -c 30000000 /dev/zero | tr '\\0' x); echo $$");
    assert_eq!((output_of(&leak), &leak["state"]), (&*first, &json!("succeeded")));
    assert_ne!(next_pid(&leaking), first);

    let idle = world("idle_timeout = '200ms'", "");
    let _node = idle.start(&[]);
    let first = next_pid(&idle);
    assert_eq!(idle.wait_for_lines("exits", 1)[0], first);
    assert_ne!(next_pid(&idle), first);
}

#[test]
fn a_reload_replaces_processes_between_jobs_and_a_drain_waits_for_them() {
    let world = world("processes = 1\nenv.VERSION = 1", "");
    let mut node = world.start(&[]);
    let old = world.enqueue("it", json!("echo >> starts; await go; echo $VERSION"));
    world.wait_for_lines("starts", 1);
    world.configure(&config("processes = 1\nenv.VERSION = 2", ""));
    node.signal(SIGHUP);
    node.wait_for_log("config reloaded");
    let new = world.enqueue("it", json!("echo >> starts; await go-on; echo $VERSION"));
    world.write("go", "");
    world.wait_for_lines("starts", 2);
    node.signal(SIGTERM);
    node.wait_for_log("draining");
    world.write("go-on", "");
    assert_eq!(node.exit_code(), Some(0));
    for (id, version) in [(old, "1"), (new, "2")] {
        assert_eq!((output_of(&world.job(&id)), &world.job(&id)["attempts"]), (version, &json!(1)));
    }
    assert_eq!(world.lines("exits"), world.lines("boots"));
}

#[test]
fn no_job_runs_in_the_old_folder_after_a_deploy_by_symlink() {
    let world = world("cwd = 'current'", "max_attempts = 1");
    let deploy = |release: &str| {
        std::fs::create_dir(world.path(release)).unwrap();
        std::os::unix::fs::symlink(release, world.path("next")).unwrap();
        std::fs::rename(world.path("next"), world.path("current")).unwrap();
    };
    let _node = world.start(&[]);
    for release in ["one", "two", "three"] {
        deploy(release);
        let job = run_script(&world, "basename $(pwd -P)");
        assert_eq!((output_of(&job), &job["attempts"]), (release, &json!(1)));
    }
}

#[test]
fn a_declined_job_goes_back_with_no_trace_and_lets_other_types_pass() {
    let world = world("processes = 1", "max_attempts = 1\n[jobs.other]\nworker = 'app'");
    let _node = world.start(&[]);
    let id =
        world.enqueue("it", json!(r#"[ -e go ] || reply='{"done": true, "ready": true, "decline": true}'"#));
    world.wait_for_problem("node", &["is declined by its worker"]);
    assert_eq!(world.ended(&world.enqueue("other", json!("true")))["state"], "succeeded");
    world.write("go", "");
    let job = world.ended(&id);
    assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)));
}

#[test]
fn a_process_that_ignores_the_end_of_its_input_is_stopped_all_the_same() {
    let world = world("kill_grace = '100ms'", "");
    world.enqueue("it", json!("trap '' TERM; trap 'sleep 600' EXIT"));
    assert_eq!(world.run(&["tick"]).code, 0);
    assert!(!is_alive(&world.lines("boots")[0]));
}
