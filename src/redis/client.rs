//! The connection to Redis: every call has a deadline, and any failure means a new connection.

use super::primary::{Primary, without_timeouts};
use crate::domain::{gate::name::GateName, settings::RedisSettings, tls};
use futures_util::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, ConnectionAddr, ErrorKind, FromRedisValue, RedisResult};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicBool};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(2);
/// A subscription is silent when all is well, so it is pinged.
const PING_EVERY: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("Redis at {server}: {cause}")]
pub struct RedisError {
    server: String,
    cause: String,
    /// Waiting will not help: the URL, the password or the kind of server is wrong.
    pub is_misconfiguration: bool,
}

#[derive(Clone)]
pub struct Redis {
    primary: Arc<Primary>,
    /// Begins the value of each key taken. It tells nodes whether the holder also has a row in `cron_locks`.
    pub(super) tag: &'static str,
    /// Whether it holds overlap locks too, as it must where hosts share no database.
    holds_overlap_locks: bool,
    settings: Arc<RedisSettings>,
    connection: Arc<Mutex<Option<KeptConnection>>>,
    pub(super) is_evalsha_forbidden: Arc<AtomicBool>,
}

#[derive(Clone)]
struct KeptConnection {
    address: ConnectionAddr,
    connection: MultiplexedConnection,
}

impl Redis {
    /// Connects at its first use.
    pub fn new(settings: &RedisSettings) -> Result<Self, RedisError> {
        Ok(Self {
            primary: Arc::new(Primary::new(&settings.url).map_err(|error| failure(settings, &error))?),
            tag: "cronce",
            holds_overlap_locks: true,
            settings: Arc::new(settings.clone()),
            connection: Arc::default(),
            is_evalsha_forbidden: Arc::default(),
        })
    }

    /// For hosts that share a database. Redis then holds only the locks that application code can hold too, so
    /// that no schedule depends on it.
    pub fn beside_shared_database(self) -> Self {
        Self { holds_overlap_locks: false, ..self }
    }

    /// It never holds the Reaper's lock, since recovery must go on while Redis is down.
    pub fn holds(&self, lock: &GateName) -> bool {
        lock.is_lock_key() || (self.holds_overlap_locks && matches!(lock, GateName::Overlap(_)))
    }

    /// For a `cronce lock` that has no database, and so no row.
    pub fn without_database(self) -> Self {
        Self { tag: "cronce-lock", ..self }
    }

    pub fn with_own_connection(&self) -> Self {
        Self { connection: Arc::default(), ..self.clone() }
    }

    pub(super) fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}:{name}", self.settings.prefix)
    }

    pub(super) async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, RedisError> {
        self.in_time_or_reconnect(self.send(command)).await
    }

    /// For work that uses [`Self::send`]. After a failure, the next call gets a new connection.
    pub(super) async fn in_time_or_reconnect<T>(
        &self,
        work: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, RedisError> {
        self.in_time(work).await.inspect_err(|_| *self.connection() = None)
    }

    /// If the kept connection has broken, or its server has become a replica, the command is sent again on a new
    /// one. All of ours are safe to repeat.
    pub(super) async fn send<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let kept = self.connection().clone().filter(|kept| !self.primary.has_left(&kept.address));
        if let Some(KeptConnection { mut connection, .. }) = kept {
            match command.query_async(&mut connection).await {
                Err(error) if error.is_io_error() || error.is_connection_dropped() => {}
                Err(error) if error.code() == Some("READONLY") => {}
                result => return result,
            }
        }
        let client = self.primary.find().await?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&without_timeouts()).await?;
        let address = client.get_connection_info().addr().clone();
        *self.connection() = Some(KeptConnection { address, connection: connection.clone() });
        command.query_async(&mut connection).await
    }

    /// Moves every connection to the primary that the Sentinels name now, since the old one may go on answering.
    /// Without Sentinels it does nothing.
    pub async fn follow_failover(&self) -> Result<(), RedisError> {
        self.primary.ask_sentinels().await.map_err(|error| failure(&self.settings, &error))
    }

    /// Says so if Redis may drop a lock to free memory, or will not tell.
    pub async fn eviction_warning(&self) -> Option<String> {
        let info: String = self.call(redis::cmd("INFO").arg("memory")).await.unwrap_or_default();
        match info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:")).map(str::trim) {
            Some("noeviction") => None,
            Some(policy) => {
                Some(format!("Redis's eviction policy is {policy}, which can drop locks; use noeviction"))
            }
            None => Some("Redis hides its eviction policy; any but noeviction can drop locks".to_owned()),
        }
    }

    pub async fn publish(&self, channel: &str, message: &str) -> Result<(), RedisError> {
        self.call::<i64>(redis::cmd("PUBLISH").arg(self.key(channel)).arg(message)).await.map(drop)
    }

    /// Passes on messages until the connection breaks or the primary moves. An empty one comes first, since some
    /// may have been missed.
    pub async fn subscribe(&self, channel: &str, heard: impl Fn(&str)) -> Result<(), RedisError> {
        let client = self.in_time(self.primary.find()).await?;
        let (mut sink, mut stream) = self.in_time(client.get_async_pubsub()).await?.split();
        self.in_time(sink.subscribe(self.key(channel))).await?;
        heard("");
        while !self.primary.has_left(client.get_connection_info().addr()) {
            match tokio::time::timeout(PING_EVERY, stream.next()).await {
                Ok(Some(message)) => heard(&String::from_utf8_lossy(message.get_payload_bytes())),
                Ok(None) => return Ok(()),
                Err(_) => self.in_time(sink.ping::<redis::Value>()).await.map(drop)?,
            }
        }
        Ok(())
    }

    /// The crate's own timeout does not cover connecting.
    async fn in_time<T>(&self, work: impl Future<Output = RedisResult<T>>) -> Result<T, RedisError> {
        let timed_out = || std::io::Error::other(format!("no answer within {TIMEOUT:?}")).into();
        let result = tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| Err(timed_out()));
        result.map_err(|error| {
            let mut failure = failure(&self.settings, &error);
            failure.server.extend(self.primary.culprit().map(|culprit| format!(" ({culprit})")));
            failure
        })
    }

    fn connection(&self) -> MutexGuard<'_, Option<KeptConnection>> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn failure(settings: &RedisSettings, error: &redis::RedisError) -> RedisError {
    let is_misconfiguration =
        matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
            || is_from_cluster(error);
    RedisError { server: settings.to_string(), cause: explain(error), is_misconfiguration }
}

fn is_from_cluster(error: &redis::RedisError) -> bool {
    matches!(error.code(), Some("CROSSSLOT" | "MOVED" | "ASK" | "CLUSTERDOWN"))
        || error.to_string().contains("in cluster mode")
}

fn explain(error: &redis::RedisError) -> String {
    let cause = error.to_string().trim_end_matches(" - InvalidClientConfig").to_owned();
    if is_from_cluster(error) {
        "it is a node of a Redis Cluster, which cronce does not support; use one primary, or Sentinel"
            .to_owned()
    } else if cause.contains("unknown command") {
        // Redis quotes the arguments too, among which is a whole script.
        let refusal = cause.split(", with args").next().unwrap_or_default();
        format!(
            "{refusal}; redis:// must name a primary, not a Sentinel, and redis+sentinel:// only Sentinels"
        )
    } else if cause.contains("can't run this command") {
        // Redis does not say which command an ACL forbids in a script.
        "its user may not run a command that cronce's scripts need, such as TIME".to_owned()
    } else if error.code() == Some("NOAUTH") {
        format!(
            "{cause}; write redis://:PASSWORD@HOST, with the colon, and a Sentinel's own as `sentinel_password`"
        )
    } else {
        tls::explain(cause, &tls::Fixes::GENERAL)
    }
}
