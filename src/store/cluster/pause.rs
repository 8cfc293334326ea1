//! Pauses and resumes types.

use super::types::{create_and_lock_types, is_named, paused_types, read_types};
use crate::domain::{cluster::split_scoped_name, time::Time};
use crate::store::db::{error::Result, session::Session, transaction::Tx, values::BinaryText};
use crate::store::gates::parking::make_waiting_lock_keys_due;
use crate::store::parts::{OpsStore, SchedulerStore};
use crate::store::schedules::{cursors::all_cursors, runtime_rows::first_due};
use entity::job_types::{self, Entity as Types};
use sea_orm::{ActiveValue::Set, QueryFilter};
use std::collections::HashSet;

impl OpsStore {
    /// Whether any node has loaded the type.
    pub async fn knows_type(&self, name: &str) -> Result<bool> {
        Ok(!self.db.read(async |db| read_types(db, [name]).await).await?.is_empty())
    }

    /// Every type that a node has loaded and that still has jobs, among others.
    pub async fn known_types(&self) -> Result<Vec<String>> {
        let read =
            async |db: &Session| db.column::<BinaryText, _>(db.select(Types), job_types::Column::Name).await;
        Ok(self
            .db
            .read(read)
            .await?
            .into_iter()
            .map(|name| name.0)
            .filter(|name| !name.contains('@'))
            .collect())
    }

    pub async fn paused(&self) -> Result<HashSet<String>> {
        self.db.read(paused_types).await
    }

    /// Returns whether that was a change.
    pub async fn set_paused(&self, name: &str, paused: bool) -> Result<bool> {
        self.db
            .write(async |tx| {
                let row = create_and_lock_types(tx, [name].into()).await?.remove(name);
                let Some(row) = row.filter(|row| row.paused != paused.into()) else { return Ok(false) };
                let mut change = job_types::ActiveModel {
                    paused: Set(paused.into()),
                    resumed_at: Set((!paused).then_some(tx.now.0)),
                    ..Default::default()
                };
                // Only the latest pause is stored. If the ticks of the previous one are not yet recorded as skipped,
                // its `paused_at` is kept, so that both count as one pause.
                if paused && !has_unhandled_ticks_before(tx, name, row.resumed_at).await? {
                    change.paused_at = Set(Some(tx.now.0));
                }
                tx.run(tx.update(Types).set(change).filter(is_named(name))).await?;
                make_waiting_lock_keys_due(tx).await?;
                tx.announce_poll();
                Ok(true)
            })
            .await
    }
}

impl SchedulerStore {
    pub async fn paused(&self) -> Result<HashSet<String>> {
        self.db.read(paused_types).await
    }
}

async fn has_unhandled_ticks_before(tx: &Tx, schedule: &str, time: Option<Time>) -> Result<bool> {
    let Some(time) = time else { return Ok(false) };
    // Under `per_host` the schedule has a cursor for each host.
    let cursors = all_cursors(tx).await?;
    let mut own = cursors.iter().filter(|(name, _)| split_scoped_name(name).0 == schedule);
    let made_at_runtime = first_due(tx, [schedule].into_iter()).await?;
    Ok(own.any(|(_, cursor)| cursor.next_tick().is_some_and(|tick| tick <= time))
        || made_at_runtime.iter().any(|first| first.due_at <= time))
}
