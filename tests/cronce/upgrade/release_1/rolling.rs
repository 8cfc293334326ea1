//! A rolling upgrade: a node of this build joins a node of release 1, and they work side by side.

use super::{assert_each_tick_ran_once, old_and_new, schema_version, select_number};
use crate::support::*;

on_every_setup!(
    #[ignore = "needs release 1; use tests/run --upgrade"]
    nodes_of_both_releases_share_the_work
);

/// The nodes and their hosts are named `old` and `new`. A `fill-` job takes up a slot on one of them.
const CONFIG: &str = "
    node.concurrency = 2
    [jobs]
    plain.command = 'echo $CRONCE_NODE $CRONCE_JOB_ID >> plain'
    second = { schedule = '* * * * * *', catch_up = 'all', command = 'echo $CRONCE_NODE $CRONCE_TICK >> second' }
    watched = { hosts = ['old'], command = 'true', expect_success_within = '1h' }
    after-long = { hosts = ['new'], lock_key = 'long', command = 'test -e go' }
    fill-old = { hosts = ['old'], command = 'echo >> filled-old; until [ -e free-old ]; do sleep 0.05; done' }
    fill-new = { hosts = ['new'], command = 'echo >> filled-new; until [ -e free-new ]; do sleep 0.05; done' }

    [jobs.long]
    lease = '15s'
    lock_key = 'long'
    command = 'echo >> long; until [ -e go ]; do sleep 0.05; done'

    [jobs.keyed]
    lock_key = 'k'
    command = '''
      exec 9>> witness; flock -n 9 || echo $CRONCE_JOB_ID >> overlaps
      echo $CRONCE_FENCE >> fences
      sleep 0.05
      echo $CRONCE_NODE $CRONCE_JOB_ID >> keyed'''";

fn nodes_of_both_releases_share_the_work(stores: Stores) {
    let (old, new) = old_and_new(stores, CONFIG);
    let mut old_node = old.start(&["--name", "old", "--host", "old"]);
    let long = old.enqueue("long", json!(null));
    old.wait_for_lines("long", 1);
    // The old node has prepared its statements for every kind of job before the tables change under it.
    let mut ids = run_jobs(&[&old], 2);
    old.wait_for_lines("second", 1);
    assert_eq!(schema_version(&old), 1);

    let mut new_node = new.start(&["--name", "new", "--host", "new"]);
    assert!(schema_version(&new) > 1);
    assert_eq!(old.ended(&old.enqueue("watched", json!(null)))["state"], "succeeded");
    let lease_end = || select_number(&old, &format!("SELECT locked_until FROM @jobs WHERE id = {long}"));
    let lease_end_at_upgrade = lease_end();
    let after_long = new.enqueue("after-long", json!(null));
    wait_until("the new node respects the old one's lock", || new.job(&after_long)["reason"] == "locked");

    // The nodes first compete. One may win every time, so each then gets a turn while the other is full.
    ids.extend(run_jobs(&[&old, &new], 10));
    for (full, free_slots, working) in [("old", 1, "new"), ("new", 2, "old")] {
        for _ in 0..free_slots {
            new.enqueue(&format!("fill-{full}"), json!(null));
        }
        new.wait_for_lines(&format!("filled-{full}"), free_slots);
        let ticks_before = new.lines("second").len();
        for id in run_jobs(&[&old, &new], 1) {
            assert_eq!(new.job(&id)["history"][0]["node"], working);
            ids.push(id);
        }
        wait_until("the working node has run a tick", || {
            new.lines("second")[ticks_before..].iter().any(|line| line.starts_with(working))
        });
        new.write(&format!("free-{full}"), "");
    }
    for world in [&old, &new] {
        assert_sees_two_nodes_that_agree(world);
    }

    // A statement that the upgrade had broken would have failed, or ended the driver's thread.
    assert!(
        old_node.logs("cannot").is_empty() && !old_node.output().contains("panicked"),
        "{}",
        old_node.output()
    );

    wait_until("the old node has renewed its lease", || lease_end() > lease_end_at_upgrade);
    new.write("go", "");
    for (id, node) in [(&long, "old"), (&after_long, "new")] {
        let job = new.ended(id);
        assert_eq!(
            (&job["state"], &job["attempts"], &job["history"][0]["node"]),
            (&json!("succeeded"), &json!(1), &json!(node))
        );
    }
    old_node.drain();
    new.wait_for_lines("second", new.lines("second").len() + 2);
    new_node.drain();

    let mut ran = [without_nodes(&new, "plain"), without_nodes(&new, "keyed")].concat();
    ran.sort();
    ids.sort();
    assert_eq!(ran, ids);
    assert_eq!(new.lines("overlaps"), [""; 0]);
    let fences: Vec<u64> = new.lines("fences").iter().map(|fence| fence.parse().unwrap()).collect();
    assert!(fences.windows(2).all(|pair| pair[0] < pair[1]), "{fences:?}");
    assert_each_tick_ran_once(&without_nodes(&new, "second"));
}

/// Has each binary enqueue `count` plain and `count` keyed jobs, and returns their ids once they have ended.
fn run_jobs(producers: &[&World], count: usize) -> Vec<String> {
    let mut ids = Vec::new();
    for _ in 0..count {
        for producer in producers {
            ids.extend(["plain", "keyed"].map(|job_type| producer.enqueue(job_type, json!(null))));
        }
    }
    for id in &ids {
        let job = producers[0].ended(id);
        assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)), "{job}");
    }
    ids
}

#[track_caller]
fn assert_sees_two_nodes_that_agree(world: &World) {
    let status = world.json(&["status"]);
    let nodes = status["nodes"].as_array().unwrap();
    let mut names: Vec<&str> = nodes.iter().map(|node| node["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["new", "old"]);
    assert_eq!((&status["disagreements"], &status["problems"]), (&json!([]), &json!([])));
}

/// The lines of a file that jobs wrote, without the node's name that begins each.
fn without_nodes(world: &World, file: &str) -> Vec<String> {
    world.lines(file).iter().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
}
