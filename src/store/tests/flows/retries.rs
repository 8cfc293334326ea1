//! A retry revives what a failure skipped.

use super::*;
use crate::domain::job::refusal::{Refusal, RefusalCause};

on_every_database!(
    a_retry_revives_a_chain_but_not_what_was_cancelled,
    a_job_stays_skipped_until_all_its_failures_are_retried,
    a_job_that_has_not_started_waits_again_for_one_that_is_retried,
    a_job_whose_unique_key_was_taken_is_not_revived,
);

const TYPES: &str = "a max_attempts = 1\nb max_attempts = 1\nwaiter\nonly unique_key = 'k'";

async fn a_retry_revives_a_chain_but_not_what_was_cancelled(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let [first, second, third, cancelled, last] = it.post(chain(5)).await;
    it.cancel(cancelled).await;
    assert_eq!(it.run_all("a").await.len(), 1);
    assert_eq!(it.flow(first).await.counts_note(), "1 failed, 1 cancelled, 3 skipped");
    let refused = it.ops.retry(&[second, third], &ById, false, false).await.unwrap().refused;
    let blocked = |id, by| Refusal { id, cause: RefusalCause::BlockedBy(by) };
    assert_eq!(refused, [blocked(second, first), blocked(third, second)]);

    it.retry(&[first]).await;
    let revived = it.job(third).await;
    assert_eq!((revived.reason, revived.finished_at), (Some(Reason::Waiting), None));
    assert_eq!(it.run_all("").await.len(), 3);
    assert_eq!(it.standing(last).await, skipped_for(cancelled, "a", "was cancelled"));
    it.retry(&[cancelled, last]).await;
    assert_eq!(ids(&it.claim(9).await), [cancelled]);
}

async fn a_job_stays_skipped_until_all_its_failures_are_retried(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let jobs = json!([{"type": "a", "ref": "x"}, {"type": "a", "ref": "y"}, {"type": "waiter", "after": ["x", "y"]}]);
    let [x, y, join] = it.post(jobs).await;
    it.run_all("a").await;
    assert_eq!(it.standing(join).await, skipped_for(y, "a", "failed"));
    it.retry(&[y]).await;
    assert_eq!(it.run_all("").await, ["a"]);
    assert_eq!(it.standing(join).await, skipped_for(x, "a", "failed"));
    it.retry(&[x]).await;
    assert_eq!(it.run_all("").await, ["a", "waiter"]);

    // The whole flow runs again in its order.
    it.retry(&[x, y, join]).await;
    assert_eq!(ids(&it.claim(9).await), [x, y]);
}

async fn a_job_that_has_not_started_waits_again_for_one_that_is_retried(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let [first, _] =
        it.post(json!([{"type": "a", "ref": "a"}, {"type": "b", "after": ["a"], "when": "ended"}])).await;
    it.finish(&it.claim_one().await, AttemptResult::failed("no")).await;
    it.retry(&[first]).await;
    let running = it.claim(9).await;
    assert_eq!(ids(&running), [first]);
    it.finish(&running[0], AttemptResult::failed("no")).await;
    assert_eq!(it.run_all("").await, ["b"]);
    it.retry(&[first]).await;
    assert_eq!(it.run_all("").await, ["a"]);
}

async fn a_job_whose_unique_key_was_taken_is_not_revived(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let [first, only] = it.post(json!([{"type": "a", "ref": "a"}, {"type": "only", "after": ["a"]}])).await;
    it.run_all("a").await;
    it.retry(&[first]).await;
    assert_eq!(it.enqueue("only", "1").await, only);
    it.run_all("a").await;
    let newer = it.enqueue("only", "1").await;
    it.retry(&[first]).await;
    assert_eq!(
        it.standing(only).await,
        format!("skipped duplicate: job {newer} has the same unique or idempotency key")
    );
}
