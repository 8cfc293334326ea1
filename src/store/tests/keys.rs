//! Unique keys, idempotency keys, and rows that applications insert.

use super::fixture::*;

on_every_database!(
    fifty_racing_producers_get_one_job,
    keys_compare_byte_for_byte,
    every_final_state_frees_the_unique_key,
    only_its_owner_frees_a_unique_key,
    an_idempotency_key_outlasts_the_run,
    inserted_rows_obey_their_type,
    a_job_from_before_a_lock_key_gets_the_key,
);
on_every_server!(an_open_transaction_blocks_nobody);

const UNIQUE: &str = "a unique_key = '{k}', max_attempts = 1";

async fn is_created(it: &Fixture, payload: &str) -> bool {
    it.enqueue_all("a", [request(payload)]).await[0].created
}

async fn fifty_racing_producers_get_one_job(database: TestDatabase) {
    let it = Fixture::new(database, UNIQUE).await;
    let peers = join_all((0..5).map(|_| it.peer(UNIQUE))).await;
    let answers =
        join_all((0..50).map(|n| peers[n % 5].enqueue_all("a", [request(r#"{"k":1}"#)]))).await.concat();
    assert_eq!(answers.iter().filter(|answer| answer.created).count(), 1);
    assert!(answers.iter().all(|answer| answer.id == answers[0].id));
}

async fn keys_compare_byte_for_byte(database: TestDatabase) {
    let it = Fixture::new(database, "a unique_key = '{k}', lock_key = '{k}'").await;
    let longest = format!("\"{}\"", "x".repeat(1024));
    let keys =
        [r#""job""#, r#""JOB""#, r#""jöb""#, r#""job ""#, r#""job\u0000""#, r#""""#, &longest, "7", r#""7""#];
    let answers = it.enqueue_all("a", keys.map(|key| request(&format!("{{\"k\":{key}}}")))).await;
    assert_eq!((answers.iter().filter(|answer| answer.created).count(), answers[8].id), (8, answers[7].id));
    assert_eq!(it.claim(20).await.len(), 8);
}

async fn every_final_state_frees_the_unique_key(database: TestDatabase) {
    let (it, payload) = (Fixture::new(database, UNIQUE).await, r#"{"k":1}"#);
    for result in [success(), AttemptResult::failed("no"), AttemptResult::new(Outcome::Cancelled, None)] {
        assert!(is_created(&it, payload).await);
        let job = it.claim_one().await;
        assert!(!is_created(&it, payload).await);
        it.finish(&job, result).await;
    }
    it.ops.cancel(&[it.enqueue("a", payload).await], &ById, false).await.unwrap();
    assert!(is_created(&it, payload).await);
    let lost = it.claim_one().await.id;
    it.expire_leases().await;
    it.reaper.recover_expired().await.unwrap();
    assert!(is_created(&it, payload).await);
    assert!(
        it.ops.retry(&[lost], &ById, false, false).await.unwrap().refused[0]
            .to_string()
            .contains("has its unique key")
    );
}

async fn only_its_owner_frees_a_unique_key(database: TestDatabase) {
    for keys in ["unique_until = 'started'", "unique_for = '1h'"] {
        let it = Fixture::new(database, &format!("a unique_key = 'k', {keys}")).await;
        assert!(is_created(&it, "1").await && !is_created(&it, "1").await);
        let first = it.claim_one().await;
        it.sql("UPDATE @jobs SET unique_expires_at = unique_expires_at - 3600000").await;
        assert!(is_created(&it, "2").await);
        it.finish(&first, AttemptResult::lost("gone")).await;
        it.finish(&it.claim_one().await, success()).await;
        assert_eq!(it.job(first.id).await.state, State::Succeeded);
        assert!(!is_created(&it, "3").await, "{keys}");
    }
}

async fn an_idempotency_key_outlasts_the_run(database: TestDatabase) {
    let it = Fixture::new(database, "a\nb").await;
    let keyed = || [EnqueueRequest { idempotency_key: Some("pay-1".into()), ..request("1") }];
    let first = it.enqueue_all("a", keyed()).await[0];
    let job = it.claim_one().await;
    assert_eq!(job.idempotency_key, "pay-1");
    it.finish(&job, success()).await;
    assert_eq!(
        it.enqueue_all("a", keyed()).await.iter().map(|it| (it.id, it.created)).collect::<Vec<_>>(),
        [(first.id, false)]
    );
    assert!(it.enqueue_all("b", keyed()).await[0].created);
}

async fn inserted_rows_obey_their_type(database: TestDatabase) {
    let it = Fixture::new(database, "a unique_key = '{k}'\nb").await;
    it.sql(format!(
        r#"INSERT INTO @jobs (type, payload, run_at, priority, idempotency_key) VALUES
        ('a', '{{"k":1}}', NULL, NULL, NULL), ('a', '{{"k":"1"}}', NULL, NULL, NULL), ('a', '{{}}', NULL, NULL, NULL),
        ('b', 'not json', NULL, NULL, NULL), ('b', '', NULL, NULL, NULL), ('b', '"{}"', NULL, NULL, NULL),
        ('b', '1', 4000000000, NULL, NULL), ('b', NULL, NULL, 9, 'key'), ('b', '2', NULL, NULL, 'key'),
        ('b', '3', 9000000000000000000, NULL, NULL), ('unknown', '1', NULL, NULL, NULL)"#,
        "x".repeat(1 << 20)
    ))
    .await;
    assert!(it.claim(9).await.is_empty());
    it.keep_up().await;
    let jobs = [it.jobs("a").await, it.jobs("b").await, it.jobs("unknown").await].concat();
    let (waits, duplicate) = ((State::Pending, None), (State::Skipped, Some(Reason::Duplicate)));
    let (bad, orphan) = ((State::Failed, Some(Reason::Invalid)), (State::Pending, Some(Reason::NoNode)));
    let states: Vec<_> = jobs.iter().map(|job| (job.state, job.reason)).collect();
    assert_eq!(states, [waits, duplicate, bad, bad, bad, bad, waits, waits, duplicate, bad, orphan]);
    assert!(jobs[2].note().contains("`k`") && jobs[5].note().contains("1 MiB"));
    assert_eq!([it.claim_one().await.id, it.claim_one().await.id], [jobs[7].id, jobs[0].id]);
    assert!(it.claim(9).await.is_empty());
}

async fn an_open_transaction_blocks_nobody(database: TestDatabase) {
    let it = Fixture::new(database, "a unique_key = 'k'").await;
    let application = it.uncommitted_insert().await;
    it.sql("INSERT INTO @jobs (type, payload) VALUES ('a', '2')").await;
    it.keep_up().await;
    let meanwhile = it.claim_one().await;
    assert_eq!(it.locks.renew(&[meanwhile.holding()]).await.unwrap(), NotRenewed::default());
    it.finish(&meanwhile, success()).await;
    assert_eq!((&*meanwhile.payload, it.job(meanwhile.id).await.state), ("2", State::Succeeded));
    application.commit().await.unwrap();
    it.keep_up().await;
    assert_eq!(it.claim_one().await.payload, "1");
}

async fn a_job_from_before_a_lock_key_gets_the_key(database: TestDatabase) {
    let old = Fixture::new(database, "a").await;
    old.enqueue_all("a", [request(r#"{"k":1}"#), request(r#"{"k":1}"#)]).await;
    let new = old.peer("a lock_key = '{k}'").await;
    assert!(new.claim(9).await.is_empty());
    new.keep_up().await;
    assert_eq!(new.claim(9).await.len(), 1);
}
