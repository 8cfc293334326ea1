//! What is particular to SQLite: its one writer, its loose types, and a planner that cannot be given hints.

use super::fixture::*;
use crate::domain::job::record::Filter;
use crate::domain::{schedule::cursor::Cursor, settings::Retention};
use crate::store::{Payloads, db::session::recorder::statements_of};
use futures_util::FutureExt;
use sea_orm::{ConnectionTrait, Statement};
use std::cell::RefCell;

#[tokio::test]
async fn a_renewal_does_not_wait_behind_a_backlog_of_requests() {
    let it = Fixture::new(TestDatabase::Sqlite, "a").await;
    it.enqueue("a", "1").await;
    let (holding, locks) = ([it.claim_one().await.holding()], it.locks.with_own_connections());
    let finished = RefCell::new(Vec::new());
    let requests = join_all((0..20).map(async |_| {
        it.enqueue("a", "1").await;
        finished.borrow_mut().push("request");
    }));
    let renewal = async {
        assert!(locks.renew(&holding).await.unwrap().is_empty());
        finished.borrow_mut().push("renewal");
    };
    tokio::join!(biased; requests, renewal);
    assert_eq!(finished.borrow()[..2], ["request", "renewal"]);
}

#[tokio::test]
async fn an_applications_open_transaction_holds_up_writes_but_not_reads() {
    let it = Fixture::new(TestDatabase::Sqlite, "a").await;
    let application = it.uncommitted_insert().await;
    let mut enqueueing = std::pin::pin!(it.enqueue("a", "2"));
    for _ in 0..20 {
        assert!(enqueueing.as_mut().now_or_never().is_none());
        assert!(it.dispatcher.poll().await.unwrap().heads.is_empty());
    }
    application.commit().await.unwrap();
    enqueueing.await;
    it.keep_up().await;
    assert_eq!(it.claim(9).await.len(), 2);
}

#[tokio::test]
async fn fractions_in_an_inserted_row_are_cut_off() {
    let it = Fixture::new(TestDatabase::Sqlite, "a").await;
    it.sql("INSERT INTO @jobs (type, run_at, priority) VALUES ('a', 1700000000.75, 2.5)").await;
    for _before_and_after_admission in 0..2 {
        let job = it.jobs("a").await.remove(0);
        assert_eq!((job.run_at.seconds(), job.priority), (1_700_000_000, 2));
        it.keep_up().await;
    }
    assert_eq!(it.claim_one().await.payload, "null");
}

#[tokio::test]
async fn a_nul_in_an_inserted_payload_hides_nothing_from_admission() {
    let it = Fixture::new(TestDatabase::Sqlite, "a").await;
    it.sql("INSERT INTO @jobs (type, payload) VALUES ('a', '{}' || char(0) || 'junk')").await;
    it.keep_up().await;
    let job = it.jobs("a").await.remove(0);
    assert_eq!((job.state, job.reason), (State::Failed, Some(Reason::Invalid)));
}

/// The order is the same on every database, and matters on those that lock rows.
#[tokio::test]
async fn a_success_takes_its_gates_before_its_types_row() {
    let it = Fixture::new(TestDatabase::Sqlite, "a lock_key = 'k', expect_success_within = '1h'").await;
    it.enqueue("a", "1").await;
    let job = it.claim_one().await;
    let statements = statements_of(it.finish(&job, success())).await;
    let update_of = |table: &str| {
        let update = it.with_prefix(&format!("UPDATE \"@{table}\""));
        statements.iter().position(|statement| statement.sql.starts_with(&update)).unwrap()
    };
    assert!(update_of("cron_locks") < update_of("job_types"));
}

/// A scan here would make each job cost more as the history grows.
#[tokio::test]
async fn no_statement_of_a_working_node_reads_the_whole_jobs_table() {
    let types = "plain unique_key = '{k}', on_success = ['hook'], expect_success_within = '1h'
        keyed lock_key = 'k', max_running = 5, overlap = 'queue'
        timed schedule = '@every 1s', start_within = '1h'
        hook";
    let it = Fixture::new(TestDatabase::Sqlite, types).await;
    let statements = statements_of(work_like_a_node(&it)).await;
    assert!(statements.len() > 100);
    let application = it.application().await;
    for Statement { sql, values, db_backend } in statements {
        let explain = Statement { sql: format!("EXPLAIN QUERY PLAN {sql}"), values, db_backend };
        for step in application.query_all_raw(explain).await.unwrap() {
            let step: String = step.try_get("", "detail").unwrap();
            let names_ids = ["WHERE", "AND"].map(|word| format!(r#"{word} "jobs"."id" IN (?"#));
            let uses_stage_for_ids = names_ids.iter().any(|it| sql.contains(it)) && step.contains("by_stage");
            let scans = step.starts_with("SCAN") && step.split(' ').any(|word| word.ends_with("jobs"));
            assert!(!scans && !uses_stage_for_ids, "{step}\n{sql}");
        }
    }
}

async fn work_like_a_node(it: &Fixture) {
    let cursor = [Cursor::shared(
        "timed",
        it.schedules.get("timed").cloned(),
        it.node.types["timed"].schedule.clone(),
    )];
    for _ in 0..2 {
        it.scheduler.fire(&cursor, "host").await.unwrap();
        it.sql("UPDATE @job_schedules SET handled_until = handled_until - 5000").await;
    }
    it.sql("INSERT INTO @jobs (type, payload, idempotency_key) VALUES ('plain', '{\"k\":0}', 'key')").await;
    it.enqueue_all("plain", (1..40).map(|key| request(&format!("{{\"k\":{key}}}")))).await;
    it.enqueue_all("keyed", (0..40).map(|_| request("1"))).await;
    it.enqueue_all("hook", [EnqueueRequest { when: When::After(Duration::from_secs(60)), ..request("1") }])
        .await;
    for round in 0..3 {
        it.keep_up().await;
        let claim = ClaimId::random();
        let jobs = it.claim_as(claim, 50).await;
        it.locks.renew(&jobs.iter().map(ClaimedJob::holding).collect::<Vec<_>>()).await.unwrap();
        it.worker.cancelled(&ids(&jobs)).await.unwrap();
        match round {
            0 => drop(it.dispatcher.release_unstarted(&[claim]).await.unwrap()),
            _ => it.finish_all(jobs.iter().map(|job| (job, success()))).await,
        }
    }
    it.claim(50).await;
    it.expire_leases().await;
    it.claim(50).await;
    it.reaper.recovery_needs().await.unwrap();
    it.reaper.recover_expired().await.unwrap();
    it.reaper.skip_late_jobs().await.unwrap();
    it.sql("UPDATE @jobs SET place = 1 WHERE status > 1").await;
    let retention = Retention { succeeded: Duration::ZERO, failed: Duration::ZERO };
    for mut history in it.reaper.expired_history(retention).await.unwrap() {
        it.reaper.prune(&mut history).await.unwrap();
    }
    let succeeded =
        Filter { job_type: Some("plain".into()), state: Some(State::Succeeded), ..Filter::default() };
    let id = it.ops.list(&succeeded, 5, Payloads::UpTo(99)).await.unwrap()[0].id;
    it.ops.retry(&[id], false).await.unwrap();
    it.ops.cancel(&[id], false).await.unwrap();
    it.locks.recover_node(it.node.identity.id).await.unwrap();
}
