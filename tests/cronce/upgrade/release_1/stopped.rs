//! An upgrade while no node runs: this build takes over what release 1 stored.

use super::stored_jobs::{CONFIG, HELD_KEY, IDEMPOTENCY_KEY, StoredJobs, store_jobs};
use super::{assert_each_tick_ran_once, old_and_new, schema_version};
use crate::support::*;

on_every_setup!(
    #[ignore = "needs release 1; use tests/run --upgrade"]
    every_job_key_pause_and_cursor_survives
);

fn every_job_key_pause_and_cursor_survives(stores: Stores) {
    let (old, new) = old_and_new(stores, CONFIG);
    let mut stored = store_jobs(&old);

    assert_shows(&new, &all_jobs(&old, &stored), &stored);
    use_commands_on_the_old_tables(&old, &new, &mut stored);
    assert_eq!(schema_version(&new), 1, "a command upgraded the tables");

    let before = all_jobs(&old, &stored);
    new.json(&["migrate"]);
    assert!(schema_version(&new) > 1);
    assert_shows(&new, &before, &stored);
    assert_shows(&old, &before, &stored);
    assert_keys_hold(&new, &stored);

    run_the_unfinished_jobs(&new, &stored);
    roll_back(&old, &new, &stored);
    assert_each_tick_ran_once(&new.lines("ticks"));
}

/// Each job as `jobs list` and `jobs show` give it.
fn all_jobs(world: &World, stored: &StoredJobs) -> Vec<Value> {
    let mut jobs = Vec::new();
    for listed in world.json(&["jobs", "list", "--limit", "100000"]).as_array().unwrap() {
        let id = listed["id"].to_string();
        for mut job in [listed.clone(), world.job(&id)] {
            // Until a node admits a row, its `created_at` is the time of asking.
            if id == stored.inserted && job["state"] == "pending" {
                assert!(job["created_at"].take().is_string());
            }
            for added_since in ["label", "progress", "message", "result", "schedule_key", "flow"] {
                assert!(job.as_object_mut().unwrap().remove(added_since).is_none_or(|value| value.is_null()));
            }
            // Only the attempts of a newer node have these.
            for attempt in job.get_mut("history").and_then(Value::as_array_mut).into_iter().flatten() {
                attempt.as_object_mut().unwrap().retain(|name, _| name != "cpu_ms" && name != "peak_memory");
            }
            // Release 1 stored these, but did not show them.
            job.as_object_mut().unwrap().retain(|name, _| name != "unique_key" && name != "lock_key");
            jobs.push(job);
        }
    }
    jobs
}

#[track_caller]
fn assert_shows(world: &World, expected: &[Value], stored: &StoredJobs) {
    let shown = all_jobs(world, stored);
    for (shown, expected) in shown.iter().zip(expected) {
        assert_eq!(shown, expected);
    }
    assert_eq!(shown.len(), expected.len());
}

#[track_caller]
fn assert_same_status(old: &World, new: &World) {
    // The other parts change with the time of asking.
    let lasting_parts = |world: &World| {
        let status = world.json(&["status"]);
        let types = status["types"].as_array().unwrap().iter();
        let types: Vec<Value> = types.map(|it| json!([it["type"], it["paused"], it["counts"]])).collect();
        json!({"types": types, "nodes": status["nodes"], "locks": status["locks"]})
    };
    assert_eq!(lasting_parts(new), lasting_parts(old));
}

#[track_caller]
fn assert_keys_hold(world: &World, stored: &StoredJobs) {
    let repeat = world.json(&["enqueue", "plain", "--idempotency-key", IDEMPOTENCY_KEY]);
    assert_eq!((repeat["id"].to_string(), &repeat["created"]), (stored.succeeded.clone(), &json!(false)));
    assert_eq!(world.enqueue("unique", json!({"order": 1})), stored.paused);
    assert_eq!(world.run(&["lock", HELD_KEY, "--", "true"]).code, 75);
}

/// Hosts that only use commands get the new binary before any node has upgraded the tables.
fn use_commands_on_the_old_tables(old: &World, new: &World, stored: &mut StoredJobs) {
    assert_same_status(old, new);
    assert_keys_hold(new, stored);
    let locked = new.run(&["lock", "script", "--", "echo", "ran"]);
    assert_eq!((locked.code, &*locked.stdout), (0, "ran\n"), "{locked:?}");

    let id = new.enqueue("plain", json!("from the new binary"));
    assert_eq!(new.json(&["pause", "plain"])["changed"], true);
    assert_eq!(old.job(&id)["reason"], "paused");
    assert_eq!(new.json(&["resume", "plain"])["changed"], true);
    stored.waiting.push(id);
}

fn run_the_unfinished_jobs(new: &World, stored: &StoredJobs) {
    let assert_outcomes = |id: &str, expected: &[&str]| {
        let job = new.ended(id);
        let outcomes: Vec<&Value> =
            job["history"].as_array().unwrap().iter().map(|it| &it["outcome"]).collect();
        assert_eq!(outcomes, expected, "{job}");
    };
    new.write("go", "");
    let mut node = new.start(&[]);
    let started_at = now_ms() / 1000;
    assert_outcomes(&stored.running, &["lost", "succeeded"]);
    assert_outcomes(&stored.awaiting_retry, &["failed", "succeeded"]);
    for id in stored.waiting.iter().chain([&stored.inserted]) {
        assert_outcomes(id, &["succeeded"]);
    }
    wait_until("the schedule has caught up", || {
        new.lines("ticks").iter().any(|tick| seconds(&json!(tick)) > started_at)
    });

    let paused = new.job(&stored.paused);
    assert_eq!((&paused["reason"], &paused["attempts"]), (&json!("paused"), &json!(0)));
    assert!(new.jobs("resting").iter().all(|job| job["state"] == "skipped" && job["reason"] == "paused"));
    new.json(&["resume", "unique"]);
    assert_outcomes(&stored.paused, &["succeeded"]);
    node.drain();

    let mut expected = stored.waiting.clone();
    let others =
        [&stored.succeeded, &stored.awaiting_retry, &stored.running, &stored.inserted, &stored.paused];
    expected.extend(others.map(String::clone));
    expected.sort();
    let mut ends = new.lines("ends");
    ends.sort();
    assert_eq!(ends, expected);
    let early = new.job(&stored.due_tomorrow);
    assert_eq!((&early["state"], &early["attempts"]), (&json!("pending"), &json!(0)));
}

/// An operator who goes back to release 1 finds all that this build wrote, and can go on working.
fn roll_back(old: &World, new: &World, stored: &StoredJobs) {
    assert_shows(old, &all_jobs(new, stored), stored);
    assert_same_status(old, new);
    let id = old.enqueue("plain", json!("after the rollback"));
    assert_eq!(old.run(&["tick"]).code, 0);
    assert_eq!(old.job(&id)["state"], "succeeded");
}
