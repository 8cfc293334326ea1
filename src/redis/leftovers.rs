//! Deletes what types and hosts that have gone leave in Redis, where hosts share only that.

use super::client::{Redis, RedisError};
use super::script::{Keys, Lua};
use crate::domain::time::millis;
use serde_json::json;
use std::time::Duration;

/// Keeps each script short. It is even, so that no pair of keys is split.
const BATCH: usize = 256;

/// A cursor goes if the tick that it expects has long passed, since then no host fires it. Otherwise only the spans
/// go of the hosts that have long stopped asking for ticks.
static PRUNE_CURSORS: Lua = Lua::new(
    "
    for _, key in ipairs(KEYS) do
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
    end",
);

/// The keys come in pairs: a type's last success, and its alert.
/// Another host may still watch the type, so a recent success stays.
static PRUNE_ALERTS: Lua = Lua::new(
    "
    for at = 1, #KEYS, 2 do
        if (tonumber(redis.call('GET', KEYS[at])) or 0) < now - request.kept_for then
            redis.call('DEL', KEYS[at], KEYS[at + 1])
        end
    end",
);

impl Redis {
    pub async fn prune_leftovers(
        &self,
        cursors: &[String],
        forgotten_types: impl Iterator<Item = &String>,
        kept_for: Duration,
    ) -> Result<(), RedisError> {
        let cursors: Vec<String> =
            cursors.iter().map(|name| self.key(format_args!("cursor:{name}"))).collect();
        let alert_keys = |name| ["success", "alert"].map(|kind| self.key(format_args!("{kind}:{name}")));
        let alerts = forgotten_types.flat_map(alert_keys).collect();
        for (script, keys) in [(&PRUNE_CURSORS, cursors), (&PRUNE_ALERTS, alerts)] {
            for keys in keys.chunks(BATCH) {
                let keys: Keys = keys.iter().cloned().collect();
                self.run::<()>(script, keys, json!({ "kept_for": millis(kept_for) })).await?;
            }
        }
        Ok(())
    }
}
