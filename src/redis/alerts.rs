//! What hosts with no shared database keep in Redis for `expect_success_within`.

use super::client::{Redis, RedisError};
use crate::domain::time::Time;
use serde_json::json;

const MERGE_SUCCESS: &str = "
    local latest = math.max(tonumber(redis.call('GET', request.key)) or 0, request.at)
    redis.call('SET', request.key, latest)
    return latest";

const WIN_ALERT: &str = "
    local stored = redis.call('HMGET', request.key, 'since', 'by')
    if stored[1] == request.since then return stored[2] == request.me end
    redis.call('HSET', request.key, 'since', request.since, 'by', request.me)
    return true";

impl Redis {
    /// Offers this host's last success of a type, and returns the latest of any host.
    pub async fn merge_success(&self, job_type: &str, at: Time) -> Result<Time, RedisError> {
        let key = self.key(format_args!("success:{job_type}"));
        self.writing_script(MERGE_SUCCESS, json!({ "key": key, "at": at.0 })).await.map(Time)
    }

    /// Whether the host whose database is `me` is the one to raise the alert for a type that last succeeded at `since`.
    pub async fn win_alert(&self, me: &str, job_type: &str, since: Time) -> Result<bool, RedisError> {
        let key = self.key(format_args!("alert:{job_type}"));
        self.writing_script(WIN_ALERT, json!({ "key": key, "me": me, "since": since.0.to_string() })).await
    }
}
