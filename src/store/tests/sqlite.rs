//! What is particular to SQLite: its one writer and its loose types.

use super::fixture::*;
use crate::store::db::session::recorder::statements_of;
use futures_util::FutureExt;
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
        assert_eq!(locks.renew(&holding).await.unwrap(), NotRenewed::default());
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
        assert!(it.heads().await.is_empty());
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
