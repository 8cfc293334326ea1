//! `on_duplicate = "replace"`, `delay`, `max_delay` and `expire_after`.

use super::fixture::*;
use crate::domain::{job::refusal::RefusalCause, queue::line::Line};

on_every_database!(
    a_job_that_has_not_started_takes_the_payload_time_and_priority,
    a_started_job_gets_one_follow_up_which_waits_through_its_retries,
    a_cancelled_follow_up_lets_no_job_start_early,
    a_retry_by_filter_runs_only_the_newest_payload,
    a_repeated_idempotency_key_never_replaces,
    max_delay_bounds_how_far_a_job_is_pushed,
    inserted_rows_replace_in_order_and_a_later_request_wins,
    racing_edits_and_claims_never_lose_the_last_edit,
    a_job_that_does_not_start_in_time_expires,
    a_row_that_the_database_refuses_holds_up_only_its_own_key,
);
on_every_server!(a_row_that_another_node_is_admitting_is_not_overtaken);

const REPLACE: &str = "a unique_key = '{k}', on_duplicate = 'replace'";

fn edit(version: usize) -> String {
    format!(r#"{{"k":1,"v":{version}}}"#)
}

async fn a_job_that_has_not_started_takes_the_payload_time_and_priority(database: TestDatabase) {
    let it = Fixture::new(database, &format!("{REPLACE}, label = 'v{{v}}'")).await;
    let answers = it.enqueue_all("a", [later(&edit(1)), later(&edit(2))]).await;
    let id = answers[0].id;
    assert_eq!(
        answers.iter().map(|it| (it.id, it.created, it.replaced)).collect::<Vec<_>>(),
        [(id, true, false), (id, false, true)]
    );
    assert_eq!(it.job(id).await.payload.as_str(), edit(2));
    assert!(it.claim(9).await.is_empty());

    assert!(
        it.enqueue_all("a", [EnqueueRequest { priority: Some(5), ..request(&edit(3)) }]).await[0].replaced
    );
    let job = it.claim_one().await;
    assert_eq!(
        (job.id, job.payload, job.label.as_deref(), it.job(id).await.priority),
        (id, edit(3), Some("v3"), 5)
    );
}

async fn a_started_job_gets_one_follow_up_which_waits_through_its_retries(database: TestDatabase) {
    let it = Fixture::new(database, REPLACE).await;
    it.enqueue("a", &edit(1)).await;
    let first = it.claim_one().await;
    let follow_up = it.enqueue_all("a", [request(&edit(2))]).await[0];
    assert!(follow_up.created && follow_up.id != first.id);
    it.finish(&first, AttemptResult::failed("no")).await;
    assert_eq!(it.enqueue("a", &edit(3)).await, follow_up.id);
    assert!(it.claim(9).await.is_empty());
    let waiting = it.job(follow_up.id).await;
    assert!(waiting.reason == Some(Reason::Waiting) && waiting.note().contains(&format!("job {}", first.id)));

    it.end_delays().await;
    let retry = it.claim(9).await;
    assert_eq!(ids(&retry), [first.id]);
    it.finish(&retry[0], success()).await;
    let last = it.claim_one().await;
    assert_eq!((last.id, &last.payload), (follow_up.id, &edit(3)));
    it.finish(&last, success()).await;
    assert_eq!(it.number("SELECT COUNT(*) FROM @cronce_lines").await, 0);
}

async fn a_cancelled_follow_up_lets_no_job_start_early(database: TestDatabase) {
    let it = Fixture::new(database, REPLACE).await;
    it.enqueue("a", &edit(1)).await;
    let first = it.claim_one().await;
    let cancelled = it.enqueue("a", &edit(2)).await;
    it.ops.cancel(&[cancelled], &ById, false).await.unwrap();
    it.ops.retry(&[cancelled], &ById, false, false).await.unwrap();
    assert!(it.claim(9).await.is_empty());
    it.ops.cancel(&[cancelled], &ById, false).await.unwrap();
    let third = it.enqueue("a", &edit(3)).await;
    assert!(it.claim(9).await.is_empty());
    it.finish(&first, success()).await;
    assert_eq!(it.claim_one().await.id, third);
}

async fn a_retry_by_filter_runs_only_the_newest_payload(database: TestDatabase) {
    let it = Fixture::new(database, &format!("{REPLACE}, max_attempts = 1")).await;
    let mut failed = Vec::new();
    for version in [1, 2] {
        failed.push(it.enqueue("a", &edit(version)).await);
        it.finish(&it.claim_one().await, AttemptResult::failed("no")).await;
    }
    let chosen = ByFilter { states: vec![State::Failed], replacing_types: vec!["a".into()], shown_at: None };
    let retry = it.ops.retry(&failed, &chosen, false, false).await.unwrap();
    assert_eq!((&*retry.done, retry.refused[0].cause), (&failed[1..], RefusalCause::OutdatedBy(failed[1])));
    it.finish(&it.claim_one().await, success()).await;
    assert_eq!(it.ops.retry(&failed, &chosen, false, false).await.unwrap().done, []);
    assert_eq!(it.ops.retry(&failed[..1], &ById, false, false).await.unwrap().done, failed[..1]);
}

async fn a_repeated_idempotency_key_never_replaces(database: TestDatabase) {
    let it = Fixture::new(database, REPLACE).await;
    let keyed = |version| EnqueueRequest {
        idempotency_key: Some(format!("edit-{version}")),
        ..request(&edit(version))
    };
    let answers = it.enqueue_all("a", [1, 2, 3, 2].map(keyed)).await;
    assert_eq!(answers.iter().map(|it| it.replaced).collect::<Vec<_>>(), [false, true, true, false]);
    assert!(it.enqueue_all("a", [1, 2].map(keyed)).await.iter().all(|it| !it.created && !it.replaced));
    assert_eq!(it.claim_one().await.payload, edit(3));
    assert!(!it.enqueue_all("a", [keyed(3)]).await[0].created);
}

async fn max_delay_bounds_how_far_a_job_is_pushed(database: TestDatabase) {
    let it = Fixture::new(database, &format!("{REPLACE}, delay = '1h', max_delay = '3h'")).await;
    let wait_after_edit = async || {
        let id = it.enqueue_all("a", [EnqueueRequest { when: None, ..request(&edit(1)) }]).await[0].id;
        let job = it.job(id).await;
        it.sql("UPDATE @jobs SET created_at = created_at - 5400000, ready_at = ready_at - 5400000").await;
        job.run_at.since(job.created_at).as_secs() / 600 * 10
    };
    // Each edit comes 90 minutes after the one before.
    assert_eq!([wait_after_edit().await, wait_after_edit().await, wait_after_edit().await], [60, 150, 180]);
}

async fn inserted_rows_replace_in_order_and_a_later_request_wins(database: TestDatabase) {
    let it = Fixture::new(database, &format!("{REPLACE}, delay = '1h'")).await;
    let insert = async |version| {
        it.sql(format!("INSERT INTO @jobs (type, payload) VALUES ('a', '{}')", edit(version))).await
    };
    insert(1).await;
    insert(2).await;
    it.keep_up().await;
    let jobs = it.jobs("a").await;
    assert_eq!((jobs[0].payload.as_str(), jobs[1].reason), (&*edit(2), Some(Reason::Duplicate)));
    assert!(it.claim(9).await.is_empty());

    insert(3).await;
    it.ops.admit_earlier_rows(&[it.types["a"].clone()], |_| true).await.unwrap();
    it.enqueue("a", &edit(4)).await;
    it.keep_up().await;
    assert_eq!(it.claim_one().await.payload, edit(4));
}

async fn racing_edits_and_claims_never_lose_the_last_edit(database: TestDatabase) {
    const EDITS: usize = 40;
    let it = Fixture::new(database, REPLACE).await;
    let (producers, ran) =
        (join_all((0..3).map(|_| it.peer(REPLACE))).await, std::cell::RefCell::new(Vec::new()));
    let run_one = async || {
        let jobs = it.claim(9).await;
        assert!(jobs.len() <= 1);
        for job in jobs {
            assert!(it.claim(9).await.is_empty(), "a follow-up job started early");
            ran.borrow_mut().push(job.payload.clone());
            it.finish(&job, success()).await;
        }
    };
    let producing = async {
        let produce = async |producer: &Fixture| {
            for version in 0..EDITS {
                producer.enqueue("a", &edit(version)).await;
            }
        };
        join_all(producers.iter().map(produce)).await;
        it.enqueue("a", &edit(EDITS)).await;
    };
    let running = crate::testing::wait_until("the last edit has run", async || {
        run_one().await;
        ran.borrow().last() == Some(&edit(EDITS))
    });
    tokio::join!(producing, running);
    assert_eq!(it.number("SELECT COUNT(*) FROM @jobs WHERE status <> 2").await, 0);
}

async fn a_job_that_does_not_start_in_time_expires(database: TestDatabase) {
    let it = Fixture::new(database, "a expire_after = '1h'").await;
    let due_long_ago =
        EnqueueRequest { when: Some(When::At(it.now().await - Duration::from_secs(3601))), ..request("1") };
    let made = it.enqueue_all("a", [due_long_ago, request("2")]).await;
    it.sql("INSERT INTO @jobs (type, payload, run_at) VALUES ('a', '3', 1000)").await;
    it.keep_up().await;
    assert_eq!(ids(&it.claim(9).await), [made[1].id]);
    let jobs = it.jobs("a").await;
    for late in [&jobs[0], &jobs[2]] {
        assert_eq!(
            (late.state, late.note().as_str()),
            (State::Skipped, "missed: it did not start in time (expire_after)")
        );
    }
}

async fn a_row_that_another_node_is_admitting_is_not_overtaken(database: TestDatabase) {
    let it = Fixture::new(database, REPLACE).await;
    if it.store.db.dialect() == (crate::store::db::dialect::Dialect::MySql { skips_locked: false }) {
        return;
    }
    it.sql(format!(
        r#"INSERT INTO @jobs (type, payload) VALUES ('a', '{}'), ('a', '{}'), ('a', '{{"k":2}}')"#,
        edit(1),
        edit(2)
    ))
    .await;
    let other_node = it.hold("UPDATE @jobs SET priority = 0 WHERE id = 1").await;
    it.keep_up().await;
    assert_eq!(ids(&it.claim(9).await), [JobId(3)]);
    other_node.commit().await.unwrap();
    it.keep_up().await;
    assert_eq!(it.claim_one().await.payload, edit(2));
}

async fn a_row_that_the_database_refuses_holds_up_only_its_own_key(database: TestDatabase) {
    let it = Fixture::new(database, REPLACE).await;
    it.sql(format!(
        r#"INSERT INTO @jobs (type, payload) VALUES ('a', '{}'), ('a', '{}'), ('a', '{{"k":2}}')"#,
        edit(1),
        edit(2)
    ))
    .await;
    it.refuse("UPDATE", "NEW.id = 1").await;
    it.keep_up().await;
    it.keep_up().await;
    assert_eq!(ids(&it.claim(9).await), [JobId(3)]);
    let request_for = async |key: &str| {
        let line = Line::Unique(format!("a/{key}"));
        it.ops.admit_earlier_rows(&[it.types["a"].clone()], |lines| lines.contains(&line)).await
    };
    request_for("2").await.unwrap();
    assert!(request_for("1").await.unwrap_err().to_string().contains("job 1 was inserted earlier"));
}
