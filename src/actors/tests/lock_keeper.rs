use super::harness::{Inbox, inbox, start, with_actors};
use crate::actors::LockKeeper;
use crate::actors::messages::{
    FreeRedisKeys, LeaseNews, ReleaseLock, StartRenewing, TakeLock, TakeRedisKeys,
};
use crate::domain::gate::grant::{LockAnswer, LockRequest, RedisGrant};
use crate::domain::gate::{lease::Lease, name::GateName};
use crate::domain::settings::{RedisSettings, RedisUrl};
use crate::domain::{secret::Secret, uptime::Uptime};
use crate::locks::Locks;
use crate::redis::Redis;
use crate::store::tests::fixture::*;
use crate::testing::{private_redis, wait_until};
use actix::Addr;
use std::sync::Arc;

fn keeper(it: &Fixture, redis: Option<Redis>) -> (Addr<LockKeeper>, Inbox<LeaseNews>) {
    let (holder, news) = inbox();
    let locks = Locks { store: Some(it.locks.clone()), redis, node: it.node.identity.id };
    (start(LockKeeper::new(locks, holder, Arc::default())), news)
}

fn lock_request(holder: &str) -> LockRequest {
    let lock = GateName::Lock("k".into());
    LockRequest {
        lock,
        token: Token::random(),
        node: NodeId::random(),
        holder: holder.into(),
        lease: Lease::DEFAULT,
    }
}

#[test]
fn a_renewal_extends_the_rows_and_the_holders_deadline() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a lock_key = 'k', lease = '9s'").await;
        let (keeper, mut news) = keeper(&it, None);
        it.enqueue("a", "1").await;
        let job = it.claim_one().await;
        it.expire_leases().await;
        let (since, lease) = (Uptime::now(), job.job_type.lease);
        keeper.do_send(StartRenewing { holdings: vec![job.holding()], since });
        let renewed = news.next().await;
        assert!(
            renewed.token == job.token
                && renewed.deadline >= Some(lease.deadline(since + lease.renew_after()))
        );
        assert_eq!(
            (it.reaper.recover_expired().await.unwrap(), it.ops.held_locks().await.unwrap().len()),
            (0, 1)
        );
    });
}

#[test]
fn a_holder_is_told_to_stop_when_its_job_was_taken_over() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a lease = '9s'").await;
        let (keeper, mut news) = keeper(&it, None);
        it.enqueue("a", "1").await;
        let stale = it.claim_one().await;
        it.expire_leases().await;
        it.reaper.recover_expired().await.unwrap();
        let since = Uptime::now();
        keeper.do_send(StartRenewing { holdings: vec![stale.holding()], since });
        let lost = news.next().await;
        assert_eq!((lost.token, lost.deadline), (stale.token, None));
        assert!(!stale.job_type.lease.deadline(since).has_passed(), "it did not wait for the deadline");
    });
}

#[test]
fn a_holder_is_told_to_stop_at_its_deadline_if_the_store_stays_away() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a lease = '2s'").await;
        let (keeper, mut news) = keeper(&it, None);
        it.enqueue("a", "1").await;
        let job = it.claim_one().await;
        it.sql("ALTER TABLE @jobs RENAME TO @away").await;
        let since = Uptime::now();
        keeper.do_send(StartRenewing { holdings: vec![job.holding()], since });
        assert_eq!(news.next().await.deadline, None);
        assert!(Lease::SHORTEST.deadline(since).has_passed(), "a failed renewal alone stops nothing");
    });
}

#[test]
fn a_lock_has_one_holder_until_that_releases_it() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a").await;
        let (keeper, _) = keeper(&it, None);
        let take =
            async |request: &LockRequest| keeper.send(TakeLock(request.clone())).await.unwrap().unwrap();
        let (first, second) = (lock_request("first"), lock_request("second"));
        assert!(matches!(take(&first).await, LockAnswer::Taken(_)));
        assert_eq!(take(&second).await, LockAnswer::HeldBy("first".into()));
        keeper.send(ReleaseLock { holding: first.holding(), linger: Duration::ZERO }).await.unwrap().unwrap();
        assert!(matches!(take(&second).await, LockAnswer::Taken(_)));
    });
}

#[test]
fn while_redis_is_away_only_holders_that_need_it_get_no_answer() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a").await;
        // A port that is bound but not listened on refuses every connection.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = Secret::new(format!("redis://{}", socket.local_addr().unwrap()));
        let (keeper, _) = keeper(
            &it,
            Some(Redis::new(&RedisSettings { url: RedisUrl::Direct(url), prefix: "t".into() }).unwrap()),
        );
        let (keyed, mut unkeyed) = (lock_request("").holding(), lock_request("").holding());
        unkeyed.locks.clear();
        assert_eq!(
            keeper.send(TakeRedisKeys(vec![keyed, unkeyed])).await.unwrap(),
            [None, Some(RedisGrant::Granted(None))]
        );
    });
}

#[test]
#[ignore = "needs Redis; use tests/run"]
fn redis_keys_are_granted_to_one_holder_until_they_are_freed() {
    with_actors(async {
        let it = Fixture::new(TestDatabase::Sqlite, "a").await;
        let (keeper, _) = keeper(&it, Some(private_redis()));
        let (first, second) = (lock_request("").holding(), lock_request("").holding());
        let grants = keeper.send(TakeRedisKeys(vec![first.clone(), second.clone()])).await.unwrap();
        assert!(
            matches!(grants[..], [Some(RedisGrant::Granted(_)), Some(RedisGrant::Busy { .. })]),
            "{grants:?}"
        );
        keeper.do_send(FreeRedisKeys(vec![first]));
        let is_granted = async || {
            matches!(
                keeper.send(TakeRedisKeys(vec![second.clone()])).await.unwrap()[..],
                [Some(RedisGrant::Granted(_))]
            )
        };
        wait_until("the second holder gets the key", is_granted).await;
    });
}
