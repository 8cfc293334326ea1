use super::harness::{inbox, start, with_actors};
use crate::actors::messages::Sweep;
use crate::actors::{LockKeeper, Reaper, ReaperSetup};
use crate::domain::gate::{grant::LockRequest, lease::Lease, name::GateName};
use crate::domain::retention::Retention;
use crate::locks::Locks;
use crate::store::tests::fixture::*;
use crate::testing::wait_until;
use crate::{config::Config, testing::config};
use actix::Addr;
use std::sync::Arc;
use tokio::sync::watch;

const HOUR: Duration = Duration::from_secs(3600);

/// It takes its lock from a real LockKeeper, since that is what keeps two Reapers apart.
fn reaper(it: &Fixture) -> Addr<Reaper> {
    let locks = Locks { store: Some(it.locks.clone()), redis: None, node: it.node.identity.id };
    let keeper = start(LockKeeper::new(locks.clone(), inbox().0, Arc::default()));
    start(Reaper::new(ReaperSetup {
        store: it.reaper.clone(),
        locks,
        node: it.node.identity.clone(),
        store_name: String::new(),
        config: watch::channel(Arc::new(Config {
            retention: Retention { succeeded: HOUR, failed: HOUR },
            ..config("a")
        }))
        .1,
        take_lock: keeper.clone().recipient(),
        release_lock: keeper.recipient(),
        metrics: Arc::default(),
    }))
}

async fn sweep(reaper: &Addr<Reaper>) {
    reaper.send(Sweep).await.unwrap().unwrap();
}

#[test]
fn it_recovers_only_the_attempts_whose_lease_ran_out() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a").await;
        it.enqueue_all("a", (0..2).map(|_| request("1"))).await;
        let lost = it.claim_one().await.id;
        it.expire_leases().await;
        let alive = it.claim_one().await.id;
        sweep(&reaper(&it)).await;
        assert_eq!(
            (it.job(lost).await.state, it.outcomes(lost).await),
            (State::Pending, vec![Outcome::Lost])
        );
        assert_eq!(it.job(alive).await.state, State::Running);
        assert!(it.locks.holder_of(&GateName::Reaper).await.unwrap().is_none());
    });
}

#[test]
fn it_waits_while_another_nodes_reaper_has_the_lock() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a").await;
        let id = it.enqueue("a", "1").await;
        it.claim_one().await;
        it.expire_leases().await;
        let (token, node) = (Token::random(), NodeId::random());
        let other = LockRequest {
            lock: GateName::Reaper,
            token,
            node,
            holder: "other".into(),
            lease: Lease::DEFAULT,
        };
        it.locks.take_lock(&other, None).await.unwrap();
        sweep(&reaper(&it)).await;
        assert_eq!(it.job(id).await.state, State::Running);
        it.locks.release_locks(&other.holding(), Duration::ZERO).await.unwrap();
        wait_until("the job is recovered", async || it.job(id).await.state == State::Pending).await;
    });
}

#[test]
fn it_prunes_old_history_and_long_dead_nodes_and_skips_late_jobs() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a\nlate").await;
        it.enqueue_all("a", (0..30).map(|_| request("1"))).await;
        it.finish_all(it.claim(30).await.iter().map(|job| (job, success()))).await;
        it.sql("UPDATE @jobs SET place = 1").await;
        it.sql("UPDATE @cron_nodes SET alive_until = 1").await;
        let late = it.enqueue("late", "1").await;
        it.sql("UPDATE @jobs SET start_by = 1 WHERE status = 0").await;
        reaper(&it);
        wait_until("ten jobs are left", async || it.jobs("a").await.len() == 10).await;
        assert_eq!(it.job(late).await.reason, Some(Reason::Missed));
        assert_eq!(it.number("SELECT COUNT(*) FROM @cron_nodes").await, 0);
    });
}

#[test]
fn it_alerts_once_for_an_overdue_type() {
    with_actors(async {
        let it = Fixture::new(
            TestDatabase::Sqlite,
            "a expect_success_within = '1h', on_failure = ['alert']\nalert",
        )
        .await;
        let reaper = reaper(&it);
        sweep(&reaper).await;
        assert!(it.jobs("alert").await.is_empty());
        it.sql("UPDATE @job_types SET quiet_since = quiet_since - 3700000").await;
        for _ in 0..3 {
            sweep(&reaper).await;
        }
        assert_eq!(it.jobs("alert").await.len(), 1);
    });
}
