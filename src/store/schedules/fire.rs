//! Fires cursors: writes a job or a skip record for each due tick, and moves the cursors, in one transaction.

use super::cursors::{LockedCursors, StoredCursor, create_and_lock_cursors, held_cursors, save_cursors};
use super::overlap::skip_overlapping_ticks;
use super::ticks::{DueTicks, TickCounts, write_ticks};
use crate::domain::cluster::Cluster;
use crate::domain::schedule::cursor::{Cursor, CursorProgress, CursorState};
use crate::domain::time::Time;
use crate::store::cluster::{nodes::live_nodes, pause::latest_pauses};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::{meta::set_meta, sift::sift, transaction::Tx};
use crate::store::jobs::lines::take_last_steps;
use crate::store::parts::SchedulerStore;
use entity::meta::{self, MetaKey};
use sea_orm::ColumnTrait;
use sea_orm::sea_query::ExprTrait;
use std::{collections::HashMap, collections::HashSet, sync::Arc};

#[derive(Debug, Default)]
pub struct Fired {
    pub now: Time,
    /// One for each cursor.
    pub progress: Vec<CursorProgress>,
    /// The type of each cursor that was [`CursorProgress::Refused`], with the cause.
    pub refusals: Vec<(String, Arc<StoreError>)>,
    pub ticks: TickCounts,
}

/// The cursors whose rows are to be written.
#[derive(Default)]
struct MovingCursors<'a> {
    due: Vec<DueTicks<'a>>,
    /// Where each of them then stands.
    states: Vec<CursorState>,
    has_edits: bool,
    /// As in [`LockedCursors`].
    are_quiet: bool,
}

impl SchedulerStore {
    /// `host` is that of the node that fires. A cursor that the database refuses does not stop the others.
    pub async fn fire(&self, cursors: &[Cursor], host: &str) -> Result<Fired> {
        match self.fire_together(cursors, host).await {
            Err(error) if error.concerns_rows() => self.fire_apart(cursors, host).await,
            fired => fired,
        }
    }

    /// For cursors of which some may be locked or refused. It waits for no cursor's row.
    pub async fn fire_apart(&self, cursors: &[Cursor], host: &str) -> Result<Fired> {
        let held = match self.db.impatient().read(async |db| held_cursors(db, cursors).await).await {
            // MySQL 5.7 cannot tell without waiting, so there the sifting has to find them.
            Err(error) if error.concerns_rows() => HashSet::new(),
            held => held?,
        };
        let (held, free): (Vec<Cursor>, Vec<Cursor>) =
            cursors.iter().cloned().partition(|it| held.contains(&it.name));
        let sifted =
            sift(&free, async |group| self.fire_together(group, host).await).await.unless_outage()?;
        let (mut all, mut progress) = (Fired::default(), HashMap::new());
        all.refusals.extend(held.into_iter().map(|cursor| (cursor.type_name, StoreError::RowHeld.into())));
        // The clock is read if no firing has, since the Scheduler sets its own by it.
        all.now = match sifted.done.last() {
            Some((_, fired)) => fired.now,
            None => self.db.now().await?,
        };
        for (group, fired) in sifted.done {
            progress.extend(group.iter().map(|cursor| &cursor.name).zip(fired.progress));
            all.ticks.add(fired.ticks);
        }
        for (group, error) in sifted.failed {
            all.refusals.extend(group.iter().map(|cursor| (cursor.type_name.clone(), error.clone())));
        }
        all.progress = cursors
            .iter()
            .map(|cursor| progress.remove(&cursor.name).unwrap_or(CursorProgress::Refused))
            .collect();
        Ok(all)
    }

    async fn fire_together(&self, cursors: &[Cursor], host: &str) -> Result<Fired> {
        self.db
            .impatient()
            .write(async |tx| {
                let mut fired = Fired { now: tx.now, ..Fired::default() };
                let MovingCursors { mut due, states, has_edits, are_quiet } =
                    advance_cursors(tx, cursors, host, &mut fired).await?;
                skip_overlapping_ticks(tx, &mut due, are_quiet).await?;
                let last_steps = write_ticks(tx, &mut due, &mut fired.ticks).await?;
                let stored = due.into_iter().zip(states).map(|(due, state)| {
                    (&*due.cursor.name, StoredCursor { state, open_record: due.open_record })
                });
                save_cursors(tx, stored).await?;
                if has_edits {
                    set_meta(tx, MetaKey::ScheduleEdits, meta::Column::Number.into_expr().add(1i64)).await?;
                }
                take_last_steps(tx, last_steps).await?;
                Ok(fired)
            })
            .await
    }
}

/// Locks the cursors, and works out where each goes. Returns those that have something to write.
async fn advance_cursors<'a>(
    tx: &Tx,
    cursors: &'a [Cursor],
    host: &str,
    fired: &mut Fired,
) -> Result<MovingCursors<'a>> {
    let LockedCursors { stored: mut locked, are_quiet } = create_and_lock_cursors(tx, cursors).await?;
    let types = cursors.iter().map(|cursor| &*cursor.type_name);
    let pauses = if are_quiet { HashMap::new() } else { latest_pauses(tx, types).await? };
    let has_edits =
        cursors.iter().any(|cursor| locked.get(&cursor.name).is_some_and(|it| cursor.is_edit_of(&it.state)));
    // The cluster is read under the cursors' locks. With an older view, a node on an old config could undo an edit.
    let cluster = if has_edits { live_nodes(tx).await? } else { Cluster::default() };

    let mut moving = MovingCursors { are_quiet, ..MovingCursors::default() };
    for cursor in cursors {
        let Some(StoredCursor { state: before, open_record }) = locked.remove(&cursor.name) else {
            fired.progress.push(CursorProgress::HandledUntil(tx.now));
            continue;
        };
        let is_edit = cursor.is_edit_of(&before);
        if is_edit && !cursor.is_in_force(&cluster, host) {
            fired.progress.push(CursorProgress::Yielded);
            continue;
        }
        let pause = pauses.get(&cursor.type_name).copied();
        let moved = cursor.advance(&before, pause, tx.now);
        fired.progress.push(cursor.progress(&moved.state));
        // Redis offers a host the same span until that host's stored cursor has passed it. So the cursor is
        // saved even if the span had no ticks.
        let must_confirm_span = cursor.won.is_some() && moved.state.handled_until > before.handled_until;
        if is_edit || must_confirm_span || !moved.actions.is_empty() {
            let open_record = open_record.filter(|_| !is_edit);
            moving.due.push(DueTicks { cursor, actions: moved.actions, open_record, last_job: None });
            moving.states.push(moved.state);
            moving.has_edits |= is_edit;
        }
    }
    Ok(moving)
}
