//! A row that is locked or refused holds up only its own job.

use super::fixture::*;
use crate::domain::job::attempt::GIVE_UP_RESULT_AFTER;
use crate::domain::job::output::Output;
use crate::domain::queue::claim_plan::{CLAIM_BYTES, PlainClaim};
use crate::domain::queue::rank::Rank;
use crate::domain::schedule::cursor::{Cursor, CursorProgress};
use crate::domain::{retention::Retention, uptime::Uptime};
use std::collections::HashSet;

on_every_database!(
    a_refused_result_is_the_only_one_left_unsaved,
    a_result_that_stays_refused_is_saved_with_less,
    a_refused_start_is_set_aside,
    a_refused_start_through_gates_is_set_aside,
    a_refused_admission_or_recovery_is_set_aside,
    a_refused_tick_stops_only_its_own_schedule,
    a_job_that_cannot_be_deleted_stays_alone,
    a_claim_is_bounded_in_bytes,
    a_lost_attempt_is_judged_by_the_rules_that_it_started_under,
    an_attempt_that_never_started_is_given_back_or_cancelled,
    a_success_is_retried_although_its_id_has_an_older_history,
    a_job_that_waits_at_its_limit_lets_another_type_have_the_lock,
    an_absorbed_idempotency_key_outlasts_the_unique_key,
);
on_every_server!(
    a_held_row_stops_only_its_own_renewal_and_result,
    several_held_rows_stop_only_their_own_jobs,
    a_held_row_stops_only_its_own_recovery
);

async fn running(it: &Fixture, count: usize) -> Vec<ClaimedJob> {
    it.enqueue_all("a", (0..count).map(|n| request(&format!("{{\"n\":{n}}}")))).await;
    it.claim(count).await
}

fn successes(jobs: &[ClaimedJob]) -> Vec<FinishedAttempt> {
    jobs.iter().map(|job| finished(job, success())).collect()
}

async fn states(it: &Fixture) -> Vec<State> {
    it.jobs("a").await.iter().map(|job| job.state).collect()
}

fn set_aside(it: &Fixture) -> Vec<JobId> {
    let jobs = it.scheduler.jobs_set_aside();
    assert!(jobs.iter().all(|job| job.cause.contains("not this one")), "{jobs:?}");
    jobs.into_iter().map(|job| job.id).collect()
}

async fn a_held_row_stops_only_its_own_renewal_and_result(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k{n}'").await;
    let jobs = running(&it, 3).await;
    let of_job = it.hold(&format!("UPDATE @jobs SET priority = 1 WHERE id = {}", jobs[0].id)).await;
    let of_lock = it.hold("UPDATE @cron_locks SET fence = fence + 1 WHERE name = 'lock:k1'").await;
    it.sql(format!("UPDATE @jobs SET locked_until = 1 WHERE id = {}", jobs[2].id)).await;
    let holdings: Vec<_> = jobs.iter().map(ClaimedJob::holding).collect();
    let held_up = HashSet::from([jobs[0].token, jobs[1].token]);
    assert_eq!(
        it.locks.renew(&holdings).await.unwrap(),
        NotRenewed { held_up: held_up.clone(), lost: [].into() }
    );
    assert!(it.number(&format!("SELECT locked_until FROM @jobs WHERE id = {}", jobs[2].id)).await > 1);

    let unsaved = it.dispatcher.save_apart(&successes(&jobs)).await;
    // MySQL 5.7 spends waits on both held rows, so it may need a second try to save the third job's result.
    let unsaved = if unsaved.len() > 2 { it.dispatcher.save_apart(&successes(&jobs)).await } else { unsaved };
    assert_eq!(HashSet::from_iter(unsaved.into_keys()), held_up);
    assert_eq!(states(&it).await, [State::Running, State::Running, State::Succeeded]);
    of_job.rollback().await.unwrap();
    of_lock.rollback().await.unwrap();
    assert!(it.dispatcher.save_apart(&successes(&jobs)).await.is_empty());
    assert_eq!(states(&it).await, [State::Succeeded; 3]);
}

/// Each half of the batch has held rows, so that halving it once frees nothing.
async fn several_held_rows_stop_only_their_own_jobs(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k{n}'").await;
    let jobs = running(&it, 12).await;
    let _held = [
        it.hold(&format!("UPDATE @jobs SET priority = 1 WHERE id = {}", jobs[1].id)).await,
        it.hold(&format!("UPDATE @jobs SET priority = 1 WHERE id = {}", jobs[10].id)).await,
        it.hold("UPDATE @cron_locks SET fence = fence + 1 WHERE name = 'lock:k0'").await,
        it.hold("UPDATE @cron_locks SET fence = fence + 1 WHERE name = 'lock:k11'").await,
    ];
    let held_up = HashSet::from([0, 1, 10, 11].map(|at| jobs[at].token));
    let holdings: Vec<_> = jobs.iter().map(ClaimedJob::holding).collect();
    assert_eq!(
        it.locks.renew(&holdings).await.unwrap(),
        NotRenewed { held_up: held_up.clone(), lost: [].into() }
    );
    // A try may spend all its waits on finding out which gates are held.
    crate::testing::wait_until("only the held results are left", async || {
        HashSet::from_iter(it.dispatcher.save_apart(&successes(&jobs)).await.into_keys()) == held_up
    })
    .await;
    assert_eq!(states(&it).await.iter().filter(|state| **state == State::Succeeded).count(), 8);
}

async fn a_held_row_stops_only_its_own_recovery(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let jobs = running(&it, 2).await;
    let held = it.hold(&format!("UPDATE @jobs SET priority = 1 WHERE id = {}", jobs[0].id)).await;
    let error = it.locks.recover_node(it.node.identity.id, Departure::Stopped).await.unwrap_err();
    assert!(error.to_string().contains(&format!("job {}", jobs[0].id)), "{error}");
    assert_eq!(states(&it).await, [State::Running, State::Pending]);
    held.rollback().await.unwrap();
    assert_eq!(
        it.peer("a").await.locks.recover_node(it.node.identity.id, Departure::Stopped).await.unwrap(),
        1
    );
}

async fn a_refused_result_is_the_only_one_left_unsaved(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let jobs = running(&it, 9).await;
    it.refuse("UPDATE", &format!("NEW.id = {}", jobs[4].id)).await;
    let claimer = Claimer { node: &it.node.identity, claim: ClaimId::random() };
    assert!(
        it.dispatcher
            .complete_and_claim(&successes(&jobs), &[], claimer)
            .await
            .err()
            .unwrap()
            .concerns_rows()
    );
    let unsaved = it.dispatcher.save_apart(&successes(&jobs)).await;
    assert_eq!(unsaved.keys().collect::<Vec<_>>(), [&jobs[4].token]);
    assert!(
        unsaved[&jobs[4].token].cause.to_string().contains("not this one")
            && !unsaved[&jobs[4].token].is_given_up
    );
    assert_eq!(states(&it).await.iter().filter(|state| **state == State::Succeeded).count(), 8);
}

async fn a_result_that_stays_refused_is_saved_with_less(database: TestDatabase) {
    let it = Fixture::new(database, "a on_failure = ['alert']\nalert").await;
    let jobs = running(&it, 3).await;
    let [with_output, any_success, any_change] = [0, 1, 2].map(|at| jobs[at].id);
    let condition = format!(
        "(NEW.id = {with_output} AND NEW.output_bytes = 5) OR (NEW.id = {any_success} AND NEW.status = 2) OR NEW.id = {any_change}"
    );
    it.refuse("UPDATE", &condition).await;
    // The boot is the only moment in the past that a test can name.
    crate::testing::wait_until("the machine is old enough", async || {
        Uptime::default().elapsed() > GIVE_UP_RESULT_AFTER
    })
    .await;
    let result = AttemptResult { output: Some(Output::from_parts(b"hello".to_vec(), 5)), ..success() };
    let old: Vec<_> = jobs
        .iter()
        .map(|job| FinishedAttempt { finished: Uptime::default(), ..finished(job, result.clone()) })
        .collect();
    let unsaved = it.dispatcher.save_apart(&old).await;
    assert!(unsaved.len() == 1 && unsaved[&jobs[2].token].is_given_up);
    assert_eq!(states(&it).await, [State::Succeeded, State::Failed, State::Running]);
    let output = it.job(with_output).await.history.unwrap().remove(0).output;
    assert!(String::from_utf8_lossy(output.kept()).contains("dropped this output"));
    assert!(it.job(any_success).await.note().contains("its result (succeeded) could not be saved"));
    assert_eq!(it.jobs("alert").await.len(), 1);
}

async fn a_refused_start_is_set_aside(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let first = it.enqueue_all("a", (0..5).map(|_| request("1"))).await[0].id;
    it.refuse("UPDATE", &format!("NEW.id = {first}")).await;
    let wanted =
        [PlainClaim { job_type: it.types["a"].clone(), from: Rank::FIRST, count: 3, may_have_more: true }];
    let claimer = Claimer { node: &it.node.identity, claim: ClaimId::random() };
    assert!(it.dispatcher.complete_and_claim(&[], &wanted, claimer).await.err().unwrap().concerns_rows());
    assert_eq!(it.dispatcher.claim_apart(&wanted, claimer).await.unwrap().jobs.len(), 3);
    assert_eq!((set_aside(&it), it.claim(9).await.len()), (vec![first], 1));
    assert_eq!(it.job(first).await.attempts, 0);
}

async fn a_refused_start_through_gates_is_set_aside(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k{n}'").await;
    let first = it.enqueue_all("a", (0..5).map(|n| request(&format!("{{\"n\":{n}}}")))).await[0].id;
    it.refuse("UPDATE", &format!("NEW.id = {first}")).await;
    assert_eq!((it.claim(9).await.len(), set_aside(&it)), (4, vec![first]));
}

async fn a_refused_admission_or_recovery_is_set_aside(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let lost = running(&it, 3).await[0].id;
    it.expire_leases().await;
    it.sql("INSERT INTO @jobs (type, payload) VALUES ('a', '\"bad\"'), ('a', '1'), ('a', '2')").await;
    let inserted = it.jobs("a").await[3].id;
    it.refuse("UPDATE", &format!("NEW.id IN ({lost}, {inserted})")).await;
    assert_eq!(it.reaper.recover_expired().await.unwrap(), 2);
    it.keep_up().await;
    assert_eq!((set_aside(&it), it.claim(9).await.len()), (vec![lost, inserted], 4));
}

async fn a_refused_tick_stops_only_its_own_schedule(database: TestDatabase) {
    let it = Fixture::new(
        database,
        "a schedule = '@every 1h'\nb schedule = '@every 1h'\nc schedule = '@every 1h'",
    )
    .await;
    let cursor =
        |name| Cursor::shared(name, it.schedules.get(name).cloned(), it.node.types[name].schedule.clone());
    let cursors = ["a", "b", "c"].map(cursor);
    it.scheduler.fire(&cursors, "host").await.unwrap();
    it.sql("UPDATE @job_schedules SET handled_until = handled_until - 3600000").await;
    it.refuse("INSERT", "NEW.type = 'b'").await;
    let fired = it.scheduler.fire(&cursors, "host").await.unwrap();
    let is_refused: Vec<bool> =
        fired.progress.iter().map(|progress| *progress == CursorProgress::Refused).collect();
    assert_eq!((is_refused, &*fired.refusals[0].0), (vec![false, true, false], "b"));
    assert!(!it.jobs("a").await.is_empty() && !it.jobs("c").await.is_empty());
}

async fn a_job_that_cannot_be_deleted_stays_alone(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let jobs = running(&it, 1100).await;
    it.finish_all(jobs.iter().map(|job| (job, success()))).await;
    it.sql("UPDATE @jobs SET place = 1").await;
    it.sql("CREATE TABLE @orders (job BIGINT, FOREIGN KEY (job) REFERENCES @jobs (id))").await;
    it.sql(format!("INSERT INTO @orders VALUES ({})", jobs[7].id)).await;
    let retention = Retention { succeeded: Duration::ZERO, failed: Duration::ZERO };
    let mut history = it.reaper.expired_history(&retention.into(), &HashSet::new()).await.unwrap().remove(0);
    let mut refused = Vec::new();
    while !history.is_pruned() {
        refused.extend(it.reaper.prune(&mut history).await.unwrap().refused.map(|(id, _)| id));
    }
    assert_eq!((refused, it.jobs("a").await.len()), (vec![jobs[7].id], 11));
}

async fn a_claim_is_bounded_in_bytes(database: TestDatabase) {
    let it = Fixture::new(database, "plain\ngated max_running = 99").await;
    let payload = format!("\"{}\"", "x".repeat(CLAIM_BYTES / 4 - 2));
    for name in ["plain", "gated"] {
        let enqueued = it.enqueue_all(name, (0..6).map(|_| request(&payload))).await;
        let (first, second) = (it.claim(16).await, it.claim(16).await);
        assert_eq!((first.len(), second.len()), (4, 2), "{name}");
        assert!(
            first
                .iter()
                .chain(&second)
                .zip(enqueued)
                .all(|(job, it)| job.id == it.id && job.payload == payload)
        );
    }
}

async fn a_lost_attempt_is_judged_by_the_rules_that_it_started_under(database: TestDatabase) {
    let rules = "max_attempts = 1, on_failure = ['alert']";
    let it = Fixture::new(database, &format!("a {rules}\ngated lock_key = 'k', {rules}\nalert")).await;
    let ids = [it.enqueue("a", "1").await, it.enqueue("gated", "1").await];
    assert_eq!(it.claim(2).await.len(), 2);
    let older_config = it.peer("a max_attempts = 3\ngated max_attempts = 3").await;
    older_config.locks.recover_node(it.node.identity.id, Departure::Stopped).await.unwrap();
    assert_eq!([it.job(ids[0]).await.state, it.job(ids[1]).await.state], [State::Failed; 2]);
    assert_eq!(it.jobs("alert").await.len(), 2);
}

async fn an_attempt_that_never_started_is_given_back_or_cancelled(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 1").await;
    it.enqueue_all("a", (0..3).map(|_| request("1"))).await;
    let claim = ClaimId::random();
    let jobs = it.claim_as(claim, 3).await;
    it.finish(&jobs[0], AttemptResult::unstarted("no descriptors")).await;
    it.ops.cancel(&[jobs[1].id], &ById, false).await.unwrap();
    assert_eq!(it.dispatcher.release_unstarted(&[claim]).await.unwrap(), 2);
    assert_eq!(states(&it).await, [State::Pending, State::Cancelled, State::Pending]);
    assert!(
        it.jobs("a").await.iter().all(|job| job.attempts == 0) && it.outcomes(jobs[0].id).await.is_empty()
    );
}

async fn a_success_is_retried_although_its_id_has_an_older_history(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let job = running(&it, 1).await.remove(0);
    it.finish(&job, success()).await;
    it.sql(format!(
        "INSERT INTO @job_attempts (job_id, attempt, outcome, output_bytes) VALUES ({}, 1, 'failed', 0)",
        job.id
    ))
    .await;
    assert_eq!(it.ops.retry(&[job.id], &ById, false, false).await.unwrap().done, [job.id]);
    assert_eq!(it.outcomes(job.id).await, [Outcome::Succeeded]);
}

async fn a_job_that_waits_at_its_limit_lets_another_type_have_the_lock(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k', rate_limit = '1/1h'\nb lock_key = 'k'").await;
    let ids = [it.enqueue("a", "1").await, it.enqueue("a", "2").await, it.enqueue("b", "3").await];
    let mut started = Vec::new();
    for _ in 0..4 {
        for job in it.claim(9).await {
            it.finish(&job, success()).await;
            started.push(job.id);
        }
        it.sql("UPDATE @cron_locks SET wake_at = 1 WHERE starts IS NULL AND wake_at IS NOT NULL").await;
        it.keep_up().await;
    }
    assert_eq!(started, [ids[0], ids[2]]);
    assert_eq!(it.job(ids[1]).await.reason, Some(Reason::Limited));
}

async fn an_absorbed_idempotency_key_outlasts_the_unique_key(database: TestDatabase) {
    let it = Fixture::new(database, "a unique_key = 'k'").await;
    let enqueue = async |key: &str| {
        let answer = it
            .enqueue_all("a", [EnqueueRequest { idempotency_key: Some(key.into()), ..request("1") }])
            .await[0];
        (answer.id, answer.created)
    };
    let (first, _) = enqueue("A").await;
    assert_eq!(enqueue("B").await, (first, false));
    it.sql("INSERT INTO @jobs (type, idempotency_key) VALUES ('a', 'C')").await;
    it.keep_up().await;
    it.finish(&it.claim_one().await, success()).await;
    assert_eq!([enqueue("B").await, enqueue("C").await], [(first, false); 2]);

    assert!(!it.reaper.prune_absorbed_keys().await.unwrap());
    assert_eq!(it.number("SELECT COUNT(*) FROM @cronce_absorbed_keys").await, 2);
    it.sql("DELETE FROM @jobs").await;
    assert!(enqueue("B").await.1);
    it.reaper.prune_absorbed_keys().await.unwrap();
    assert_eq!(it.number("SELECT COUNT(*) FROM @cronce_absorbed_keys").await, 0);
}
