//! `cronce migrate --from`.

use crate::support::*;

on_each_database!(@servers everything_moves_from_sqlite_and_the_file_takes_no_more_jobs);

const CONFIG: &str = "
    jobs.done.command = 'echo 完了'\njobs.broken = { command = 'false', max_attempts = 1 }
    jobs.later = { command = 'true', unique_key = '{n}', lock_key = 'k', ordered = true, runtime_schedules = true }
    jobs.nightly = { command = 'true', schedule = '@yearly' }
    jobs.root.command = 'true'\njobs.step = { command = 'true', after = 'root' }";

fn everything_moves_from_sqlite_and_the_file_takes_no_more_jobs(stores: Stores) {
    let world = World::new(CONFIG);
    let mut node = world.start(&[]);
    let ended = ["done", "broken"].map(|name| world.enqueue(name, json!({})));
    let histories = || ended.clone().map(|id| world.ended(&id));
    for name in ["later", "root"] {
        world.json(&["pause", name, "--reason", "moving"]);
    }
    world.enqueue_all("later", (0..300).map(|n| json!({ "n": n })));
    let keyed = world.json(&["enqueue", "root", "--idempotency-key", "once"]);
    world.json(&["schedules", "set", "later", "acme", "@yearly", "--payload", r#"{"n": "acme"}"#]);
    let before = (histories(), world.json(&["schedules", "list"]), world.json(&["audit"]));

    world.configure_file("new.toml", &stores, CONFIG);
    let moving = ["migrate", "--config", "new.toml", "--from", "cronce.db"];
    assert!(world.run(&moving).stderr.contains("still uses the file"));
    node.drain();
    world.sql("INSERT INTO @jobs (type, run_at) VALUES ('done', 1.5)");
    assert_eq!(world.json(&moving)["moved"], 305);
    for command in [&moving[..], &["enqueue", "done"], &["status"], &["pause", "done"], &["tick"]] {
        let ran = world.run(command);
        assert!(ran.code != 0 && ran.stderr.contains("were moved to another database"), "{ran:?}");
    }
    world.write("other.toml", "database.url = 'sqlite://other.db'");
    world.json(&["migrate", "--config", "other.toml"]);
    let ran = world.run(&["migrate", "--config", "new.toml", "--from", "other.db"]);
    assert!(ran.stderr.contains("already has rows"), "{ran:?}");

    std::fs::rename(world.path("new.toml"), world.path("config.toml")).unwrap();
    assert_eq!((histories(), world.json(&["schedules", "list"]), world.json(&["audit"])), before);
    assert_eq!(world.json(&["enqueue", "root", "--idempotency-key", "once"])["id"], keyed["id"]);
    assert_eq!(world.json(&["enqueue", "later", "--payload", r#"{"n": 7}"#])["created"], false);
    assert!(world.enqueue("done", json!({})).parse::<i64>().unwrap() > 305);
    assert_eq!(world.json(&["resume", "--all"])["types"], json!(["later", "root"]));
    world.json(&["jobs", "cancel", "--type", "later", "--limit", "295"]);
    assert_eq!(world.run(&["tick"]).code, 0);
    let succeeded = |name| world.jobs(name).iter().filter(|job| job["state"] == "succeeded").count();
    assert_eq!(["done", "later", "root", "step"].map(succeeded), [3, 5, 1, 1]);
}
