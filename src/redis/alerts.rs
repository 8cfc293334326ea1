//! What hosts with no shared database keep in Redis for `expect_success_within`.

use super::client::{Redis, RedisError};
use super::script::{Keys, Lua};
use crate::domain::time::Time;
use serde_json::json;

static MERGE_SUCCESS: Lua = Lua::storing(
    "
    local latest = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, request.at)
    redis.call('SET', KEYS[1], latest)
    return latest",
);

static WIN_ALERT: Lua = Lua::storing(
    "
    local stored = redis.call('HMGET', KEYS[1], 'since', 'by')
    if stored[1] == request.since then return stored[2] == request.me end
    redis.call('HSET', KEYS[1], 'since', request.since, 'by', request.me)
    return true",
);

impl Redis {
    /// Offers this host's last success of a type, and returns the latest of any host.
    pub async fn merge_success(&self, job_type: &str, at: Time) -> Result<Time, RedisError> {
        let key = self.key(format_args!("success:{job_type}"));
        self.run(&MERGE_SUCCESS, Keys::from_iter([key]), json!({ "at": at.0 })).await.map(Time)
    }

    /// Whether the host whose database is `me` is the one to raise the alert for a type that last succeeded at `since`.
    pub async fn win_alert(&self, me: &str, job_type: &str, since: Time) -> Result<bool, RedisError> {
        let key = self.key(format_args!("alert:{job_type}"));
        self.run(&WIN_ALERT, Keys::from_iter([key]), json!({ "me": me, "since": since.0.to_string() })).await
    }
}
