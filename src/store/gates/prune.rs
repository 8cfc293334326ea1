//! Deletes the rows of gates that nobody uses, since each lock key that was ever taken has one.

use super::rows::lock_or_skip_gates;
use crate::domain::gate::name::GateName;
use crate::store::db::{error::Result, meta::set_meta};
use crate::store::parts::ReaperStore;
use entity::cron_locks::{Column, Entity as Locks};
use entity::meta::{self, MetaKey};
use sea_orm::sea_query::Func;
use sea_orm::{ColumnTrait, QueryFilter, QuerySelect};
use std::time::Duration;

const BATCH: usize = 1024;
const KEPT_WHILE_IDLE: Duration = Duration::from_secs(10);

impl ReaperStore {
    /// Deletes one batch. Returns whether there may be more.
    pub async fn prune_gates(&self) -> Result<bool> {
        self.db
            .write(async |tx| {
                let idle_since = tx.now - KEPT_WHILE_IDLE;
                let idle = tx
                    .select(Locks)
                    .filter(Column::ExpiresAt.lt(idle_since))
                    .filter(Column::UnparkAt.is_null());
                let names: Vec<GateName> = tx.column(idle.limit(BATCH as u64), Column::Name).await?;
                let may_be_more = names.len() == BATCH;
                let mut gates = lock_or_skip_gates(tx, &names.into_iter().collect()).await?;
                gates.retain(|_, gate| gate.expires_at < idle_since && gate.unpark_at.is_none());
                // A lock that is taken again after its row is gone must still get a higher fence.
                if let Some(highest) = gates.values().map(|gate| gate.fence).max() {
                    let floor = Func::greatest([meta::Column::Number.into_expr(), highest.into()]);
                    set_meta(tx, MetaKey::FenceFloor, floor).await?;
                    tx.execute(tx.delete(Locks).and_where(tx.is_among(Column::Name, gates.keys()))).await?;
                }
                Ok(may_be_more && !gates.is_empty())
            })
            .await
    }
}
