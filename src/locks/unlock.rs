//! Frees a lock that `cronce lock --hold` has left behind.

use super::handle::{BackendError, Locks};
use crate::domain::gate::{lease::Holding, lease::Lease, name::GateName, state::Holder};
use crate::domain::ids::NodeId;
use crate::redis::KeyHolder;
use crate::runner::presence::has_died_here;
use std::time::Duration;

/// How the description of a holder begins if it is no job.
pub const COMMAND_HOLDER: &str = "`cronce lock`";

pub enum Unlock {
    WasFree,
    /// With the holder, in words.
    Freed(String),
    /// With the reason, and what to do instead.
    Refused(String),
}

impl Locks {
    /// With `force`, a `cronce lock` that has not ended its hold is taken for dead.
    pub async fn unlock(&self, key: &str, force: bool) -> Result<Unlock, BackendError> {
        let lock = GateName::Lock(key.to_owned());
        let by_row = match &self.store {
            Some(store) => store.holder_of(&lock).await?,
            None => None,
        };
        let by_redis = match &self.redis {
            Some(redis) => redis.holder_of(&lock).await?,
            None => None,
        };
        if let Some(why) = refusal(by_row.as_ref(), by_redis.as_ref(), force).await {
            return Ok(Unlock::Refused(format!("{lock} is held by {why}")));
        }
        if let Some((redis, holder)) = self.redis.as_ref().zip(by_redis.as_ref()) {
            redis.take_from(&lock, holder).await?;
        }
        if let Some((store, holder)) = self.store.as_ref().zip(by_row.as_ref()) {
            let holding =
                Holding { token: holder.token, job: None, locks: vec![lock], lease: Lease::SHORTEST };
            store.release_locks(&holding, Duration::ZERO).await?;
        }
        let holder = by_row.map(|it| it.description).or(by_redis.map(|_| COMMAND_HOLDER.to_owned()));
        Ok(holder.map_or(Unlock::WasFree, Unlock::Freed))
    }
}

/// A process that has ended its command takes its node off the row, and the key off its list in Redis.
async fn refusal(by_row: Option<&Holder>, by_redis: Option<&KeyHolder>, force: bool) -> Option<String> {
    let (node, holder) = match (by_row, by_redis) {
        (_, Some(KeyHolder { node: None, .. })) => return Some("application code, in Redis".to_owned()),
        (Some(Holder { description, .. }), _) if !description.starts_with(COMMAND_HOLDER) => {
            return Some(format!("{description}; to free it, cancel that job"));
        }
        (Some(holder), _) => (holder.node?, holder.description.as_str()),
        (None, key) => (
            key.filter(|key| key.is_renewed)?.node?,
            "a job or a `cronce lock` that this database does not know",
        ),
    };
    let is_dead = force || is_dead_here(node).await;
    (!is_dead)
        .then(|| format!("{holder}, which may still be running; stop it, or if it is gone, pass --force"))
}

async fn is_dead_here(node: NodeId) -> bool {
    tokio::task::spawn_blocking(move || has_died_here(node)).await.unwrap_or(false)
}
