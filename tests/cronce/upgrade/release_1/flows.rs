//! A node and commands of release 1, beside flows.

use super::old_and_new;
use crate::support::*;

on_every_setup!(
    #[ignore = "needs release 1; use tests/run --upgrade"]
    a_flow_outlasts_an_old_node_and_old_commands,
);

const OLD_CONFIG: &str = r#"
    defaults.max_attempts = 1
    [jobs.step]
    command = '[ "$(cat)$CRONCE_ATTEMPT" != 21 ] && echo "$CRONCE_JOB_ID" >> ran'
    [jobs.root]
    command = 'true'
    [jobs.last]
    command = 'true'"#;

fn a_flow_outlasts_an_old_node_and_old_commands(stores: Stores) {
    let (old, new) = old_and_new(stores, &format!("{OLD_CONFIG}\nafter = 'root'"));
    new.configure_file("old.toml", &new.stores, OLD_CONFIG);
    let old_command = |args: &[&str]| old.json(&[args, &["--config", "old.toml"]].concat());
    new.enqueue("step", json!(1));
    for id in 2..=5 {
        new.json(&["enqueue", "step", "--payload", &id.to_string(), "--after", &(id - 1).to_string()]);
    }
    assert_eq!(old_command(&["jobs", "show", "2"])["state"], "pending");
    old_command(&["status"]);
    old_command(&["jobs", "cancel", "4"]);

    // The new node runs nothing itself. It only passes on what the old one does.
    let mut old_node = old.start(&["--name", "old", "--config", "old.toml"]);
    let _new_node = new.start(&["--queues", "none"]);
    assert_eq!(new.ended("3")["detail"], "it waited for job 2 (step), which failed");
    assert_eq!(new.ended("5")["detail"], "it waited for job 4 (step), which was cancelled");
    old_command(&["jobs", "retry", "2"]);
    assert_eq!(new.wait_for_lines("ran", 3), ["1", "2", "3"]);

    new.wait_for_problem("node", &["node old is of an older release", "without the rest of their flow"]);
    let refused = new.run(&["enqueue", "root"]);
    assert!(refused.code == 1 && refused.stderr.contains("node old has root too"), "{refused:?}");
    old_node.drain();
    assert_eq!(new.json(&["enqueue", "root"])["flow"], 6);
}
