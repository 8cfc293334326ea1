//! Lock keys and limits.

use super::fixture::*;
use crate::domain::gate::grant::{LockAnswer, LockRequest};
use crate::domain::gate::{lease::Lease, name::GateName};
use crate::domain::queue::{head::Head, rank::Rank};
use std::cell::Cell;

on_every_database!(
    jobs_of_one_key_start_oldest_first_and_spend_no_attempt,
    a_retry_or_a_paused_type_does_not_hold_up_a_lock_key,
    discard_names_the_holder,
    a_backlog_behind_one_key_is_out_of_the_way,
    max_running_is_exact_under_racing_nodes,
    a_rate_limit_counts_starts_per_key,
    a_raised_limit_frees_its_jobs,
    fences_rise_across_holders_and_pruning,
    a_newcomer_does_not_jump_the_queue_of_an_overlap_lock,
    a_lost_job_keeps_its_turn,
    the_lock_key_of_a_paused_type_sleeps_until_the_resume,
);
on_every_server!(a_long_enqueue_does_not_block_the_renewal_of_its_key);

async fn jobs_of_one_key_start_oldest_first_and_spend_no_attempt(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k'\nb lock_key = 'k', priority = 9").await;
    let mut in_order = Vec::new();
    for name in ["a", "b", "a", "b"] {
        in_order.push(it.enqueue(name, "null").await);
    }
    for (at, id) in in_order.iter().enumerate() {
        let jobs = it.claim(9).await;
        assert_eq!((ids(&jobs), jobs[0].attempt), (vec![*id], 1));
        assert!(it.claim(9).await.is_empty());
        if let Some(next) = in_order.get(at + 1) {
            assert!(
                it.job(*next)
                    .await
                    .note()
                    .starts_with(&format!("locked: it waits for lock \"k\", held by job {id}"))
            );
        }
        it.finish(&jobs[0], success()).await;
    }
}

async fn a_retry_or_a_paused_type_does_not_hold_up_a_lock_key(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k'\npaused lock_key = 'k'").await;
    let gone = it.peer("orphan lock_key = 'k'").await;
    gone.enqueue("orphan", "null").await;
    it.locks.recover_node(gone.node.identity.id, Departure::Stopped).await.unwrap();
    it.set_paused("paused", true).await;
    it.enqueue("paused", "null").await;
    let (first, second) = (it.enqueue("a", "null").await, it.enqueue("a", "null").await);
    let jobs = it.claim(9).await;
    assert_eq!(ids(&jobs), [first]);
    it.finish(&jobs[0], AttemptResult::failed("later")).await;
    assert_eq!(ids(&it.claim(9).await), [second]);
}

async fn discard_names_the_holder(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k', on_locked = 'discard'").await;
    let (first, second) = (it.enqueue("a", "null").await, it.enqueue("a", "null").await);
    assert_eq!(ids(&it.claim(9).await), [first]);
    let job = it.job(second).await;
    assert_eq!((job.state, job.attempts), (State::Skipped, 0));
    assert_eq!(job.note(), format!("locked: lock \"k\" was held by job {first} (a) on node"));
}

async fn a_backlog_behind_one_key_is_out_of_the_way(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = '{k}'").await;
    let backlog = it.enqueue_all("a", (0..2000).map(|_| request(r#"{"k":1}"#))).await;
    let other = it.enqueue("a", r#"{"k":2}"#).await;
    it.keep_up().await;
    assert_eq!(ids(&it.claim(2).await), [backlog[0].id, other]);
    assert!(it.heads().await.is_empty());
}

async fn max_running_is_exact_under_racing_nodes(database: TestDatabase) {
    let config = "a max_running = 3, limit_key = '{k}'";
    let it = Fixture::new(database, config).await;
    for n in 0..24 {
        it.enqueue("a", &format!("{{\"k\":{}}}", n % 2)).await;
    }
    let nodes = [it.peer(config).await, it.peer(config).await, it.peer(config).await];
    for _ in 0..4 {
        let rounds =
            join_all(nodes.iter().map(async |node| [node.claim(2).await, node.claim(24).await])).await;
        let running: Vec<ClaimedJob> = rounds.into_iter().flatten().flatten().collect();
        assert_eq!((running.len(), running.iter().filter(|job| job.payload.contains('0')).count()), (6, 3));
        it.finish_all(running.iter().map(|job| (job, success()))).await;
    }
}

async fn a_rate_limit_counts_starts_per_key(database: TestDatabase) {
    let it = Fixture::new(database, "a rate_limit = '2/1h', limit_key = '{k}'").await;
    let jobs = it.enqueue_all("a", [1, 1, 1, 2].map(|key| request(&format!("{{\"k\":{key}}}")))).await;
    let started = it.claim(9).await;
    it.finish_all(started.iter().map(|job| (job, success()))).await;
    assert_eq!((started.len(), it.claim(9).await.len()), (3, 0));
    assert_eq!(it.job(jobs[2].id).await.reason, Some(Reason::Limited));
    let opens_in =
        it.dispatcher.poll(&it.types, None).await.unwrap().gate_due.unwrap().since(it.now().await).as_secs();
    assert!((3500..3620).contains(&opens_in), "{opens_in}");
    it.sql("UPDATE @cron_locks SET starts = '[[1,2]]', wake_at = 1").await;
    it.keep_up().await;
    assert_eq!(it.claim_one().await.id, jobs[2].id);
}

async fn a_raised_limit_frees_its_jobs(database: TestDatabase) {
    let it = Fixture::new(database, "a rate_limit = '1/1h'").await;
    it.enqueue_all("a", (0..5).map(|_| request("1"))).await;
    assert_eq!(it.claim(9).await.len(), 1);
    assert_eq!(it.peer("a").await.claim(9).await.len(), 4);
}

async fn fences_rise_across_holders_and_pruning(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k'").await;
    let ask = || LockRequest {
        lock: GateName::Lock("k".into()),
        token: Token::random(),
        node: NodeId::random(),
        holder: "a script".into(),
        lease: Lease::DEFAULT,
    };
    // Far ahead of the clock, as after the clock was set back.
    let (script, ahead) = (ask(), Fence(1 << 52));
    assert_eq!(it.locks.take_lock(&script, Some(ahead)).await.unwrap(), LockAnswer::Taken(ahead));
    it.locks.release_locks(&ask().holding(), Duration::ZERO).await.unwrap();
    assert_eq!(it.locks.take_lock(&ask(), None).await.unwrap(), LockAnswer::HeldBy("a script".into()));
    it.enqueue("a", "null").await;
    assert!(it.claim(1).await.is_empty());
    it.locks.release_locks(&script.holding(), Duration::ZERO).await.unwrap();
    let job = it.claim_one().await;
    it.finish(&job, success()).await;
    it.sql("UPDATE @cron_locks SET expires_at = 1, wake_at = NULL").await;
    it.reaper.prune_gates().await.unwrap();
    assert_eq!(it.number("SELECT COUNT(*) FROM @cron_locks").await, 0);
    let LockAnswer::Taken(last) = it.locks.take_lock(&ask(), None).await.unwrap() else { panic!("held") };
    assert!(ahead < job.fence && job.fence < last);
}

async fn a_newcomer_does_not_jump_the_queue_of_an_overlap_lock(database: TestDatabase) {
    let it = Fixture::new(database, "a overlap = 'queue'").await;
    let (_, second) = (it.enqueue("a", "1").await, it.enqueue("a", "2").await);
    it.finish(&it.claim(9).await[0], success()).await;
    let newcomer = it.enqueue("a", "3").await;
    // A node that has not heard that the second job is back in the queue.
    let rank = Rank { place: it.job(newcomer).await.run_at.0, id: newcomer };
    let head = Head { rank, job_type: "a".into(), stage: Stage::Ready };
    assert_eq!(ids(&it.finish_and_claim(&[], vec![head], ClaimId::random(), 9).await), [second]);
}

async fn a_lost_job_keeps_its_turn(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k'").await;
    let first = it.enqueue("a", "1").await;
    it.claim_one().await;
    it.enqueue("a", "2").await;
    it.expire_leases().await;
    assert!(it.claim(9).await.is_empty());
    it.reaper.recover_expired().await.unwrap();
    assert_eq!(ids(&it.claim(9).await), [first]);
}

async fn the_lock_key_of_a_paused_type_sleeps_until_the_resume(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k'").await;
    it.set_paused("a", true).await;
    let backlog = it.enqueue_all("a", (0..20).map(|_| request("1"))).await;
    assert!(
        it.dispatcher.unpark_due(&Default::default()).await.unwrap().unwrap().since(it.now().await).as_secs()
            > 30
    );
    it.set_paused("a", false).await;
    it.keep_up().await;
    assert_eq!(it.claim_one().await.id, backlog[0].id);
}

async fn a_long_enqueue_does_not_block_the_renewal_of_its_key(database: TestDatabase) {
    let it = Fixture::new(database, "a lock_key = 'k'").await;
    it.enqueue("a", "1").await;
    let holder = it.claim_one().await;
    let backlog: Vec<NewJob> = (0..20).map(|_| NewJob::new(&it.types["a"], request("1")).unwrap()).collect();
    let (locks, holding, renewals) = (it.locks.with_own_connections(), [holder.holding()], Cell::new(0));
    // Progress is reported inside the transaction, which stays open until this returns.
    let renew_meanwhile = |_| {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let lost =
            std::thread::scope(|scope| scope.spawn(|| runtime().block_on(locks.renew(&holding))).join());
        assert_eq!(lost.unwrap().unwrap(), NotRenewed::default());
        renewals.set(renewals.get() + 1);
    };
    it.ops.enqueue(|| backlog.iter().cloned(), renew_meanwhile).await.unwrap();
    assert_eq!(renewals.get(), 1, "the renewal got through only when the server ended the idle transaction");
    it.finish(&holder, success()).await;
    assert_eq!(it.claim(9).await.len(), 1);
}
