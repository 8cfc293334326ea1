//! Runs Lua in Redis. A script may touch only the keys that its call declares.

use super::client::{Redis, RedisError};
use redis::{FromRedisValue, Script};
use serde::Serialize;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// Gives each script `request`, its decoded argument, and `now`, Redis's clock in milliseconds.
const OPENING: &str = "
    local request = cjson.decode(ARGV[1])
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)";

/// A Redis at `maxmemory` refuses a script only if its first write takes memory. So one that stores something
/// begins with a deletion, and the few bytes of a lock are still accepted. `run` adds a last key for this, which
/// never exists and which the script's body does not see.
const FIRST_WRITE: &str = "redis.call('HDEL', table.remove(KEYS), '')";

pub struct Lua {
    body: &'static str,
    takes_memory: bool,
    whole: OnceLock<(String, Script)>,
}

impl Lua {
    pub const fn new(body: &'static str) -> Self {
        Self { body, takes_memory: false, whole: OnceLock::new() }
    }

    /// For a script that must store something even while Redis is full.
    pub const fn storing(body: &'static str) -> Self {
        Self { body, takes_memory: true, whole: OnceLock::new() }
    }

    fn whole(&self) -> &(String, Script) {
        self.whole.get_or_init(|| {
            let text = [OPENING, if self.takes_memory { FIRST_WRITE } else { "" }, self.body].join("\n");
            let script = Script::new(&text);
            (text, script)
        })
    }
}

/// The keys of one call.
#[derive(Default)]
pub struct Keys(Vec<String>);

impl Keys {
    /// Returns the key's position in `KEYS`, which is how the request refers to it.
    pub fn declare(&mut self, key: String) -> usize {
        self.0.push(key);
        self.0.len()
    }
}

impl FromIterator<String> for Keys {
    fn from_iter<I: IntoIterator<Item = String>>(keys: I) -> Self {
        Self(keys.into_iter().collect())
    }
}

impl Redis {
    /// Sends only the script's hash, if it can. The text goes by `EVAL`, and not by `SCRIPT LOAD` as the crate would
    /// send it, since that is all that some ACL users may run.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        lua: &Lua,
        mut keys: Keys,
        request: impl Serialize,
    ) -> Result<T, RedisError> {
        if lua.takes_memory {
            keys.declare(self.key("unused"));
        }
        let ((text, script), request) = (lua.whole(), serde_json::to_string(&request).unwrap_or_default());
        let command = |name, script: &str| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(keys.0.len()).arg(&keys.0).arg(&request);
            command
        };
        self.in_time_or_reconnect(async {
            if !self.is_evalsha_forbidden.load(Relaxed) {
                match self.send(&command("EVALSHA", script.get_hash())).await {
                    Err(error) if error.code() == Some("NOSCRIPT") => {}
                    Err(error) if error.to_string().to_lowercase().contains("evalsha") => {
                        self.is_evalsha_forbidden.store(true, Relaxed);
                    }
                    result => return result,
                }
            }
            self.send(&command("EVAL", text)).await
        })
        .await
    }
}
