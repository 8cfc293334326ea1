//! A node and commands of release 1, beside timed pauses, a type's own retention, and what attempts used.

use super::old_and_new;
use crate::support::*;

on_every_setup!(
    #[ignore = "needs release 1; use tests/run --upgrade"]
    an_old_node_heeds_a_timed_pause_and_is_named_for_its_retention,
);

const OLD_CONFIG: &str = "[jobs.a]\ncommand = 'true'";

fn an_old_node_heeds_a_timed_pause_and_is_named_for_its_retention(stores: Stores) {
    let (old, new) = old_and_new(stores, &format!("{OLD_CONFIG}\nretention.failed = '1y'"));
    new.configure_file("old.toml", &new.stores, OLD_CONFIG);
    let old_command = |args: &[&str]| old.json(&[args, &["--config", "old.toml"]].concat());
    old_command(&["migrate"]);
    assert_eq!(new.json(&["pause", "a"])["changed"], true);
    assert!(new.run(&["pause", "a", "--for", "1h"]).stderr.contains("upgrade them"));
    let _old_node = old.start(&["--name", "old", "--config", "old.toml"]);
    new.json(&["migrate"]);
    assert!(new.run(&["pause", "a", "--for", "1h"]).stderr.contains("would never end the pause"));

    // The new node runs nothing itself.
    let _new_node = new.start(&["--queues", "none"]);
    new.wait_for_problem("node", &["node old is of an older release", "without regard to its `retention`"]);
    let id = new.enqueue("a", json!({}));
    new.json(&["pause", "a", "--for", "1s"]);
    let attempt = new.ended(&id)["history"][0].clone();
    assert_eq!((&attempt["node"], &attempt["cpu_ms"]), (&json!("old"), &Value::Null));

    // A pause that an old command makes anew does not end with the one before it.
    new.json(&["pause", "a", "--for", "1h", "--reason", "ours"]);
    old_command(&["resume", "a"]);
    old_command(&["pause", "a"]);
    let pause = new.json(&["status"])["pauses"][0].clone();
    assert_eq!(
        [&pause["type"], &pause["reason"], &pause["until"]],
        [&json!("a"), &Value::Null, &Value::Null]
    );
}
