//! The connection to Redis: every call has a deadline, and any failure means a new connection.

use crate::domain::{gate::name::GateName, settings::RedisSettings};
use futures_util::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue};
use serde::Serialize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(2);
/// A subscription is silent when all is well, so it is pinged.
const PING_EVERY: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("Redis at {server}: {cause}")]
pub struct RedisError {
    server: String,
    cause: String,
    /// Waiting will not help: the URL or the password is wrong.
    pub is_misconfiguration: bool,
}

#[derive(Clone)]
pub struct Redis {
    client: Client,
    /// Begins the value of each key taken. It tells nodes whether the holder also has a row in `cron_locks`.
    pub(super) tag: &'static str,
    /// Whether it holds overlap locks too, as it must where hosts share no database.
    holds_overlap_locks: bool,
    settings: Arc<RedisSettings>,
    connection: Arc<Mutex<Option<MultiplexedConnection>>>,
}

impl Redis {
    /// Connects at its first use.
    pub fn new(settings: &RedisSettings) -> Result<Self, RedisError> {
        let client = Client::open(settings.url.expose()).map_err(|error| failure(settings, &error))?;
        let settings = Arc::new(settings.clone());
        Ok(Self { client, tag: "cronce", holds_overlap_locks: true, settings, connection: Arc::default() })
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

    /// Like [`Self::script`], for Lua that writes. A Redis at `maxmemory` refuses a script only if its first write
    /// takes memory. So this one begins with a deletion, and the few bytes of a lock are still accepted.
    pub(super) async fn writing_script<T: FromRedisValue>(
        &self,
        lua: &str,
        request: impl Serialize,
    ) -> Result<T, RedisError> {
        self.script(&format!("redis.call('HDEL', ARGV[2], '') {lua}"), request).await
    }

    /// Runs Lua in which `request` is the decoded argument, and `now` is Redis's clock in milliseconds.
    pub(super) async fn script<T: FromRedisValue>(
        &self,
        lua: &str,
        request: impl Serialize,
    ) -> Result<T, RedisError> {
        let lua = format!(
            "local request = cjson.decode(ARGV[1])
             local time = redis.call('TIME')
             local now = time[1] * 1000 + math.floor(time[2] / 1000)
             {lua}"
        );
        let request = serde_json::to_string(&request).unwrap_or_default();
        self.call(redis::cmd("EVAL").arg(lua).arg(0).arg(request).arg(self.key("unused"))).await
    }

    /// If the kept connection has broken, the command is sent again on a new one. All of ours are safe to repeat.
    pub(super) async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, RedisError> {
        let calling = async {
            let kept = self.connection().clone();
            if let Some(mut connection) = kept {
                match command.query_async(&mut connection).await {
                    Err(error) if error.is_io_error() || error.is_connection_dropped() => {}
                    result => return result,
                }
            }
            let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
            let mut connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
            *self.connection() = Some(connection.clone());
            command.query_async(&mut connection).await
        };
        self.in_time(calling).await.inspect_err(|_| *self.connection() = None)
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

    /// Passes on messages until the connection breaks. An empty one comes first, since some may have been missed.
    pub async fn subscribe(&self, channel: &str, heard: impl Fn(&str)) -> Result<(), RedisError> {
        let (mut sink, mut stream) = self.in_time(self.client.get_async_pubsub()).await?.split();
        self.in_time(sink.subscribe(self.key(channel))).await?;
        heard("");
        loop {
            match tokio::time::timeout(PING_EVERY, stream.next()).await {
                Ok(Some(message)) => heard(&String::from_utf8_lossy(message.get_payload_bytes())),
                Ok(None) => return Ok(()),
                Err(_) => self.in_time(sink.ping::<redis::Value>()).await.map(drop)?,
            }
        }
    }

    /// The crate's own timeout does not cover connecting.
    async fn in_time<T>(&self, work: impl Future<Output = redis::RedisResult<T>>) -> Result<T, RedisError> {
        let timed_out = || std::io::Error::other(format!("no answer within {TIMEOUT:?}")).into();
        let result = tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| Err(timed_out()));
        result.map_err(|error| failure(&self.settings, &error))
    }

    fn connection(&self) -> MutexGuard<'_, Option<MultiplexedConnection>> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn failure(settings: &RedisSettings, error: &redis::RedisError) -> RedisError {
    let is_misconfiguration =
        matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"));
    RedisError { server: settings.to_string(), cause: explain(error.to_string()), is_misconfiguration }
}

/// Redis quotes the whole script where it does not know `EVAL`, and does not say which command an ACL forbids in one.
fn explain(cause: String) -> String {
    if cause.contains("unknown command") {
        let refusal = cause.split(", with args").next().unwrap_or_default();
        format!("{refusal}; `url` must name a primary, not a Sentinel")
    } else if cause.contains("can't run this command") {
        "its user may not run a command that cronce's scripts need, such as TIME".to_owned()
    } else {
        cause
    }
}
