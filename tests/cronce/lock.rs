//! `cronce lock`.

use crate::support::*;

on_every_setup!(a_lock_excludes_commands_and_jobs_and_ends_with_its_holder);

const HOLDS: &str = "setsid sleep 600 & echo $! >> held; wait";

fn a_lock_excludes_commands_and_jobs_and_ends_with_its_holder(stores: Stores) {
    let world = World::on(stores, "jobs.it = { lock_key = 'k', command = 'true' }");
    let holder = world.spawn(&mut world.command(&["lock", "k", "--lease", "1h", "--", "sh", "-c", HOLDS]));
    let daemon = world.wait_for_lines("held", 1).remove(0);
    let busy = world.run(&["lock", "k", "--wait", "100ms", "--", "echo", "ran"]);
    assert!(
        busy.code == 75
            && busy.stdout.is_empty()
            && busy.stderr.contains(&format!("pid {}", holder.child.id())),
        "{busy:?}"
    );
    assert_eq!(world.json(&["status"])["locks"][0]["key"], "k");
    let (_node, id) = (world.start(&[]), world.enqueue("it", json!(1)));
    wait_until("the job waits", || world.job(&id)["reason"] == "locked");
    holder.signal(SIGKILL);
    assert_eq!(
        world.run(&["lock", "k", "--wait", "100s", "--", "test", "!", "-e", &format!("/proc/{daemon}")]).code,
        0
    );
    assert_eq!(world.ended(&id)["attempts"], 1);
}

#[test]
fn stdin_output_signals_and_the_exit_code_pass_through() {
    let world = World::new("");
    let ran = world.run_with(&["lock", "k", "--", "sh", "-c", "cat; echo err >&2; exit 7"], b"in");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (7, "in", "err\n"));
    assert_eq!(world.run(&["lock", "k", "--", "sh", "-c", "kill -KILL $$"]).code, 137);
    assert_eq!(world.run(&["lock", "k", "--", "/no/such/program"]).code, 127);
    let mut holder = world.spawn(&mut world.command(&[
        "lock",
        "k",
        "--",
        "sh",
        "-c",
        &format!("trap 'exit 9' TERM; {HOLDS}"),
    ]));
    world.wait_for_lines("held", 1);
    holder.signal(SIGTERM);
    assert_eq!(holder.exit_code(), Some(9));
}

#[test]
fn hold_keeps_the_lock_after_a_quick_command() {
    let world = World::new("");
    assert_eq!(world.run(&["lock", "k", "--hold", "1h", "--", "true"]).code, 0);
    assert_eq!(
        (world.run(&["lock", "k", "--", "true"]).code, world.run(&["lock", "K", "--", "true"]).code),
        (75, 0)
    );
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn redis_in_the_environment_is_enough_and_a_stolen_key_kills_the_command() {
    let (world, url) = (World::new(""), Stores::shared(None, true).redis.unwrap());
    std::fs::remove_file(world.path("config.toml")).unwrap();
    assert_eq!(world.run(&["lock", "k", "--", "true"]).code, 2);
    let mut command = world.command(&["lock", &world.prefix, "--lease", "3s", "--", "sh", "-c", HOLDS]);
    let mut holder = world.spawn(command.env("CRONCE_REDIS_URL", &url));
    let daemon = world.wait_for_lines("held", 1).remove(0);
    assert_eq!(
        server::redis(&url, &["SET", &format!("cronce:lock:{}", world.prefix), "thief", "XX"]),
        redis::Value::Okay
    );
    assert_eq!(
        (holder.exit_code(), is_alive(&daemon), world.path("cronce.db").exists()),
        (Some(137), false, false)
    );
}
