//! The locks that are held now.

use crate::domain::{gate::name::GateName, ids::NodeId, ids::Token, time::Time};
use crate::store::db::error::Result;
use crate::store::parts::OpsStore;
use entity::cron_locks::{Column, Entity as Locks, Index};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QuerySelect};
use serde::Serialize;

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct HeldLock {
    /// The lock key, or `overlap:TYPE`.
    pub key: String,
    pub holder: String,
    pub expires_at: Time,
    #[serde(skip)]
    pub node: Option<NodeId>,
    #[serde(skip)]
    pub token: Token,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Locks")]
struct HeldRow {
    name: GateName,
    token: Token,
    holder: Option<String>,
    expires_at: Time,
    node_id: Option<NodeId>,
}

impl HeldLock {
    pub const MOST_SHOWN: usize = 1000;
}

impl OpsStore {
    /// In the order of their names. The Reaper's own lock is left out.
    pub async fn held_locks(&self) -> Result<Vec<HeldLock>> {
        let mut rows: Vec<HeldRow> = self
            .db
            .read(async |db| {
                let held = db
                    .select_via(Locks, Index::ByToken)
                    .filter(Column::Token.is_not_null())
                    .filter(Column::ExpiresAt.into_expr().gt(db.dialect.now()));
                db.rows(held.limit(HeldLock::MOST_SHOWN as u64)).await
            })
            .await?;
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        let held = rows.into_iter().filter_map(|row| {
            let key = match row.name {
                GateName::Reaper => return None,
                GateName::Lock(key) => key,
                other => other.stored(),
            };
            Some(HeldLock {
                key,
                holder: row.holder?,
                expires_at: row.expires_at,
                node: row.node_id,
                token: row.token,
            })
        });
        Ok(held.collect())
    }
}
