use super::fixture::*;
use crate::domain::job::judge::judge;
use crate::domain::job::reply::{Progress, Reply};
use crate::testing::wait_until;

on_every_database!(
    each_success_of_a_batch_keeps_its_own_result_until_it_is_retried,
    snoozes_are_counted_apart_trimmed_and_given_up,
    a_hold_stops_plain_and_gated_claims_until_it_is_ended,
);

fn replied(job: &ClaimedJob, object: &str) -> AttemptResult {
    let mut reply = Reply::default();
    reply.read(object.as_bytes(), Some(job.id));
    judge(success(), reply, job)
}

async fn each_success_of_a_batch_keeps_its_own_result_until_it_is_retried(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let labelled = |n: i32| EnqueueRequest { label: Some(format!("😀 {n}")), ..request("1") };
    it.enqueue_all("a", (0..3).map(labelled)).await;
    let jobs = it.claim(3).await;
    assert_eq!(jobs[2].label.as_deref(), Some("😀 2"));
    let progress = Progress { progress: Some(0.5), message: Some("größe".into()) };
    it.worker.save_live(jobs[0].id, jobs[0].token, &Default::default(), &progress).await.unwrap();
    assert_eq!(it.job(jobs[0].id).await.progress_note().as_deref(), Some("50%: größe"));

    let largest = format!("\"{}\"", "😀".repeat(16_383));
    let results = ["[1.10]", "null", &largest];
    it.finish_all(
        jobs.iter().zip(results).map(|(job, json)| (job, replied(job, &format!("{{\"result\":{json}}}")))),
    )
    .await;
    let listed = it.jobs("a").await;
    assert_eq!(Vec::from_iter(listed.iter().map(|job| job.result.as_str())), results);
    it.ops.retry(&[jobs[0].id], &ById, false, false).await.unwrap();
    assert_eq!(it.number("SELECT COUNT(result) FROM @jobs").await, 1);
}

async fn snoozes_are_counted_apart_trimmed_and_given_up(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 2, give_up_after = '1h'").await;
    let id = it.enqueue("a", "1").await;
    for tries in 1..=25 {
        let job = it.claim_one().await;
        assert_eq!((job.tries(), job.attempts_spent), (tries, tries.min(2)));
        it.finish(
            &job,
            replied(&job, if tries == 1 { r#"{"error": "no", "retry": 0}"# } else { r#"{"snooze": 0}"# }),
        )
        .await;
    }
    assert_eq!(it.outcomes(id).await, [&[Outcome::Failed][..], &[Outcome::Snoozed; 20]].concat());

    it.sql("UPDATE @jobs SET snoozed_since = snoozed_since - 3600000").await;
    let job = it.claim_one().await;
    it.finish(&job, replied(&job, r#"{"snooze": 0}"#)).await;
    assert_eq!(it.job(id).await.state, State::Failed);

    it.ops.retry(&[id], &ById, false, false).await.unwrap();
    let job = it.claim_one().await;
    assert_eq!(job.tries(), 1);
    it.finish(&job, replied(&job, r#"{"snooze": 60}"#)).await;
    assert_eq!(it.job(id).await.reason, Some(Reason::Snoozed));
    let open = it.ops.open_jobs("a", it.now().await).await.unwrap();
    assert_eq!((open.due, open.delayed, open.running), (0, 1, 0));
}

async fn a_hold_stops_plain_and_gated_claims_until_it_is_ended(database: TestDatabase) {
    let it = Fixture::new(database, "a\na-b\nkeyed limit_key = '{k}'").await;
    for name in ["a", "keyed"] {
        it.enqueue(name, r#"{"k": 1}"#).await;
        let job = it.claim_one().await;
        it.finish(&job, replied(&job, r#"{"snooze": 600, "hold": true}"#)).await;
    }
    let held = [it.enqueue("a", "1").await, it.enqueue("keyed", r#"{"k": 1}"#).await];
    let free = [it.enqueue("a-b", "1").await, it.enqueue("keyed", r#"{"k": 2}"#).await];
    assert_eq!(ids(&it.claim(9).await), free);
    assert_eq!(it.ops.holds().await.unwrap().len(), 2);
    assert!(!it.ops.end_holds("a-b").await.unwrap());

    for (name, id) in ["a", "keyed"].into_iter().zip(held) {
        assert_eq!(it.job(id).await.reason, Some(Reason::Held));
        assert!(it.ops.end_holds(name).await.unwrap());
        wait_until("the job starts", async || {
            it.keep_up().await;
            ids(&it.claim(9).await) == [id]
        })
        .await;
    }
}
