//! Timed pauses and `audit`.

use crate::support::*;

on_each_database!(
    a_timed_pause_says_who_and_why_and_ends_by_itself,
    the_audit_trail_has_each_change_and_nothing_else
);

fn a_timed_pause_says_who_and_why_and_ends_by_itself(stores: Stores) {
    let world = World::on(
        stores,
        "node.host = 'web-1'\nalerts.notify = 'page'\njobs = { a.command = 'true', b.command = 'true', page.command = 'true' }",
    );
    let _node = world.start(&[]);
    world.json(&["pause", "b", "--reason", "broken\nsince Monday"]);
    assert_eq!(world.json(&["pause", "--all", "--for", "1h", "--reason", "moving"])["types"], json!(["a"]));
    let pauses = world.json(&["status"])["pauses"].clone();
    assert_eq!(seconds(&pauses[0]["until"]) - seconds(&pauses[0]["since"]), 3600);
    assert_eq!((&pauses[1]["reason"], &pauses[1]["until"]), (&json!("broken\\nsince Monday"), &Value::Null));
    let shown = world.run(&["status"]).stdout;
    assert!(["@web-1", "moving", "(in "].iter().all(|it| shown.contains(it)), "{shown}");

    // A plain pause takes the end away, and leaves the reason.
    assert_eq!([(); 2].map(|()| world.json(&["pause", "a"])["changed"].clone()), [true, false]);
    let pause = world.json(&["types", "a"])["pause"].clone();
    assert_eq!((&pause["reason"], &pause["until"]), (&json!("moving"), &Value::Null));

    let id = world.enqueue("a", json!({}));
    let until = world.json(&["pause", "a", "--for", "1s"])["until"].clone();
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(&world.ended(&id)["history"][0]["started_at"]) >= time(&until));
    assert_eq!(world.json(&["resume", "--all"])["types"], json!(["b"]));
    assert_eq!(world.json(&["status"])["pauses"], json!([]));
}

#[test]
fn a_tick_after_the_end_of_a_pause_runs_though_no_node_was_there_to_end_it() {
    let world = World::new("jobs.a = { command = 'true', schedule = '* * * * * *' }");
    world.run(&["tick"]);
    let until = seconds(&world.json(&["pause", "a", "--for", "100ms"])["until"]);
    wait_until("a tick has come since", || now_ms() / 1000 > until);
    world.run(&["tick"]);
    let last = world.jobs("a").into_iter().max_by_key(|job| seconds(&job["tick"])).unwrap();
    assert_eq!(last["state"], "succeeded");
}

fn the_audit_trail_has_each_change_and_nothing_else(stores: Stores) {
    let world = World::on(
        stores,
        "node.host = 'web-1'\njobs.b.command = 'true'
         jobs.a = { command = 'true', schedule = '@daily', runtime_schedules = true }",
    );
    let commands = [
        "trigger a",
        "enqueue b",
        "jobs cancel --state pending --dry-run",
        "jobs cancel --state pending",
        "jobs retry 1",
        "pause a --for 2h --reason late",
        "resume a",
        "resume a",
        "schedules set a acme @hourly",
        "schedules set a acme @hourly",
        "schedules pause a acme",
        "schedules delete a acme",
        "backfill a --from 2026-01-01 --to 2026-01-02",
    ];
    for command in commands {
        let output =
            world.command(&Vec::from_iter(command.split(' '))).env("SUDO_USER", "alice").output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
    }
    let entries = world.json(&["audit"]).as_array().unwrap().clone();
    let line = |it: &Value| ["action", "type", "detail"].map(|field| it[field].as_str().unwrap()).join("|");
    let expected = [
        "trigger|a|job 1",
        "cancel|a|job 1",
        "cancel|b|job 2",
        "retry|a|job 1",
        "pause|a|for 2h: late",
        "resume|a|",
        "set_schedule|a|acme: @hourly in UTC",
        "pause_schedule|a|acme",
        "delete_schedule|a|acme",
        "backfill|a|2 jobs, for ticks from 2026-01-01T00:00:00Z to 2026-01-02T00:00:00Z",
    ];
    assert_eq!(Vec::from_iter(entries.iter().rev().map(line)), expected);
    assert!(entries.iter().all(|it| it["by"].as_str().unwrap().starts_with("alice@web-1 as ")));
    assert_eq!(world.json(&["audit", "--type", "b"]), json!([entries[7]]));
    assert_eq!(
        world.json(&["audit", "--limit", "1", "--before", &entries[0]["id"].to_string()]),
        json!([entries[1]])
    );
}
