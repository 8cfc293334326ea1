//! Takes and releases locks in both stores, and recovers those of a node.

use crate::domain::cluster::Departure;
use crate::domain::gate::grant::{LockAnswer, LockRequest, RedisGrant};
use crate::domain::gate::{lease::Holding, name::GateName};
use crate::domain::{ids::NodeId, settings::Stores};
use crate::redis::{Redis, RedisError};
use crate::store::{LockStore, Store, StoreError, Tables};
use std::time::Duration;

/// A failure of the database or of Redis.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

/// The locks of one node. At least one of the stores is set.
#[derive(Clone)]
pub struct Locks {
    pub store: Option<LockStore>,
    pub redis: Option<Redis>,
    pub node: NodeId,
}

impl Locks {
    /// For a process that only holds or frees locks, and may have no database.
    pub async fn open(stores: &Stores, tables: Tables, node: NodeId) -> Result<Self, BackendError> {
        let store = match &stores.database {
            Some(settings) => Some(Store::open(settings, tables).await?.for_locks()),
            None => None,
        };
        let redis = stores.redis.as_ref().map(Redis::new).transpose()?;
        let redis = if store.is_none() { redis.map(Redis::without_database) } else { redis };
        Ok(Self { store, redis, node })
    }

    /// Redis, if it is all that hosts share. It then stands in for the database as their clock and referee.
    pub fn redis_alone(&self) -> Option<&Redis> {
        self.redis.as_ref().filter(|_| self.store.as_ref().is_none_or(LockStore::is_sqlite))
    }

    /// Redis, if it holds any of these locks.
    pub fn redis_for(&self, holding: &Holding) -> Option<&Redis> {
        self.redis.as_ref().filter(|redis| holding.locks.iter().any(|lock| redis.holds(lock)))
    }

    /// Takes a lock that belongs to no job. After an error it may be held all the same, and must be released.
    pub async fn take(&self, request: &LockRequest) -> Result<LockAnswer, BackendError> {
        let holding = [request.holding()];
        let redis = self.redis_for(&holding[0]);
        let grant = match redis {
            Some(redis) => redis.acquire(self.node, &holding, self.redis_alone().is_some()).await?.pop(),
            None => None,
        };
        let redis_fence = match grant {
            Some(RedisGrant::Busy { holder, .. }) => {
                return self.describe_holder(&request.lock, holder).await;
            }
            Some(RedisGrant::Granted(fence)) => fence,
            None => None,
        };
        let Some(store) = &self.store else { return Ok(LockAnswer::Taken(redis_fence.unwrap_or_default())) };
        let answer = store.take_lock(request, redis_fence).await?;
        if let (LockAnswer::HeldBy(_), Some(redis)) = (&answer, redis) {
            redis.release(self.node, &holding, Duration::ZERO).await?;
        }
        Ok(answer)
    }

    /// Frees locks that belong to no job, after `linger`.
    pub async fn release(&self, holding: &Holding, linger: Duration) -> Result<(), BackendError> {
        // The row is freed even if Redis fails.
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
    pub async fn recover(&self, dead: NodeId, departure: Departure) -> Result<usize, BackendError> {
        let freeing = async {
            match &self.redis {
                Some(redis) => redis.release_all(dead).await,
                None => Ok(()),
            }
        };
        let recovering = async {
            match &self.store {
                Some(store) => store.recover_node(dead, departure).await,
                None => Ok(0),
            }
        };
        // The jobs are recovered even if Redis fails or hangs.
        let (freed, recovered) = tokio::join!(freeing, recovering);
        let recovered = recovered?;
        Ok(freed.map(|()| recovered)?)
    }

    /// For a lock that is busy in Redis. Its row, if it has one, names the holder more exactly.
    async fn describe_holder(
        &self,
        lock: &GateName,
        by_redis: Option<String>,
    ) -> Result<LockAnswer, BackendError> {
        let by_row = match &self.store {
            Some(store) => store.holder_of(lock).await?,
            None => None,
        };
        let by_row = by_row.map(|holder| holder.description);
        Ok(LockAnswer::HeldBy(by_row.or(by_redis).unwrap_or_else(|| "another node".to_owned())))
    }
}
