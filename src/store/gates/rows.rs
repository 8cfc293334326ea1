//! Reads, locks and saves gates.

use crate::domain::gate::name::GateName;
use crate::domain::gate::state::{Gate, Gates, Holder};
use crate::domain::ids::{Fence, NodeId, Token};
use crate::domain::time::Time;
use crate::store::db::batch::{insert_all, update_each};
use crate::store::db::meta::read_meta;
use crate::store::db::{
    error::Result, error::StoreError, session::Session, transaction::Tx, values::gate_bytes,
};
use entity::cron_locks::{self, Column, Entity as Locks};
use entity::meta::MetaKey;
use sea_orm::{ActiveValue::Set, DerivePartialModel, QueryOrder, QuerySelect, Select};
use std::collections::BTreeSet;

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Locks")]
pub(super) struct NameRow {
    pub name: GateName,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Locks")]
struct GateRow {
    name: GateName,
    token: Option<Token>,
    node_id: Option<NodeId>,
    holder: Option<String>,
    expires_at: Time,
    fence: Fence,
    unpark_at: Option<Time>,
    starts: Option<String>,
}

impl GateRow {
    fn into_gate(self) -> Result<Gate> {
        let description = self.holder.unwrap_or_default();
        Ok(Gate {
            name: self.name,
            holder: self.token.map(|token| Holder { token, node: self.node_id, description }),
            expires_at: self.expires_at,
            fence: self.fence,
            unpark_at: self.unpark_at,
            starts: self.starts.as_deref().map(serde_json::from_str).transpose()?,
        })
    }
}

/// Reads the gates that exist, without locking them.
pub async fn read_gates(db: &Session, names: &BTreeSet<GateName>) -> Result<Gates> {
    gates_among(db, db.select_via_primary_key(Locks), names).await
}

/// Locks the gates that exist, in the order of their names. If it waits for a row in vain, they all count as
/// [held](super::held).
pub async fn lock_gates(tx: &Tx, names: &BTreeSet<GateName>) -> Result<Gates> {
    let in_order = tx.select_via_primary_key(Locks).order_by_asc(Column::Name);
    note_if_held(tx, names, gates_among(tx, in_order.lock_exclusive(), names).await)
}

fn note_if_held<T>(tx: &Tx, names: &BTreeSet<GateName>, locked: Result<T>) -> Result<T> {
    if locked.as_ref().is_err_and(StoreError::is_lock_wait) {
        tx.shared.held_gates.add(names);
    }
    locked
}

/// Locks the gates that exist and that no other transaction is working on.
pub async fn lock_or_skip_gates(tx: &Tx, names: &BTreeSet<GateName>) -> Result<Gates> {
    gates_among(
        tx,
        tx.dialect.lock_or_skip(tx.select_via_primary_key(Locks).order_by_asc(Column::Name)),
        names,
    )
    .await
}

/// Like [`lock_gates`], but makes those that do not exist.
pub async fn create_and_lock_gates(tx: &Tx, names: &BTreeSet<GateName>) -> Result<Gates> {
    create_gates(tx, names).await?;
    lock_gates(tx, names).await
}

pub async fn create_gates(tx: &Tx, names: &BTreeSet<GateName>) -> Result<()> {
    let rows = names
        .iter()
        .map(|name| cron_locks::ActiveModel { name: Set(gate_bytes(name)), ..Default::default() });
    note_if_held(tx, names, insert_all(tx, rows, tx.dialect.lock_existing(Column::Name)).await)
}

/// Writes the gates, and tells the nodes when the first of them is due to unpark a job.
pub async fn save_and_announce_gates(tx: &Tx, gates: impl IntoIterator<Item = &Gate>) -> Result<()> {
    let mut rows = Vec::new();
    for gate in gates {
        let holder = gate.holder.as_ref();
        let row = cron_locks::ActiveModel {
            token: Set(holder.map(|holder| holder.token.0)),
            node_id: Set(holder.and_then(|holder| holder.node).map(|node| node.0)),
            holder: Set(holder.map(|holder| holder.description.clone())),
            expires_at: Set(gate.expires_at.0),
            fence: Set(gate.fence.0),
            unpark_at: Set(gate.unpark_at.map(|at| at.0)),
            starts: Set(gate.starts.as_ref().map(serde_json::to_string).transpose()?),
            ..Default::default()
        };
        rows.push((&gate.name, row));
        if let Some(due) = gate.unpark_at {
            tx.announce_gate(due);
        }
    }
    update_each(tx, Column::Name, rows).await
}

/// The clock, and the highest fence of any lock whose row was pruned. Both must be read after the gates are
/// locked, since the wait for that may be long.
pub async fn clock_and_fence_floor(tx: &Tx) -> Result<(Time, Fence)> {
    let reading = read_meta(tx, MetaKey::FenceFloor).await?;
    Ok((reading.now, Fence(reading.number)))
}

async fn gates_among(db: &Session, query: Select<Locks>, names: &BTreeSet<GateName>) -> Result<Gates> {
    let rows: Vec<GateRow> = db.rows_among(query, Column::Name, names).await?;
    rows.into_iter().map(|row| Ok((row.name.clone(), row.into_gate()?))).collect()
}
