//! `ordered`: the jobs of one lock key start in the order of their ids.

use super::fixture::*;
use crate::store::db::session::recorder::statements_of;

on_every_database!(
    a_retry_keeps_later_jobs_waiting_whatever_their_priority_and_type,
    any_end_lets_the_next_job_go,
    a_job_takes_its_place_only_once_it_is_admitted_and_due,
    an_earlier_job_that_joins_during_an_attempt_goes_before_the_retry,
    the_reaper_advances_a_line_that_an_older_release_left_standing,
    a_replacement_can_move_a_job_to_another_line,
    jobs_from_before_the_type_was_ordered_join_their_lines,
    racing_producers_and_results_leave_no_job_behind,
    a_backlog_is_counted_as_due_and_costs_other_jobs_no_statement,
);

const ORDERED: &str = "a lock_key = '{k}', ordered = true, max_attempts = 2
    b lock_key = '{k}', ordered = true, priority = 9
    plain";
const ONE: &str = r#"{"k":1}"#;

/// Runs jobs until none can start.
async fn run_all(it: &Fixture) -> Vec<JobId> {
    let mut ran = Vec::new();
    while let jobs = it.claim(9).await
        && !jobs.is_empty()
    {
        it.finish_all(jobs.iter().map(|job| (job, success()))).await;
        ran.extend(ids(&jobs));
    }
    ran
}

async fn a_retry_keeps_later_jobs_waiting_whatever_their_priority_and_type(database: TestDatabase) {
    let it = Fixture::new(database, ORDERED).await;
    let line = [it.enqueue("a", ONE).await, it.enqueue("a", ONE).await, it.enqueue("b", ONE).await];
    it.finish(&it.claim_one().await, AttemptResult::failed("no")).await;
    let other_key = it.enqueue("a", r#"{"k":2}"#).await;
    assert_eq!(run_all(&it).await, [other_key]);
    let waiting = it.job(line[2]).await;
    assert!(waiting.reason == Some(Reason::Locked) && waiting.note().contains(&format!("job {}", line[0])));
    assert_eq!(it.ops.retry(&line, &ById, true, false).await.unwrap().done, [line[0]]);
    assert_eq!(run_all(&it).await, line);
    assert_eq!(it.number("SELECT COUNT(*) FROM @cronce_lines").await, 0);
}

async fn any_end_lets_the_next_job_go(database: TestDatabase) {
    let it =
        Fixture::new(database, "a lock_key = '{k}', ordered = true, max_attempts = 1, expire_after = '1h'")
            .await;
    let line = it.enqueue_all("a", (0..6).map(|_| request(ONE))).await;
    it.finish(&it.claim_one().await, AttemptResult::failed("no")).await;
    it.ops.cancel(&[line[1].id], &ById, false).await.unwrap();
    it.sql(format!("UPDATE @jobs SET start_by = 1 WHERE id = {}", line[2].id)).await;
    it.reaper.skip_late_jobs().await.unwrap();
    assert_eq!(it.claim_one().await.id, line[3].id);
    it.expire_leases().await;
    it.reaper.recover_expired().await.unwrap();
    it.ops.cancel(&[line[5].id], &ById, false).await.unwrap();
    // An operator's retry goes before the later jobs that have not started.
    it.ops.retry(&[line[0].id], &ById, false, false).await.unwrap();
    assert_eq!(run_all(&it).await, [line[0].id, line[4].id]);
}

async fn a_job_takes_its_place_only_once_it_is_admitted_and_due(database: TestDatabase) {
    let it = Fixture::new(database, ORDERED).await;
    let delayed = it.enqueue_all("a", [later(ONE)]).await[0].id;
    let at_once = it.enqueue("a", ONE).await;
    assert_eq!(run_all(&it).await, [at_once]);
    it.sql(format!("INSERT INTO @jobs (type, payload) VALUES ('a', '{ONE}')")).await;
    let last = it.enqueue("a", ONE).await;
    it.end_delays().await;
    assert_eq!(run_all(&it).await, [delayed, JobId(last.0 - 1), last]);
}

async fn an_earlier_job_that_joins_during_an_attempt_goes_before_the_retry(database: TestDatabase) {
    let it = Fixture::new(database, ORDERED).await;
    let made = it.enqueue_all("a", [later(ONE), request(ONE), request(ONE)]).await;
    let running = it.claim_one().await;
    it.end_delays().await;
    assert!(it.claim(9).await.is_empty());
    it.finish(&running, AttemptResult::failed("no")).await;
    assert_eq!(run_all(&it).await, [made[0].id]);
    it.end_delays().await;
    assert_eq!(run_all(&it).await, [made[1].id, made[2].id]);
}

async fn the_reaper_advances_a_line_that_an_older_release_left_standing(database: TestDatabase) {
    let it = Fixture::new(database, ORDERED).await;
    // There are more lines than one page has.
    let keys = || (0..600).map(|key| request(&format!(r#"{{"k":{key}}}"#)));
    it.enqueue_all("a", keys().chain(keys())).await;
    it.sql("UPDATE @jobs SET stage = 8, status = 4, line = NULL WHERE stage = 3 AND id <= 300").await;
    it.sql("DELETE FROM @jobs WHERE stage = 3").await;
    assert!(it.claim(9).await.is_empty());
    let next_page = it.reaper.repair_lines("").await.unwrap().unwrap();
    assert_eq!(it.reaper.repair_lines(&next_page).await.unwrap(), None);
    assert_eq!(it.claim(1000).await.len(), 600);
}

async fn a_replacement_can_move_a_job_to_another_line(database: TestDatabase) {
    let it = Fixture::new(
        database,
        "a lock_key = '{k}', ordered = true, unique_key = '{u}', on_duplicate = 'replace'",
    )
    .await;
    let first = it.enqueue("a", r#"{"k":1,"u":1}"#).await;
    let second = it.enqueue("a", r#"{"k":1,"u":2}"#).await;
    it.enqueue("a", r#"{"k":2,"u":1}"#).await;
    let running = it.claim(9).await;
    assert_eq!(std::collections::BTreeSet::from_iter(ids(&running)), [first, second].into());
    // The follow-up job waits for the first, and only then for its turn behind the second.
    let follow_up = it.enqueue("a", r#"{"k":1,"u":1}"#).await;
    for id in [first, second] {
        assert!(it.claim(9).await.is_empty());
        it.finish(running.iter().find(|job| job.id == id).unwrap(), success()).await;
    }
    assert_eq!(run_all(&it).await, [follow_up]);
}

async fn jobs_from_before_the_type_was_ordered_join_their_lines(database: TestDatabase) {
    let old = Fixture::new(database, "a lock_key = '{k}'").await;
    let made = old.enqueue_all("a", [request(ONE), request(ONE)]).await;
    let it = old.peer(ORDERED).await;
    assert!(it.claim(9).await.is_empty());
    it.keep_up().await;
    it.finish(&it.claim_one().await, AttemptResult::failed("no")).await;
    assert!(it.claim(9).await.is_empty());
    it.end_delays().await;
    assert_eq!(run_all(&it).await, [made[0].id, made[1].id]);
}

async fn racing_producers_and_results_leave_no_job_behind(database: TestDatabase) {
    const EACH: usize = 30;
    let it = Fixture::new(database, ORDERED).await;
    let (producers, ran) =
        (join_all((0..3).map(|_| it.peer(ORDERED))).await, std::cell::RefCell::new(Vec::new()));
    let produce = async |producer: &Fixture| {
        let mut made = Vec::new();
        for _ in 0..EACH {
            made.push(producer.enqueue("a", ONE).await);
        }
        made
    };
    // The Reaper's repair is left out, so a wake that was lost would hang this.
    let running = crate::testing::wait_until("every job has run", async || {
        let more = run_all(&it).await;
        it.dispatcher.unpark_due(&Default::default()).await.unwrap();
        ran.borrow_mut().extend(more);
        ran.borrow().len() == 3 * EACH
    });
    let (made, ()) = tokio::join!(join_all(producers.iter().map(produce)), running);
    for own in made {
        assert_eq!(ran.borrow().iter().filter(|id| own.contains(id)).copied().collect::<Vec<_>>(), own);
    }
}

async fn a_backlog_is_counted_as_due_and_costs_other_jobs_no_statement(database: TestDatabase) {
    let it = Fixture::new(database, ORDERED).await;
    let statements_for_a_plain_job = async || {
        it.enqueue("plain", "1").await;
        statements_of(async { assert_eq!(run_all(&it).await.len(), 1) }).await.len()
    };
    let alone = statements_for_a_plain_job().await;
    let before = it.now().await;
    it.enqueue_all("a", (0..2000).map(|_| request(ONE))).await;
    it.claim_one().await;
    assert_eq!(statements_for_a_plain_job().await, alone);
    let open = it.ops.open_jobs("a", it.now().await).await.unwrap();
    assert!((open.due, open.running) == (1999, 1) && open.oldest_due_at >= Some(before));
}
