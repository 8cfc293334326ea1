//! What operators see and change, and what is pruned.

use super::fixture::*;
use crate::domain::{job::filter::Filter, retention::Retention, time::Time};
use crate::store::Payloads;

on_every_database!(
    retry_keeps_the_id_and_grants_more_starts,
    cancel_ends_a_waiting_job_and_flags_a_running_one,
    pruning_keeps_the_newest_ten_and_all_unfinished,
    filters_and_counts_agree,
    an_overdue_type_alerts_once_until_it_succeeds,
    history_left_by_a_truncate_is_overwritten,
    a_list_is_bounded_in_bytes,
);
on_every_server!(pruning_does_not_wait_for_an_applications_open_insert);

async fn retry_keeps_the_id_and_grants_more_starts(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 2, backoff = 0").await;
    let id = it.enqueue("a", "null").await;
    assert_eq!(it.ops.retry(&[id], &ById, false, false).await.unwrap().refused.len(), 1);
    it.finish(&it.claim_one().await, success()).await;
    assert_eq!(
        (it.ops.retry(&[id], &ById, false, true).await.unwrap().done, it.job(id).await.state),
        (vec![id], State::Succeeded)
    );
    it.ops.retry(&[id], &ById, false, false).await.unwrap();
    for attempt in [2, 3] {
        let job = it.claim_one().await;
        assert_eq!((job.id, job.attempt), (id, attempt));
        it.finish(&job, AttemptResult::failed("no")).await;
    }
    assert_eq!(it.job(id).await.state, State::Failed);
    assert_eq!(it.outcomes(id).await, [Outcome::Succeeded, Outcome::Failed, Outcome::Failed]);
}

async fn cancel_ends_a_waiting_job_and_flags_a_running_one(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let both = [it.enqueue("a", "1").await, it.enqueue("a", "2").await];
    let running = it.claim_one().await;
    assert_eq!(it.ops.cancel(&both, &ById, false).await.unwrap().done, both);
    assert_eq!(it.worker.cancelled(&both).await.unwrap(), [running.token]);
    it.locks.recover_node(it.node.identity.id, Departure::Stopped).await.unwrap();
    assert!(it.jobs("a").await.iter().all(|job| job.state == State::Cancelled));
    assert_eq!(it.ops.cancel(&both, &ById, false).await.unwrap().refused.len(), 2);
}

async fn pruning_keeps_the_newest_ten_and_all_unfinished(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 1\nrare").await;
    it.enqueue("rare", "1").await;
    it.enqueue_all("a", (0..1200).map(|_| request("1"))).await;
    let jobs = it.claim(1200).await;
    let ended = jobs.iter().filter(|job| job.id != JobId(2));
    it.finish_all(
        ended.map(|job| (job, if job.id == JobId(3) { AttemptResult::failed("no") } else { success() })),
    )
    .await;
    it.sql("UPDATE @jobs SET place = place - 7200000 WHERE status > 1").await;
    let prune = async |failed| {
        let retention =
            Retention { succeeded: Duration::from_secs(3600), failed: Duration::from_secs(failed) };
        for mut expired in it.reaper.expired_history(&retention.into(), &Default::default()).await.unwrap() {
            while !expired.is_pruned() {
                it.reaper.prune(&mut expired).await.unwrap();
            }
        }
        it.jobs("a").await.iter().map(|job| job.id.0).collect::<Vec<_>>()
    };
    assert_eq!(prune(86_400).await, [2, 3].into_iter().chain(1191..=1201).collect::<Vec<_>>());
    assert!(!prune(60).await.contains(&3));
    assert_eq!((it.jobs("rare").await.len(), it.number("SELECT COUNT(*) FROM @job_attempts").await), (1, 0));
}

/// Deleting most of a small table tempts MySQL to scan it, and a scan would wait at the uncommitted row.
async fn pruning_does_not_wait_for_an_applications_open_insert(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let application = it.uncommitted_insert().await;
    it.enqueue_all("a", (0..200).map(|_| request("1"))).await;
    it.finish_all(it.claim(200).await.iter().map(|job| (job, success()))).await;
    it.sql("UPDATE @jobs SET place = 1 WHERE status > 1").await;
    let retention = Retention { succeeded: Duration::ZERO, failed: Duration::ZERO };
    for mut expired in it.reaper.expired_history(&retention.into(), &Default::default()).await.unwrap() {
        it.reaper.prune(&mut expired).await.unwrap();
    }
    assert_eq!(it.jobs("a").await.len(), 10);
    application.commit().await.unwrap();
}

async fn filters_and_counts_agree(database: TestDatabase) {
    let it = Fixture::new(database, "a\nb priority = 3").await;
    let before = it.now().await;
    let done = it.enqueue("a", "1").await;
    it.finish(&it.claim_one().await, success()).await;
    let many = it.enqueue_all("b", (0..5100).map(|_| request("1"))).await;
    let list = async |filter| it.ops.matching(&filter, 2, Duration::ZERO).await.unwrap().items;
    let pending = Filter { state: Some(State::Pending), ..Filter::default() };
    assert_eq!(list(Filter { before: Some(many[9].id), ..pending.clone() }).await, [many[8].id, many[7].id]);
    let succeeded = |since| Filter { state: Some(State::Succeeded), since: Some(since), ..Filter::default() };
    assert_eq!(
        (list(succeeded(before)).await, list(succeeded(Time(before.0 * 2))).await),
        (vec![done], vec![])
    );
    let tallies = it.ops.tallies().await.unwrap();
    let waiting = tallies.iter().find(|tally| tally.job_type.0 == "b").unwrap();
    assert_eq!((waiting.count, waiting.earliest), (5100, it.job(many[0].id).await.run_at));
    assert_eq!(it.ops.buckets(before, Duration::from_secs(60)).await.unwrap()[0].count, 1);
    assert_eq!(it.ops.recent_results("a", 5).await.unwrap()[0].id, done);
}

async fn an_overdue_type_alerts_once_until_it_succeeds(database: TestDatabase) {
    let it =
        Fixture::new(database, "a expect_success_within = '1h', on_failure = ['alert']\nalert priority = -1")
            .await;
    for round in 1..=2 {
        assert!(!it.reaper.watched_types().await.unwrap()[0].is_overdue(it.now().await));
        it.sql("UPDATE @job_types SET quiet_since = quiet_since - 3700000").await;
        let watched = it.reaper.watched_types().await.unwrap().remove(0);
        assert!(watched.is_overdue(it.now().await));
        join_all((0..3).map(async |_| it.reaper.alert_overdue(&watched).await.unwrap())).await;
        assert_eq!(it.jobs("alert").await.len(), round);
        it.enqueue("a", "1").await;
        it.finish(&it.claim_one().await, success()).await;
    }
    assert_eq!(it.jobs("alert").await[0].payload.field("event"), Some("\"overdue\""));
}

async fn history_left_by_a_truncate_is_overwritten(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let id = it.enqueue("a", "1").await;
    it.sql(format!(
        "INSERT INTO @job_attempts (job_id, attempt, exit_code, output_bytes) VALUES ({id}, 1, 9, 0)"
    ))
    .await;
    it.finish(&it.claim_one().await, AttemptResult::failed("new")).await;
    let attempt = it.job(id).await.history.unwrap().remove(0);
    assert_eq!((attempt.error.as_deref(), attempt.exit_code), (Some("new"), None));
}

async fn a_list_is_bounded_in_bytes(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    it.enqueue_all("a", (0..5).map(|_| request(&format!("\"{}\"", "x".repeat(998))))).await;
    let list = async |payloads| it.ops.list(&Filter::default(), 9, payloads).await.unwrap().items;
    assert_eq!(list(Payloads::UpTo(1500)).await.iter().map(|job| job.id.0).collect::<Vec<_>>(), [5, 4]);
    assert!(list(Payloads::Start).await[0].payload.as_str().len() < 300);
}
