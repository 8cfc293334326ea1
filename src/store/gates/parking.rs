//! Unparks jobs, and decides when each gate does so next.
//!
//! Parking and unparking both happen under the gate's row lock, so a release cannot miss a job.

use super::lock_order::{StartableJobs, parked_in_order, turn_at_lock_key};
use super::rows::{create_and_lock_gates, lock_or_skip_gates, save_and_announce_gates};
use crate::domain::gate::name::GateName;
use crate::domain::gate::state::{Gate, Gates, WAIT_AFTER_UNPARKING};
use crate::domain::{ids::JobId, job::state::Stage, time::Time};
use crate::store::db::{error::Result, session::Session, transaction::Tx};
use crate::store::jobs::queue::{Move, move_announcing, move_jobs};
use crate::store::jobs::rows::lock_or_skip_jobs;
use crate::store::parts::DispatcherStore;
use entity::cron_locks::{Column, Entity as Locks, Index};
use entity::jobs;
use sea_orm::{ColumnTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select};
use std::{collections::BTreeSet, time::Duration};

const MOST_GATES_AT_ONCE: u64 = 128;
/// How long a lock key waits if no node could start any of its jobs. A resume or a new node ends the wait.
const WAIT_IF_NONE_CAN_START: Duration = Duration::from_secs(60);
/// Once a hold has ended, all its jobs may start, so they are unparked in large steps.
const UNPARKED_AFTER_HOLD: usize = 512;
const WAIT_BETWEEN_STEPS: Duration = Duration::from_millis(50);
/// A gate whose row is locked stays due, so without a pause the node would spin on it.
const WAIT_FOR_LOCKED_ROW: Duration = Duration::from_millis(50);

impl DispatcherStore {
    /// Unparks the next job at each gate that is due or among `freed`, unless it is held. Returns when the next gate is due.
    pub async fn unpark_due(&self, freed: &BTreeSet<GateName>) -> Result<Option<Time>> {
        self.db
            .write_setting_aside(async |tx| {
                let due = tx
                    .select_via(Locks, Index::ByUnparkAt)
                    .filter(Column::UnparkAt.lte(tx.now))
                    .order_by_asc(Column::UnparkAt)
                    .limit(MOST_GATES_AT_ONCE);
                let mut names = freed.clone();
                names.extend(tx.column::<GateName, _>(due, Column::Name).await?);
                let mut gates = lock_or_skip_gates(tx, &names).await?;
                let earliest_look =
                    if gates.len() < names.len() { tx.now + WAIT_FOR_LOCKED_ROW } else { Time(0) };
                // Another node may have dealt with a gate since its name was read.
                gates.retain(|name, gate| {
                    gate.unpark_at.is_some_and(|at| at <= tx.now || freed.contains(name))
                });
                let mut startable = StartableJobs::default();
                for gate in gates.values_mut() {
                    if gate.is_held(tx.now) {
                        gate.unpark_at = Some(gate.next_look_while_held(tx.now));
                    } else if gate.name.is_hold() {
                        unpark(tx, gate, UNPARKED_AFTER_HOLD, &mut startable).await?;
                        gate.unpark_at = gate.unpark_at.map(|_| tx.now + WAIT_BETWEEN_STEPS);
                    } else {
                        unpark(tx, gate, 1, &mut startable).await?;
                    }
                }
                save_and_announce_gates(tx, gates.values()).await?;
                let next_due: Option<Time> = tx.value(next_gate_due(tx).as_query()).await?;
                Ok(next_due.map(|due| due.max(earliest_look)))
            })
            .await
    }

    /// Called shortly after a node has loaded its types, or one was resumed. The commit that did that has ended the waits
    /// which it could see, but a look at a lock key may have been under way.
    pub async fn end_waits_of_lock_keys(&self) -> Result<()> {
        self.db.write(make_waiting_lock_keys_due).await
    }
}

/// A query for the earliest `unpark_at` of any gate.
pub fn next_gate_due(db: &Session) -> Select<Locks> {
    db.select(Locks).filter(Column::UnparkAt.is_not_null()).expr(Column::UnparkAt.min())
}

/// Puts up to `count` of the jobs parked at a gate back in the queue, and sets the gate's `unpark_at`.
/// The caller has locked the gate, and must save it.
pub async fn unpark(tx: &Tx, gate: &mut Gate, count: usize, startable: &mut StartableJobs) -> Result<()> {
    let mut ids: Vec<JobId> =
        tx.column(parked_in_order(tx, &gate.name).limit(count as u64), jobs::Column::Id).await?;
    if ids.is_empty() {
        gate.unpark_at = None;
        return Ok(());
    }
    // A lock key goes to its oldest job rather than its best-ranked one. That job may be in the queue already.
    if gate.name.is_lock_key() {
        ids = turn_at_lock_key(tx, &gate.name, startable).await?.into_iter().collect();
    }
    gate.unpark_at =
        Some(tx.now + if ids.is_empty() { WAIT_IF_NONE_CAN_START } else { WAIT_AFTER_UNPARKING });
    let mut rows = lock_or_skip_jobs(tx, ids).await?;
    rows.retain(|row| row.stage == Stage::Parked && row.parked_at.as_ref() == Some(&gate.name));
    // A job that only one host may run is announced to all.
    let (anywhere, on_one_host): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.host.is_none());
    move_jobs(tx, on_one_host.into_iter().map(Move::back)).await?;
    move_announcing(tx, anywhere.into_iter().map(Move::back), Tx::announce_unparked).await
}

/// Makes these gates due to unpark a job. It locks their rows, so it should be a transaction's last step.
pub async fn make_gates_due(tx: &Tx, names: BTreeSet<GateName>) -> Result<()> {
    save_as_due(tx, create_and_lock_gates(tx, &names).await?).await
}

async fn save_as_due(tx: &Tx, mut gates: Gates) -> Result<()> {
    for gate in gates.values_mut() {
        gate.unpark_at = Some(tx.now);
    }
    save_and_announce_gates(tx, gates.values()).await
}

/// Ends the wait of every free lock key, after a change in which types can start.
pub async fn make_waiting_lock_keys_due(tx: &Tx) -> Result<()> {
    let waiting = tx
        .select_via(Locks, Index::ByUnparkAt)
        .filter(Column::UnparkAt.gt(tx.now))
        .filter(Column::Token.is_null())
        .filter(Column::Starts.is_null());
    let names: Vec<GateName> = tx.column(waiting, Column::Name).await?;
    // A gate whose row is locked is due within a minute anyway.
    save_as_due(tx, lock_or_skip_gates(tx, &names.into_iter().filter(GateName::is_lock_key).collect()).await?)
        .await
}
