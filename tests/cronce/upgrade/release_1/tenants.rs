//! A node and commands of release 1, beside ordered jobs, fair keys and run-time schedules.

use super::old_and_new;
use crate::support::*;

on_every_setup!(
    #[ignore = "needs release 1; use tests/run --upgrade"]
    order_outlasts_an_old_node_and_old_commands,
);

const OLD_CONFIG: &str = r#"
    defaults.backoff = '1s'
    [jobs.report]
    command = 'true'
    [jobs.fair]
    command = 'true'
    [jobs.ordered]
    lock_key = 'k'
    command = '[ "$(cat)$CRONCE_ATTEMPT" != 21 ] && echo "$CRONCE_JOB_ID" >> ran'"#;

fn order_outlasts_an_old_node_and_old_commands(stores: Stores) {
    let new_config = format!("{OLD_CONFIG}\nordered = true")
        .replace("[jobs.report]", "[jobs.report]\nruntime_schedules = true")
        .replace("[jobs.fair]", "[jobs.fair]\nfair_key = '{t}'");
    let (old, new) = old_and_new(stores, &new_config);
    new.configure_file("old.toml", &new.stores, OLD_CONFIG);
    new.enqueue_all("ordered", (1..=5).map(|number| json!(number)));
    let fair = new.enqueue("fair", json!({"t": 1}));
    old.json(&["jobs", "cancel", "1", "--config", "old.toml"]);
    assert_eq!(old.json(&["jobs", "show", "2", "--config", "old.toml"])["state"], "pending");

    // The new node runs nothing itself. It only advances the line after each job that the old one has ended.
    let mut old_node = old.start(&["--name", "old", "--config", "old.toml"]);
    let _new_node = new.start(&["--queues", "none"]);
    assert_eq!(new.wait_for_lines("ran", 4), ["2", "3", "4", "5"]);
    assert_eq!(new.ended(&fair)["state"], "succeeded");
    new.wait_for_problem("node", &["node old is of an older release", "the jobs of ordered"]);

    let set = ["schedules", "set", "report", "a", "@daily"];
    let refused = new.run(&set);
    assert!(refused.code == 1 && refused.stderr.contains("node old has report too"), "{refused:?}");
    old_node.drain();
    new.json(&set);
}
