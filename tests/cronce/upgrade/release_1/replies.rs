//! A node and commands of release 1, beside jobs that use replies.

use super::old_and_new;
use crate::support::*;

const CONFIG: &str = r#"
    [jobs.it]
    max_attempts = 1
    command = """[ -z "$CRONCE_REPLY" ] || echo '{"snooze": "1h", "hold": true}' > "$CRONCE_REPLY" """
    [jobs.keyed]
    command = 'true'
    lock_key = '{k?}'"#;

#[test]
#[ignore = "needs release 1; use tests/run --upgrade"]
fn an_old_node_is_named_where_it_would_mishandle_a_job_and_can_finish_one_that_snoozed() {
    let (old, new) = old_and_new(Stores::default(), CONFIG);
    let _new_node = new.start(&[]);
    let id = new.json(&["enqueue", "it", "--label", "mine"])["id"].to_string();
    wait_until("it snoozes", || new.job(&id)["reason"] == "snoozed");
    assert_eq!(old.job(&id)["state"], "pending");

    let mut old_node = old.start(&["--name", "old"]);
    new.wait_for_problem("node", &["node old is of an older release", "in spite of a hold"]);
    new.wait_for_problem("node", &["node old is of an older release", "inserted jobs of keyed"]);
    new.sql("UPDATE @jobs SET place = 1, ready_at = 1");
    let job = new.ended(&id);
    assert_eq!([&job["state"], &job["label"], &job["history"][1]["node"]], ["succeeded", "mine", "old"]);
    old_node.drain();
    new.wait_until_well();
}
