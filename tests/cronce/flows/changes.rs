//! Retrying and cancelling whole flows.

use crate::support::*;

#[test]
fn a_cancel_stops_a_job_that_enqueues_itself() {
    let world = World::new(
        r#"workers.app.command = '''exec > "$CRONCE_REPLY"; echo '{"ready": true}'
               while read -r job; do echo '{"enqueue": {"type": "again"}, "done": true, "ready": true}'; done < "$CRONCE_JOBS"'''
           jobs.again.worker = 'app'"#,
    );
    let (first, _node) = (world.enqueue("again", json!(null)), world.start(&[]));
    world.ended(&first);
    wait_until("the flow grows", || world.json(&["flow", &first])["total"].as_i64() > Some(20));
    assert_eq!(world.json(&["jobs", "cancel", "--flow", &first])["count"], 1);
    let waited = world.run(&["flow", &first, "--wait"]);
    assert!(waited.code == 1 && waited.stderr.ends_with("succeeded, 1 cancelled\n"), "{waited:?}");
}

#[test]
fn one_retry_brings_back_a_join_and_more_children_than_one_batch() {
    let world = World::new(
        r#"jobs.split.command = '''yes '{"enqueue": {"type": "part", "delay": "1h"}}' | head -n 600 > "$CRONCE_REPLY"'''
           jobs.part.command = 'true'
           jobs.join = { command = 'true', after = 'split' }"#,
    );
    world.enqueue("split", json!(null));
    world.run(&["tick"]);
    assert_eq!(world.json(&["jobs", "cancel", "--flow", "1"])["count"], 601);
    let (none, wrong) =
        (world.run(&["jobs", "retry", "--flow", "1"]), world.run(&["jobs", "retry", "--flow", "2"]));
    assert!(none.stderr.contains("flow 1 has 1 succeeded, 601 cancelled"), "{none:?}");
    assert!(wrong.stderr.contains("job 2 is in flow 1"), "{wrong:?}");
    assert_eq!(world.json(&["jobs", "retry", "--flow", "1", "--state", "cancelled"])["count"], 601);
    assert_eq!(world.job("2")["detail"], "it waits for job 602 (part) and 599 others");
}

#[test]
fn a_wait_for_a_flow_begins_with_a_wait_for_its_parent_and_says_what_holds_it_up() {
    let world = World::new(
        r#"jobs.split.command = '''echo '{"enqueue": {"type": "part"}}' > "$CRONCE_REPLY"'''
           jobs.part.command = 'true'"#,
    );
    world.enqueue("split", json!(null));
    world.json(&["pause", "part"]);
    let mut waiting = world.spawn(&mut world.command(&["flow", "1", "--wait"]));
    wait_until("it misses a node", || waiting.output().contains("no live node runs split"));
    let _node = world.start(&[]);
    wait_until("it names the pause", || waiting.output().contains("part is paused"));
    world.json(&["resume", "part"]);
    assert_eq!(waiting.exit_code(), Some(0));
    let output = waiting.output();
    let after_the_notes = output.lines().find(|line| !line.starts_with("waiting: ")).unwrap();
    assert!(after_the_notes.starts_with("Flow 1: succeeded, 100% of 2 jobs ended"), "{output}");
    assert_eq!(output.matches("part is paused").count(), 1, "{output}");
}
