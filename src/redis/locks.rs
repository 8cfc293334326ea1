//! Redis locks: `SET NX PX` to a token, and nothing else done to the key without checking that token.

use super::client::{Redis, RedisError};
use super::script::{Keys, Lua};
use crate::domain::gate::{grant::RedisGrant, lease::Holding, lease::Lease, name::GateName};
use crate::domain::ids::{Fence, NodeId, Token};
use crate::domain::time::millis;
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};

/// Takes all of a holder's keys or none, and extends those that it already has. So the one script acquires, renews,
/// takes back a key that vanished, and is safe to repeat: a `SET NX` that timed out may have taken the key.
///
/// For each holder it answers `{0, fence}`, or the position from 1 and the value of a key that someone else has.
/// It lists the node's keys in the hash `held`, so that they can be freed at once if the node dies.
static HOLD: Lua = Lua::storing(
    "
    local answers, held, fence_key = {}, KEYS[request.held], KEYS[request.fence]
    for _, holder in ipairs(request.holders) do
        local answer
        for at, position in ipairs(holder.keys) do
            local value = redis.pcall('GET', KEYS[position])
            if not answer and value and value ~= holder.value then
                answer = {at, type(value) == 'string' and value or ''}
            end
        end
        if not answer then
            for _, position in ipairs(holder.keys) do
                local key = KEYS[position]
                if not redis.call('SET', key, holder.value, 'NX', 'PX', holder.px) then
                    redis.call('PEXPIRE', key, holder.px)
                end
                redis.call('HSET', held, key, holder.value)
            end
            if redis.call('PTTL', held) < tonumber(holder.px) then
                redis.call('PEXPIRE', held, holder.px)
            end
            answer = {0, '0'}
            if fence_key then
                local fence = math.max((redis.call('GET', fence_key) or 0) + 1, time[1] * 1000000 + time[2])
                answer[2] = string.format('%.0f', fence)
                redis.call('SET', fence_key, answer[2])
            end
        end
        answers[#answers + 1] = answer
    end
    return answers",
);

/// Lets a holder's keys expire after `linger`, which deletes them if that is zero.
static RELEASE: Lua = Lua::new(
    "
    local held = KEYS[request.held]
    for _, holder in ipairs(request.holders) do
        for _, position in ipairs(holder.keys) do
            local key = KEYS[position]
            if redis.pcall('GET', key) == holder.value then redis.call('PEXPIRE', key, request.linger) end
            if redis.call('HGET', held, key) == holder.value then redis.call('HDEL', held, key) end
        end
    end",
);

/// The request has the value that each key must still have. The node's list of them is the last key.
static RELEASE_LISTED: Lua = Lua::new(
    "
    for position, value in ipairs(request) do
        if redis.pcall('GET', KEYS[position]) == value then redis.call('DEL', KEYS[position]) end
    end
    redis.call('DEL', KEYS[#KEYS])",
);

/// Deletes the key if it still has the value in the request.
static TAKE_AWAY: Lua =
    Lua::new("if redis.pcall('GET', KEYS[1]) == request then redis.call('DEL', KEYS[1]) end");

/// Whoever has a lock's key.
pub struct KeyHolder {
    value: String,
    /// `None` for application code.
    pub node: Option<NodeId>,
    /// False once the key only outlasts its process, under `--hold`.
    pub is_renewed: bool,
}

impl Redis {
    pub async fn holder_of(&self, lock: &GateName) -> Result<Option<KeyHolder>, RedisError> {
        let key = self.key(lock.stored());
        let value: Option<Vec<u8>> = self.call(redis::cmd("GET").arg(&key)).await?;
        let Some(value) = value.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()) else {
            return Ok(None);
        };
        let node = match *Vec::from_iter(value.split(':')) {
            ["cronce" | "cronce-lock", node, _] => node.parse().ok().map(NodeId),
            _ => None,
        };
        let listed: Option<String> = match node {
            Some(node) => self.call(redis::cmd("HGET").arg(self.held(node)).arg(&key)).await?,
            None => None,
        };
        Ok(Some(KeyHolder { is_renewed: listed.as_ref() == Some(&value), value, node }))
    }

    pub async fn take_from(&self, lock: &GateName, holder: &KeyHolder) -> Result<(), RedisError> {
        self.run(&TAKE_AWAY, Keys::from_iter([self.key(lock.stored())]), &holder.value).await
    }

    /// One grant for each holding. Redis `draws_fences` where hosts share no database that could.
    pub async fn acquire(
        &self,
        node: NodeId,
        holdings: &[Holding],
        draws_fences: bool,
    ) -> Result<Vec<RedisGrant>, RedisError> {
        let answers = self.hold(node, holdings, draws_fences).await?;
        let grant = |(holding, (position, text)): (&Holding, (usize, Vec<u8>))| {
            let text = String::from_utf8_lossy(&text);
            match position.checked_sub(1).and_then(|at| self.locks_of(holding).nth(at)) {
                None => RedisGrant::Granted(text.parse().ok().filter(|_| draws_fences).map(Fence)),
                Some(lock) => RedisGrant::Busy {
                    lock: lock.clone(),
                    holder: describe_holder(&text, node, draws_fences).map(str::to_owned),
                },
            }
        };
        Ok(holdings.iter().zip(answers).map(grant).collect())
    }

    /// Returns the tokens of which someone else now has a key.
    pub async fn renew(&self, node: NodeId, holdings: &[Holding]) -> Result<Vec<Token>, RedisError> {
        let answers = self.hold(node, holdings, false).await?;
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
        let mut keys = Keys::default();
        let (held, holders) = (keys.declare(self.held(node)), self.holders(node, holdings, &mut keys));
        let request = json!({ "held": held, "holders": holders, "linger": millis(linger).to_string() });
        self.run(&RELEASE, keys, request).await
    }

    /// Frees the keys of a dead node. Since it is dead, its list cannot grow between the two calls.
    pub async fn release_all(&self, node: NodeId) -> Result<(), RedisError> {
        let listed: BTreeMap<String, String> = self.call(redis::cmd("HGETALL").arg(self.held(node))).await?;
        let keys = listed.keys().cloned().chain([self.held(node)]).collect();
        self.run(&RELEASE_LISTED, keys, Vec::from_iter(listed.values())).await
    }

    /// Takes and frees a lock of the node's own. A ping would also pass on a replica or a Sentinel, or for a user
    /// who may not run what the scripts do.
    pub async fn check(&self, node: NodeId) -> Result<(), RedisError> {
        let locks = vec![GateName::Lock(format!("cronce-check-{}", node.0))];
        let own = [Holding { token: Token(0), job: None, locks, lease: Lease::SHORTEST }];
        self.acquire(node, &own, false).await?;
        self.release(node, &own, Duration::ZERO).await
    }

    fn locks_of<'a>(&self, holding: &'a Holding) -> impl Iterator<Item = &'a GateName> {
        holding.locks.iter().filter(|lock| self.holds(lock))
    }

    async fn hold(
        &self,
        node: NodeId,
        holdings: &[Holding],
        draws_fences: bool,
    ) -> Result<Vec<(usize, Vec<u8>)>, RedisError> {
        let mut keys = Keys::default();
        let (held, holders) = (keys.declare(self.held(node)), self.holders(node, holdings, &mut keys));
        // Lua counts from 1, so position 0 has no key.
        let fence = if draws_fences { keys.declare(self.key("fence")) } else { 0 };
        self.run(&HOLD, keys, json!({ "held": held, "holders": holders, "fence": fence })).await
    }

    fn held(&self, node: NodeId) -> String {
        self.key(format_args!("held:{}", node.0))
    }

    fn holders(&self, node: NodeId, holdings: &[Holding], keys: &mut Keys) -> Value {
        let holder = |holding: &Holding| {
            json!({
                "keys": self.locks_of(holding).map(|lock| keys.declare(self.key(lock.stored()))).collect::<Vec<_>>(),
                "value": format!("{}:{}:{}", self.tag, node.0, holding.token.0),
                "px": millis(holding.lease.length()).to_string(),
            })
        };
        holdings.iter().map(holder).collect()
    }
}

/// Who a key's value says holds it. `None` for a node that has the lock's row in the asker's own database.
fn describe_holder(value: &str, asker: NodeId, is_redis_alone: bool) -> Option<&'static str> {
    match value.strip_prefix("cronce:") {
        Some(node_and_token) if is_redis_alone && !node_and_token.starts_with(&format!("{}:", asker.0)) => {
            Some("another node")
        }
        Some(_) => None,
        None if value.starts_with("cronce-lock:") => Some("another `cronce lock`"),
        None => Some("application code, in Redis"),
    }
}
