//! The lock suite, on a real Redis or Valkey.

use super::client::Redis;
use super::cursors::CursorRequest;
use crate::domain::gate::grant::{LockAnswer, LockRequest, RedisGrant};
use crate::domain::gate::lease::{Holding, Lease};
use crate::domain::gate::name::GateName;
use crate::domain::ids::{NodeId, Token};
use crate::domain::schedule::cursor::{Cursor, WonTicks};
use crate::domain::schedule::{skip::SkipReason, spec::ScheduleVersion};
use crate::domain::time::Time;
use crate::locks::Locks;
use crate::store::{Store, Tables};
use crate::testing::{TestDatabase, config, private_redis, private_tables};
use std::time::Duration;

const NODE: NodeId = NodeId(1);

fn holding(keys: &[&str]) -> [Holding; 1] {
    let locks = keys.iter().map(|key| GateName::Lock(key.to_string())).collect();
    [Holding { token: Token::random(), job: None, locks, lease: Lease::DEFAULT }]
}

async fn command(redis: &Redis, name: &str, key: &str, rest: &[&str]) -> redis::Value {
    redis.call(redis::cmd(name).arg(redis.key(key)).arg(rest)).await.unwrap()
}

async fn is_granted(redis: &Redis, holding: &[Holding]) -> bool {
    matches!(redis.acquire(NODE, holding, false).await.unwrap()[..], [RedisGrant::Granted(_)])
}

#[tokio::test]
#[ignore = "needs Redis; use tests/run"]
async fn redis_keys_are_taken_together_and_only_their_token_frees_them() {
    let (redis, first, second) = (private_redis(), holding(&["a"]), holding(&["b", "a"]));
    assert!(is_granted(&redis, &first).await && is_granted(&redis, &first).await);
    assert!(matches!(command(&redis, "PTTL", "lock:a", &[]).await, redis::Value::Int(50_000..=60_000)));
    assert!(!is_granted(&redis, &second).await);
    assert_eq!(command(&redis, "GET", "lock:b", &[]).await, redis::Value::Nil);
    redis.release(NODE, &second, Duration::ZERO).await.unwrap();
    assert!(!is_granted(&redis, &second).await);
    redis.release(NODE, &first, Duration::ZERO).await.unwrap();
    assert!(is_granted(&redis, &second).await);
    redis.release_all(NodeId(2)).await.unwrap();
    assert!(!is_granted(&redis, &first).await);
    redis.release_all(NODE).await.unwrap();
    assert!(is_granted(&redis, &first).await);
}

#[tokio::test]
#[ignore = "needs Redis; use tests/run"]
async fn redis_renewal_takes_back_a_vanished_key_but_not_anothers() {
    let (redis, ours) = (private_redis(), holding(&["jöb\0"]));
    assert!(is_granted(&redis, &ours).await);
    assert_eq!(command(&redis, "DEL", "lock:jöb\0", &[]).await, redis::Value::Int(1));
    assert!(redis.renew(NODE, &ours).await.unwrap().is_empty());
    assert_eq!(command(&redis, "SET", "lock:jöb\0", &["app", "XX"]).await, redis::Value::Okay);
    assert_eq!(redis.renew(NODE, &ours).await.unwrap(), [ours[0].token]);
    redis.release_all(NODE).await.unwrap();
    assert!(matches!(
        &redis.acquire(NODE, &ours, false).await.unwrap()[..],
        [RedisGrant::Busy { holder: Some(_), .. }]
    ));
}

#[tokio::test]
#[ignore = "needs Redis; use tests/run"]
async fn an_emptied_redis_lets_no_second_holder_in() {
    let folder = tempfile::tempdir().unwrap();
    let settings = private_tables(TestDatabase::Sqlite, folder.path());
    let (store, redis) = (Store::open(&settings, Tables::Upgrade).await.unwrap(), private_redis());
    let locks = Locks { store: Some(store.for_locks()), redis: Some(redis.clone()), node: NODE };
    let ask = || LockRequest {
        lock: GateName::Lock("k".into()),
        token: Token::random(),
        node: NODE,
        holder: "first".into(),
        lease: Lease::DEFAULT,
    };
    let first = ask();
    let LockAnswer::Taken(before) = locks.take(&first).await.unwrap() else { panic!("busy") };
    command(&redis, "DEL", "lock:k", &[&redis.key("fence")]).await;
    assert_eq!(locks.take(&ask()).await.unwrap(), LockAnswer::HeldBy("first".into()));
    locks.release(&first.holding(), Duration::ZERO).await.unwrap();
    assert!(matches!(locks.take(&ask()).await.unwrap(), LockAnswer::Taken(after) if after > before));
}

async fn advance(
    redis: &Redis,
    host: &str,
    expression: &str,
    loaded_at: i64,
    handled_until: Time,
) -> WonTicks {
    let schedule = config(&format!("a schedule = '{expression}'")).schedules["a"].clone();
    let version = ScheduleVersion { spec: schedule.spec(), loaded_at: Time(loaded_at) };
    let cursor = Cursor::shared("a", Some(schedule), version);
    let request =
        CursorRequest { cursor: &cursor, handled_until: Some(handled_until), loaded_at: Time(loaded_at) };
    redis.win_ticks(host, host, redis.now().await.unwrap(), &[request]).await.unwrap().remove(0)
}

#[tokio::test]
#[ignore = "needs Redis; use tests/run"]
async fn a_redis_cursor_gives_each_span_to_one_host_until_that_has_saved_it() {
    let (redis, yearly) = (private_redis(), "@yearly");
    let start = advance(&redis, "one", yearly, 5, Time(1)).await;
    assert_eq!(start.from, start.until, "a missing cursor starts at now");
    command(&redis, "HSET", "cursor:a", &["until", "1000", "expected", "1500"]).await;
    let won = advance(&redis, "two", yearly, 5, Time(1000)).await;
    let lost = advance(&redis, "one", yearly, 5, start.until).await;
    assert_eq!(
        (won.from, lost.from, lost.skip_reason),
        (Time(1000), won.until, SkipReason::WonBy("two".into()))
    );
    let repeated = advance(&redis, "two", yearly, 5, Time(1000)).await;
    assert_eq!((repeated.from, repeated.until), (won.from, won.until));

    command(&redis, "HSET", "cursor:a", &["until", "2000"]).await;
    let older = advance(&redis, "three", "@monthly", 4, Time(1)).await;
    assert_eq!(
        (older.from, older.until),
        (Time(2000), Time(2000)),
        "an older version yields, and writes off nothing"
    );
    assert_eq!(advance(&redis, "four", "@monthly", 6, Time(1)).await.from, Time(2000));
}
