//! What types and hosts leave behind when they go, and what a passing config overwrites.

use super::fixture::*;
use crate::domain::{retention::Retention, schedule::cursor::Cursor};

on_every_database!(
    a_type_and_a_host_that_have_gone_are_pruned_with_their_history,
    a_policy_that_a_passing_process_overwrote_is_restored,
    a_second_pause_keeps_the_first_while_a_hosts_ticks_are_unhandled,
);

const HOUR: Retention = Retention { succeeded: Duration::from_secs(3600), failed: Duration::from_secs(3600) };

async fn fire(it: &Fixture, name: &str, host: Option<&str>) {
    let shared = Cursor::shared(name, it.schedules.get(name).cloned(), it.node.types[name].schedule.clone());
    it.scheduler.fire(&[host.map_or(shared.clone(), |host| shared.for_host(host))], "host").await.unwrap();
}

async fn prune(it: &Fixture) -> [i64; 3] {
    let leftovers = it.reaper.prune_leftovers(it.node.identity.id, HOUR).await.unwrap().unwrap();
    for mut history in it.reaper.expired_history(&HOUR.into(), &leftovers.forgotten_types).await.unwrap() {
        it.reaper.prune(&mut history).await.unwrap();
    }
    let count = async |table| it.number(&format!("SELECT COUNT(*) FROM @{table}")).await;
    [count("job_schedules").await, count("job_types").await, count("jobs").await]
}

async fn a_type_and_a_host_that_have_gone_are_pruned_with_their_history(database: TestDatabase) {
    let each = "each schedule = '@every 1h', per_host = true";
    let before = Fixture::new(database, &format!("{each}\ngone schedule = '@every 1h'\npaused")).await;
    for (name, host) in [("gone", None), ("each", Some("host")), ("each", Some("retired"))] {
        fire(&before, name, host).await;
    }
    before.sql("DELETE FROM @jobs").await;
    before.enqueue("gone", "1").await;
    before.finish(&before.claim_one().await, success()).await;
    before.set_paused("paused", true).await;
    before.locks.recover_node(before.node.identity.id, Departure::Stopped).await.unwrap();

    let it = before.peer(each).await;
    let pass_hours = async |hours: i64| {
        for (table, column) in [("job_schedules", "handled_until"), ("jobs", "place")] {
            it.sql(format!("UPDATE @{table} SET {column} = {column} - {}", hours * 3_600_000)).await;
        }
    };
    assert_eq!(prune(&it).await, [3, 3, 1]);
    let year = it.now().await.to_string()[..4].to_owned();
    it.sql(format!("UPDATE @job_types SET policy = REPLACE(policy, 'since\":\"{year}', 'since\":\"2000')"))
        .await;
    // The retention is over, but not the day within which missed ticks are caught up.
    pass_hours(20).await;
    assert_eq!(prune(&it).await, [3, 3, 1]);
    pass_hours(6).await;
    assert_eq!(prune(&it).await, [1, 3, 0]);
    assert_eq!(prune(&it).await, [1, 2, 0]);
    assert!(
        it.ops.all_cursors().await.unwrap().contains_key("each@host")
            && !it.ops.knows_type("gone").await.unwrap()
    );
}

async fn a_policy_that_a_passing_process_overwrote_is_restored(database: TestDatabase) {
    let it = Fixture::new(database, "a expect_success_within = '1h'").await;
    let passing = it.peer("a").await;
    it.scheduler.restore_policies(&it.types).await.unwrap();
    assert!(it.ops.watched_types().await.unwrap().is_empty(), "live nodes would overwrite each other");
    passing.locks.recover_node(passing.node.identity.id, Departure::Stopped).await.unwrap();
    it.scheduler.restore_policies(&it.types).await.unwrap();
    assert_eq!(it.ops.watched_types().await.unwrap().len(), 1);
}

async fn a_second_pause_keeps_the_first_while_a_hosts_ticks_are_unhandled(database: TestDatabase) {
    let it = Fixture::new(database, "a schedule = '@every 1h', per_host = true, catch_up = 'all'").await;
    fire(&it, "a", Some("host")).await;
    it.sql("DELETE FROM @jobs").await;
    it.sql("UPDATE @job_schedules SET handled_until = handled_until - 7200000").await;
    it.set_paused("a", true).await;
    it.sql("UPDATE @job_types SET paused_at = paused_at - 7300000").await;
    for is_paused in [false, true] {
        it.set_paused("a", is_paused).await;
    }
    fire(&it, "a", Some("host")).await;
    let jobs = it.jobs("a").await;
    assert!(!jobs.is_empty() && jobs.iter().all(|job| job.state == State::Skipped), "{jobs:?}");
}
