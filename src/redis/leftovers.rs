//! Deletes what types and hosts that have gone leave in Redis, where hosts share only that.

use super::client::{Redis, RedisError};
use crate::domain::time::millis;
use serde_json::json;
use std::time::Duration;

/// Keeps each script short.
const BATCH: usize = 256;

/// A cursor goes if the tick that it expects has long passed, since then no host fires it. Otherwise only the spans
/// go of the hosts that have long stopped asking for ticks.
const PRUNE_CURSORS: &str = "
    for _, key in ipairs(request.keys) do
        local stored = redis.call('HMGET', key, 'expected', 'until')
        if stored[1] and tonumber(stored[1]) < now - request.kept_for then
            redis.call('DEL', key)
        elseif stored[2] then
            local fields = redis.call('HGETALL', key)
            for at = 1, #fields, 2 do
                local host = string.match(fields[at], '^to:(.*)')
                if host and tonumber(fields[at + 1]) < tonumber(stored[2]) - request.kept_for then
                    redis.call('HDEL', key, 'to:' .. host, 'from:' .. host)
                end
            end
        end
    end";

/// Another host may still watch the type, so a recent success stays.
const PRUNE_ALERTS: &str = "
    for _, keys in ipairs(request.keys) do
        if (tonumber(redis.call('GET', keys[1])) or 0) < now - request.kept_for then
            redis.call('DEL', keys[1], keys[2])
        end
    end";

impl Redis {
    pub async fn prune_leftovers(
        &self,
        cursors: &[String],
        forgotten_types: impl Iterator<Item = &String>,
        kept_for: Duration,
    ) -> Result<(), RedisError> {
        let cursors: Vec<_> =
            cursors.iter().map(|name| json!(self.key(format_args!("cursor:{name}")))).collect();
        let alert_keys =
            |name| json!(["success", "alert"].map(|kind| self.key(format_args!("{kind}:{name}"))));
        for (script, keys) in
            [(PRUNE_CURSORS, cursors), (PRUNE_ALERTS, forgotten_types.map(alert_keys).collect())]
        {
            for keys in keys.chunks(BATCH) {
                self.script::<()>(script, json!({ "keys": keys, "kept_for": millis(kept_for) })).await?;
            }
        }
        Ok(())
    }
}
