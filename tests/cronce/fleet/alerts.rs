//! `[alerts]`.

use crate::support::*;

on_each_database!(three_nodes_tell_of_a_run_of_failures_once_and_of_its_end_once);

const NOTIFY: &str = "jobs.notify.command = '{ cat; echo; } >> told'";

fn told(world: &World, count: usize) -> Vec<Value> {
    world.wait_for_lines("told", count).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn wait_until_no_alert_is_open(world: &World) {
    wait_until("no alert is open", || world.number("SELECT COUNT(*) FROM @cronce_alerts") == 0);
}

fn three_nodes_tell_of_a_run_of_failures_once_and_of_its_end_once(stores: Stores) {
    let world = World::on(
        stores,
        &format!(
            "alerts = {{ notify = ['notify'], after = '1s' }}\ndefaults.on_output = 'notify'\n{NOTIFY}
             jobs.backup = {{ command = '[ -e fixed ] || {{ echo disk is full; false; }}', backoff = '1h', max_attempts = 2 }}"
        ),
    );
    let mut nodes = ["a", "b", "c"].map(|it| world.start(&["--host", &format!("web-{it}"), "--name", it]));
    world.enqueue_all("backup", (0..30).map(|n| json!(n)));
    let first = told(&world, 1).remove(0);
    assert_eq!((&first["event"], &first["problem"]["kind"]), (&json!("problem"), &json!("retrying")));
    let summary = first["summary"].as_str().unwrap();
    assert!(
        ["backup", "(host web-", "exit code 1", "disk is full"].iter().all(|it| summary.contains(it)),
        "{summary}"
    );

    // From retrying to failing, and across the loss of a node, it is the same problem.
    wait_until("all have failed once", || world.number("SELECT COUNT(*) FROM @job_attempts") == 30);
    world.json(&["jobs", "retry", "--type", "backup", "--state", "pending", "--now"]);
    wait_until("all have failed for good", || {
        world.jobs("backup").iter().all(|job| job["state"] == "failed")
    });
    world.wait_for_problem("failing", &["backup", "exit code 1, after 2 attempts"]);
    nodes[0].drain();

    world.write("fixed", "");
    world.enqueue("backup", json!(null));
    let last = told(&world, 2).remove(1);
    assert_eq!((&last["event"], &last["problem"]), (&json!("resolved"), &first["problem"]));
    assert!(last["summary"].as_str().unwrap().contains("backup is no longer failing"), "{last}");
    wait_until_no_alert_is_open(&world);
    assert_eq!(world.jobs("notify").len(), 2);
}

#[test]
fn a_problem_that_does_not_last_is_not_told() {
    let world = World::new(&format!(
        "alerts = {{ notify = ['notify'], after = '1h' }}\n{NOTIFY}
         jobs.flaky = {{ command = 'exit $(cat)', max_attempts = 1 }}"
    ));
    world.enqueue("flaky", json!(1));
    // Each `tick` has one look, before it runs its jobs.
    let open_after_ticks = || {
        (0..2).for_each(|_| assert_eq!(world.run(&["tick"]).code, 0));
        world.number("SELECT COUNT(*) FROM @cronce_alerts")
    };
    assert_eq!(open_after_ticks(), 1);
    world.enqueue("flaky", json!(0));
    assert_eq!((open_after_ticks(), world.jobs("notify").len()), (0, 0));
}

#[test]
fn an_alert_starts_though_every_slot_is_taken() {
    let world = World::new(&format!(
        "alerts = {{ notify = ['notify'], after = 0 }}\n{NOTIFY}
         node = {{ concurrency = 1, queue_concurrency.default = 1 }}
         jobs.hung = {{ command = 'sleep 600', priority = 9, expect_start_within = '1s' }}"
    ));
    let _node = world.start(&[]);
    world.enqueue_all("hung", [json!(1), json!(2)]);
    assert_eq!(told(&world, 1)[0]["problem"]["kind"], "stalled");
    assert_eq!(world.json(&["types", "hung"])["running"], 1);
}

#[test]
fn the_alerts_of_an_included_file_are_for_its_own_types() {
    let world = World::new("include = 'team.toml'\ndefaults.max_attempts = 1\njobs.other.command = 'false'");
    world.write(
        "team.toml",
        format!("alerts = {{ notify = 'notify', after = 0 }}\n{NOTIFY}\njobs.own.command = 'false'"),
    );
    let _node = world.start(&[]);
    world.ended(&world.enqueue("other", json!({})));
    world.enqueue("own", json!({}));
    assert_eq!(told(&world, 1)[0]["problem"]["type"], "own");
    assert_eq!(world.number("SELECT COUNT(*) FROM @cronce_alerts"), 1);
}

#[test]
fn a_failure_that_printed_is_told_at_once_though_the_next_job_succeeds() {
    let world = World::new(&format!(
        "alerts = {{ notify = ['notify'], after = '1h' }}\n{NOTIFY}
         jobs.job = {{ command = 'code=$(cat); [ $code = 0 ] || echo broken; exit $code', max_attempts = 1, on_output = 'notify' }}"
    ));
    let _node = world.start(&[]);
    for code in [1, 0, 1, 1] {
        world.ended(&world.enqueue("job", json!(code)));
    }
    let first = told(&world, 1).remove(0);
    assert_eq!(
        (&first["event"], &first["job"]["history"][0]["output"]),
        (&json!("problem"), &json!("broken\n"))
    );
    assert_eq!(world.jobs("notify").len(), 1);
}
