//! `cronce unlock`.

use crate::support::*;

on_every_setup!(unlock_ends_a_hold_but_not_a_running_command);

fn unlock_ends_a_hold_but_not_a_running_command(stores: Stores) {
    let world = World::on(stores, "jobs.a = { command = 'echo >> held; sleep 600', lock_key = 'of-job' }");
    let lock = |key| world.run(&["lock", key, "--hold", "1h", "--", "true"]).code;
    assert_eq!([lock("nightly"), lock("nightly")], [0, 75]);
    assert_eq!([(); 2].map(|()| world.json(&["unlock", "nightly"])["changed"].clone()), [true, false]);
    assert_eq!(lock("nightly"), 0);
    assert_eq!(world.json(&["audit"]).as_array().unwrap().len(), 1);

    let holder = world.spawn(&mut world.command(&[
        "lock",
        "k",
        "--hold",
        "1h",
        "--",
        "sh",
        "-c",
        "echo >> held; sleep 600",
    ]));
    world.wait_for_lines("held", 1);
    let ran = world.run(&["unlock", "k"]);
    assert!(ran.code == 1 && ran.stderr.contains("may still be running"), "{ran:?}");
    holder.signal(SIGKILL);
    wait_until("its death is known", || world.run(&["unlock", "k"]).code == 0);
    assert_eq!(lock("k"), 0);

    let _node = world.start(&[]);
    world.enqueue("a", json!({}));
    world.wait_for_lines("held", 2);
    let ran = world.run(&["unlock", "of-job", "--force"]);
    assert!(ran.code == 1 && ran.stderr.contains("cancel that job"), "{ran:?}");
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_hold_in_redis_alone_is_ended_and_a_lost_holders_only_by_force() {
    let world = World::new("");
    std::fs::remove_file(world.path("config.toml")).unwrap();
    std::fs::create_dir(world.path("other-host")).unwrap();
    let (redis, key) = (Stores::shared(None, true).redis.unwrap(), world.prefix.clone());
    let command = |args: &[&str]| {
        let mut command = world.command(args);
        command.env("CRONCE_REDIS_URL", &redis);
        command
    };
    let code = |args: &[&str]| command(args).output().unwrap().status.code().unwrap();
    let lock = ["lock", &key, "--hold", "1h", "--"];
    let (quick, unlock) = ([&lock[..], &["true"]].concat(), ["unlock", &key]);
    assert_eq!([code(&quick), code(&quick), code(&unlock)], [0, 75, 0]);

    let slow = [&lock[..], &["sh", "-c", "echo > held; sleep 600"]].concat();
    let holder = world.spawn(command(&slow).env("TMPDIR", world.path("other-host")));
    world.wait_for_lines("held", 1);
    drop(holder);
    assert_eq!([code(&unlock), code(&["unlock", &key, "--force"]), code(&quick)], [1, 0, 0]);
}
