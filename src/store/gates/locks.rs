//! Locks that belong to no job: those of `cronce lock`, and the Reaper's.

use super::release::release_locks_of;
use super::rows::{
    clock_and_fence_floor, create_and_lock_gates, lock_gates, read_gates, save_and_announce_gates,
};
use crate::domain::gate::grant::{LockAnswer, LockRequest};
use crate::domain::gate::{lease::Holding, name::GateName, state::Holder};
use crate::domain::ids::Fence;
use crate::store::db::error::Result;
use crate::store::parts::LockStore;
use sea_orm::DbErr;
use std::time::Duration;

impl LockStore {
    /// Takes a free lock, or says who holds it. Asking again with the same token is safe.
    pub async fn take_lock(&self, request: &LockRequest, redis_fence: Option<Fence>) -> Result<LockAnswer> {
        self.db
            .write(async |tx| {
                let locked = create_and_lock_gates(tx, &[request.lock.clone()].into()).await?.pop_first();
                let (_, mut gate) = locked.ok_or_else(|| DbErr::RecordNotFound(request.lock.to_string()))?;
                let (now, fence_floor) = clock_and_fence_floor(tx).await?;
                if let Some(other) = gate.holder_at(now).filter(|holder| holder.token != request.token) {
                    return Ok(LockAnswer::HeldBy(other.description.clone()));
                }
                let fence = Ord::max(gate.fence, fence_floor).for_next_holder(redis_fence, now);
                let holder = Holder {
                    token: request.token,
                    node: Some(request.node),
                    description: request.holder.clone(),
                };
                gate.give_to(holder, fence, request.lease.expiry(now));
                save_and_announce_gates(tx, [&gate]).await?;
                Ok(LockAnswer::Taken(fence))
            })
            .await
    }

    /// Who holds a lock now.
    pub async fn holder_of(&self, lock: &GateName) -> Result<Option<Holder>> {
        self.db
            .read(async |db| {
                let (gates, now) = (read_gates(db, &[lock.clone()].into()).await?, db.clock().await?);
                Ok(gates.get(lock).and_then(|gate| gate.holder_at(now)).cloned())
            })
            .await
    }

    /// Frees the locks of `holding` after `linger`, even if their holder is gone by then.
    pub async fn release_locks(&self, holding: &Holding, linger: Duration) -> Result<()> {
        self.db
            .write(async |tx| {
                if linger.is_zero() {
                    return release_locks_of(tx, &[holding.token].into()).await;
                }
                let mut gates = lock_gates(tx, &holding.locks.iter().cloned().collect()).await?;
                gates.retain(|_, gate| gate.token() == Some(holding.token));
                for gate in gates.values_mut() {
                    gate.release_at(tx.now + linger, tx.now);
                }
                save_and_announce_gates(tx, gates.values()).await
            })
            .await
    }
}
