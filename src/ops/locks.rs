//! Ends the hold of a `cronce lock`.

use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::audit::{AuditAction, Deed};
use crate::domain::{gate::name::GateName, gate::name::check_lock_key, ids::NodeId};
use crate::locks::{Locks, Unlock};
use crate::redis::Redis;
use serde::Serialize;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Unlocked {
    pub key: String,
    /// False if the lock was free.
    pub changed: bool,
    /// Who had it.
    pub holder: Option<String>,
}

impl Ops {
    /// Who holds a key, in words, if the database knows.
    pub async fn holder_of(&self, key: &str) -> Result<Option<String>> {
        self.require_all_types()?;
        check_lock_key(key).map_err(OpsError::Invalid)?;
        let holder = self.store.for_locks().holder_of(&GateName::Lock(key.to_owned())).await?;
        Ok(holder.map(|holder| holder.description))
    }

    pub async fn unlock(&self, key: &str, force: bool) -> Result<Unlocked> {
        self.require_all_types()?;
        let redis = self.config.redis.as_ref().map(Redis::new).transpose()?;
        let locks = Locks { store: Some(self.store.for_locks()), redis, node: NodeId::random() };
        let unlocked = unlock_without_audit(&locks, key, force).await?;
        let detail = |holder| format!("{key}, from {holder}{}", if force { ", by force" } else { "" });
        let deed = unlocked.holder.as_ref().map(|holder| Deed { job_type: None, detail: detail(holder) });
        self.record(AuditAction::Unlock, deed).await;
        Ok(unlocked)
    }
}

/// `cronce unlock` calls this directly if it has only Redis, and so no audit trail.
pub async fn unlock_without_audit(locks: &Locks, key: &str, force: bool) -> Result<Unlocked> {
    check_lock_key(key).map_err(OpsError::Invalid)?;
    let holder = match locks.unlock(key, force).await? {
        Unlock::WasFree => None,
        Unlock::Freed(holder) => Some(holder),
        Unlock::Refused(why) => return Err(OpsError::Refused(why)),
    };
    Ok(Unlocked { key: key.to_owned(), changed: holder.is_some(), holder })
}
