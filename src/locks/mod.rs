//! Lock grants. A holder takes the Redis key, if there is a Redis, and then always its `cron_locks` row,
//! so that a Redis that restarts empty cannot let a second holder in.

mod keys;
mod redis;
mod shared_state;
#[cfg(test)]
mod tests;

pub use self::redis::{Redis, RedisError};
pub use shared_state::CursorRequest;

use crate::domain::gate::Grant;
use crate::domain::ids::{Fence, NodeId};
use crate::domain::lease::Holding;
use crate::domain::settings::Stores;
use crate::store::{LockRequest, Store, StoreError, Tables};
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

/// The locks of one node. At least one of the stores is set.
#[derive(Clone)]
pub struct Locks {
    pub store: Option<Store>,
    pub redis: Option<Redis>,
    pub node: NodeId,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Taken {
    Held(Fence),
    /// With the holder, in words.
    Busy(String),
}

impl Locks {
    /// For a process that only holds or frees locks, and may have no database.
    pub async fn open(stores: &Stores, tables: Tables, node: NodeId) -> Result<Self, LockError> {
        let store = match &stores.database {
            Some(settings) => Some(Store::open(settings, tables).await?),
            None => None,
        };
        let redis = stores.redis.as_ref().map(Redis::new).transpose()?;
        let redis = if store.is_none() { redis.map(Redis::without_database) } else { redis };
        Ok(Self { store, redis, node })
    }

    /// Whether hosts share no database, so that Redis alone knows who holds a lock.
    pub fn is_redis_alone(&self) -> bool {
        self.redis.is_some() && self.store.as_ref().is_none_or(Store::is_sqlite)
    }

    /// Redis, if it holds any of these locks.
    pub fn redis_for(&self, holding: &Holding) -> Option<&Redis> {
        self.redis.as_ref().filter(|_| holding.locks.iter().any(|lock| lock.is_in_redis()))
    }

    /// Takes a lock that belongs to no job. After an error, it must be released.
    pub async fn take(&self, request: &LockRequest) -> Result<Taken, LockError> {
        let holding = [request.holding()];
        let redis = self.redis_for(&holding[0]);
        let grant = match redis {
            Some(redis) => redis.acquire(self.node, &holding, self.is_redis_alone()).await?.pop(),
            None => None,
        };
        let granted = match grant {
            Some(Grant::Granted(fence)) => fence,
            Some(Grant::Busy { holder, .. }) => {
                let known = match &self.store {
                    Some(store) => store.holder_of(&request.lock).await?,
                    None => None,
                };
                return Ok(Taken::Busy(known.or(holder).unwrap_or_else(|| "another node".to_owned())));
            }
            _ => Fence::default(),
        };
        let Some(store) = &self.store else { return Ok(Taken::Held(granted)) };
        let taken = store.take_lock(request, granted).await?;
        if let (Err(_), Some(redis)) = (&taken, redis) {
            redis.release(self.node, &holding, Duration::ZERO).await?;
        }
        Ok(taken.map_or_else(Taken::Busy, Taken::Held))
    }

    /// Frees locks that belong to no job, after `linger`.
    pub async fn release(&self, holding: &Holding, linger: Duration) -> Result<(), LockError> {
        let freed = match self.redis_for(holding) {
            Some(redis) => redis.release(self.node, std::slice::from_ref(holding), linger).await,
            None => Ok(()),
        };
        if let Some(store) = &self.store {
            store.release_locks(holding, linger).await?;
        }
        Ok(freed?)
    }

    /// Ends every lease and lock of a node whose processes are all dead. Returns how many jobs it had.
    pub async fn recover(&self, dead: NodeId) -> Result<usize, LockError> {
        let freed = match &self.redis {
            Some(redis) => redis.release_all(dead).await,
            None => Ok(()),
        };
        let recovered = match &self.store {
            Some(store) => store.recover_node(dead).await?,
            None => 0,
        };
        Ok(freed.map(|()| recovered)?)
    }
}
