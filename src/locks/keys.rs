//! Redis locks: `SET NX PX` to a token, and nothing else done to the key without checking that token.

use super::{Redis, RedisError};
use crate::domain::gate::{GateName, Grant};
use crate::domain::ids::{Fence, NodeId, Token};
use crate::domain::{lease::Holding, time::millis};
use serde_json::{Value, json};
use std::time::Duration;

/// Takes all of a holder's keys or none, and extends those it has: so it acquires, repeats a request whose
/// reply was lost, renews, and takes back a key that vanished. Answers with a fence, or with the position and
/// value of a key that someone else has. `held` lets a dead node's keys be freed early.
const HOLD: &str = "
    local answers = {}
    for _, holder in ipairs(request.holders) do
        local answer
        for at, key in ipairs(holder.keys) do
            local value = redis.pcall('GET', key)
            if not answer and value and value ~= holder.value then
                answer = {at, type(value) == 'string' and value or ''}
            end
        end
        if not answer then
            for _, key in ipairs(holder.keys) do
                if not redis.call('SET', key, holder.value, 'NX', 'PX', holder.px) then
                    redis.call('PEXPIRE', key, holder.px)
                end
                redis.call('HSET', request.held, key, holder.value)
            end
            if redis.call('PTTL', request.held) < tonumber(holder.px) then
                redis.call('PEXPIRE', request.held, holder.px)
            end
            answer = {0, '0'}
            if request.fence ~= '' then
                local fence = math.max((redis.call('GET', request.fence) or 0) + 1, time[1] * 1000000 + time[2])
                answer[2] = string.format('%.0f', fence)
                redis.call('SET', request.fence, answer[2])
            end
        end
        answers[#answers + 1] = answer
    end
    return answers";

/// An expiry of zero deletes. It always writes, so that its success shows that Redis takes writes.
const RELEASE: &str = "
    redis.call('HDEL', request.held, '')
    for _, holder in ipairs(request.holders) do
        for _, key in ipairs(holder.keys) do
            if redis.pcall('GET', key) == holder.value then redis.call('PEXPIRE', key, request.linger) end
            if redis.call('HGET', request.held, key) == holder.value then redis.call('HDEL', request.held, key) end
        end
    end";

const RELEASE_ALL: &str = "
    local held = redis.call('HGETALL', request)
    for at = 1, #held, 2 do
        if redis.pcall('GET', held[at]) == held[at + 1] then redis.call('DEL', held[at]) end
    end
    redis.call('DEL', request)";

impl Redis {
    /// One grant for each holding. With `is_alone`, Redis draws the fences.
    pub async fn acquire(
        &self,
        node: NodeId,
        holdings: &[Holding],
        is_alone: bool,
    ) -> Result<Vec<Grant>, RedisError> {
        let answers =
            self.hold(node, holdings, if is_alone { self.key("fence") } else { String::new() }).await?;
        let grant = |(holding, (at, text)): (&Holding, (usize, Vec<u8>))| {
            let text = String::from_utf8_lossy(&text);
            let Some(gate) = at.checked_sub(1).and_then(|at| in_redis(holding).nth(at)) else {
                return Grant::Granted(Fence(text.parse().unwrap_or_default()));
            };
            let holder = match text.strip_prefix("cronce:") {
                None if text.starts_with("cronce-lock:") => Some("another `cronce lock`"),
                None => Some("application code, in Redis"),
                Some(theirs) => {
                    (is_alone && !theirs.starts_with(&format!("{}:", node.0))).then_some("another node")
                }
            };
            Grant::Busy { gate: gate.clone(), holder: holder.map(str::to_owned) }
        };
        Ok(holdings.iter().zip(answers).map(grant).collect())
    }

    /// Returns the tokens of which someone else now has a key.
    pub async fn renew(&self, node: NodeId, holdings: &[Holding]) -> Result<Vec<Token>, RedisError> {
        let answers = self.hold(node, holdings, String::new()).await?;
        Ok(holdings
            .iter()
            .zip(answers)
            .filter(|(_, (at, _))| *at != 0)
            .map(|(holding, _)| holding.token)
            .collect())
    }

    pub async fn release(
        &self,
        node: NodeId,
        holdings: &[Holding],
        linger: Duration,
    ) -> Result<(), RedisError> {
        let linger = millis(linger).to_string();
        self.script(
            RELEASE,
            json!({ "held": self.held(node), "holders": self.holders(node, holdings), "linger": linger }),
        )
        .await
    }

    pub async fn release_all(&self, node: NodeId) -> Result<(), RedisError> {
        self.script(RELEASE_ALL, self.held(node)).await
    }

    async fn hold(
        &self,
        node: NodeId,
        holdings: &[Holding],
        fence: String,
    ) -> Result<Vec<(usize, Vec<u8>)>, RedisError> {
        self.script(
            HOLD,
            json!({ "held": self.held(node), "holders": self.holders(node, holdings), "fence": fence }),
        )
        .await
    }

    fn held(&self, node: NodeId) -> String {
        self.key(format_args!("held:{}", node.0))
    }

    fn holders(&self, node: NodeId, holdings: &[Holding]) -> Value {
        let holder = |holding: &Holding| {
            json!({
                "keys": in_redis(holding).map(|lock| self.key(lock.as_str())).collect::<Vec<_>>(),
                "value": format!("{}:{}:{}", self.tag, node.0, holding.token.0),
                "px": millis(holding.lease.length()).to_string(),
            })
        };
        holdings.iter().map(holder).collect()
    }
}

fn in_redis(holding: &Holding) -> impl Iterator<Item = &GateName> {
    holding.locks.iter().filter(|lock| lock.is_in_redis())
}
