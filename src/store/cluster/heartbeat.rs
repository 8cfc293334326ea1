//! Keeps this node on the register of live nodes.

use super::nodes::{LIVE_FOR, is_alive};
use crate::domain::time::{Time, millis};
use crate::domain::{cluster::Registration, health::Health};
use crate::store::db::batch::insert_all;
use crate::store::db::set_aside::RefusedJob;
use crate::store::db::{error::Result, meta::read_meta, session::Session, transaction::Tx};
use crate::store::gates::parking::make_waiting_lock_keys_due;
use crate::store::parts::SchedulerStore;
use entity::meta::MetaKey;
use entity::nodes::{self, Column, Entity as Nodes};
use sea_orm::sea_query::{ExprTrait, OnConflict};
use sea_orm::{ActiveValue::Set, ColumnTrait, Iterable, QueryFilter};

/// What a node learns with each heartbeat.
pub struct Heartbeat {
    pub now: Time,
    /// Rises whenever a cursor is switched to an edited schedule.
    pub schedule_edits: i64,
}

impl SchedulerStore {
    /// Writes the node's whole row only if that is missing, has lapsed, or lists other types.
    pub async fn heartbeat(&self, node: &Registration, health: &Health) -> Result<Heartbeat> {
        let health = &serde_json::to_string(health)?;
        if !self.db.write_each(async |db| extend_life(db, node, health).await).await? {
            self.db.write(async |tx| register(tx, node, health).await).await?;
        }
        let edits = self.db.read(async |db| read_meta(db, MetaKey::ScheduleEdits).await).await?;
        Ok(Heartbeat { now: edits.now, schedule_edits: edits.number })
    }

    /// The jobs that this process has lately set aside, in the order of their ids.
    pub fn jobs_set_aside(&self) -> Vec<RefusedJob> {
        self.db.set_aside().jobs()
    }
}

/// Returns whether the node's row was there and current.
async fn extend_life(db: &Session, node: &Registration, health: &str) -> Result<bool> {
    let update = db
        .update(Nodes)
        .col_expr(Column::AliveUntil, db.dialect.now().add(millis(LIVE_FOR)))
        .col_expr(Column::Phase, node.phase.as_str().into())
        .col_expr(Column::Health, health.into())
        .col_expr(Column::Presence, node.presence.clone().into())
        .filter(Column::Id.eq(node.identity.id))
        .filter(Column::Revision.eq(node.revision))
        .filter(is_alive(db));
    Ok(db.run(update).await? > 0)
}

async fn register(tx: &Tx, node: &Registration, health: &str) -> Result<()> {
    let row = nodes::ActiveModel {
        id: Set(node.identity.id.0),
        name: Set(node.identity.name.clone()),
        host: Set(node.identity.host.clone()),
        version: Set(env!("CARGO_PKG_VERSION").to_owned()),
        concurrency: Set(node.identity.concurrency as i64),
        phase: Set(node.phase.to_string()),
        started_at: Set(node.started_at.0),
        alive_until: Set((tx.now + LIVE_FOR).0),
        presence: Set(node.presence.clone()),
        revision: Set(node.revision),
        types: Set(serde_json::to_string(&node.types)?),
        health: Set(Some(health.to_owned())),
    };
    insert_all(tx, [row], OnConflict::column(Column::Id).update_columns(Column::iter()).to_owned()).await?;
    // This node may run types that no other did.
    make_waiting_lock_keys_due(tx).await
}
