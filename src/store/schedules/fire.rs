//! Fires cursors: writes a job or a skip record for each due tick, and moves the cursors, in one transaction.

use super::cursors::{SkipRecord, StoredCursor, create_and_lock_cursors, held_cursors, save_cursors};
use super::overlap::skip_overlapping_ticks;
use crate::domain::cluster::Cluster;
use crate::domain::gate::name::GateName;
use crate::domain::job::{new_job::NewJob, state::Stage};
use crate::domain::schedule::catch_up::TickSpan;
use crate::domain::schedule::cursor::{Cursor, CursorProgress, TickAction};
use crate::domain::schedule::skip::SkipReason;
use crate::domain::time::Time;
use crate::store::cluster::{nodes::live_nodes, types::read_types};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::{meta::set_meta, sift::sift, transaction::Tx};
use crate::store::gates::parking::make_gates_due;
use crate::store::jobs::end::{ended_at, final_columns};
use crate::store::jobs::{enqueue::enqueue_batch, rows::insert_jobs, rows::lock_or_skip_given_jobs};
use crate::store::parts::SchedulerStore;
use entity::jobs::{self, Entity as Jobs};
use entity::meta::{self, MetaKey};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ActiveValue::Set, ColumnTrait, QueryFilter};
use std::{collections::BTreeSet, collections::HashMap, collections::HashSet, sync::Arc, time::Duration};

#[derive(Debug, Default)]
pub struct Fired {
    pub now: Time,
    /// One for each cursor.
    pub progress: Vec<CursorProgress>,
    /// The type of each cursor that was [`CursorProgress::Refused`], with the cause.
    pub refusals: Vec<(String, Arc<StoreError>)>,
    /// How late each tick that became a job was.
    pub lateness: Vec<Duration>,
    /// How many ticks were recorded as skipped.
    pub skipped: i64,
}

/// A cursor whose row is to be written, with its due ticks.
struct MovingCursor<'a> {
    cursor: &'a Cursor,
    stored: StoredCursor,
    actions: Vec<TickAction>,
    is_edit: bool,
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
            all.lateness.extend(fired.lateness);
            all.skipped += fired.skipped;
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
                let mut moving = advance_cursors(tx, cursors, host, &mut fired).await?;
                skip_overlapping_ticks(
                    tx,
                    moving.iter_mut().map(|moving| (moving.cursor, &mut moving.actions)).collect(),
                )
                .await?;
                let gates_to_make_due = write_ticks(tx, &mut moving, &mut fired).await?;
                let has_edits = moving.iter().any(|moving| moving.is_edit);
                save_cursors(tx, moving.into_iter().map(|moving| (&*moving.cursor.name, moving.stored)))
                    .await?;
                if has_edits {
                    set_meta(tx, MetaKey::ScheduleEdits, meta::Column::Number.into_expr().add(1i64)).await?;
                }
                make_gates_due(tx, gates_to_make_due).await?;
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
) -> Result<Vec<MovingCursor<'a>>> {
    let mut locked = create_and_lock_cursors(tx, cursors).await?;
    let types = read_types(tx, cursors.iter().map(|cursor| &*cursor.type_name)).await?;
    let has_edits =
        cursors.iter().any(|cursor| locked.get(&cursor.name).is_some_and(|it| cursor.is_edit_of(&it.state)));
    // The cluster is read under the cursors' locks. With an older view, a node on an old config could undo an edit.
    let cluster = if has_edits { live_nodes(tx).await? } else { Cluster::default() };

    let mut moving = Vec::new();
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
        let pause = types.get(&cursor.type_name).and_then(|job_type| job_type.latest_pause());
        let moved = cursor.advance(&before, pause, tx.now);
        fired.progress.push(cursor.progress(&moved.state));
        // Redis offers a host the same span until that host's stored cursor has passed it. So the cursor is
        // saved even if the span had no ticks.
        let must_confirm_span = cursor.won.is_some() && moved.state.handled_until > before.handled_until;
        if is_edit || must_confirm_span || !moved.actions.is_empty() {
            let stored = StoredCursor { state: moved.state, open_record: open_record.filter(|_| !is_edit) };
            moving.push(MovingCursor { cursor, stored, actions: moved.actions, is_edit });
        }
    }
    Ok(moving)
}

/// Returns the gates that must be made due for the new jobs.
async fn write_ticks(
    tx: &Tx,
    cursors: &mut [MovingCursor<'_>],
    fired: &mut Fired,
) -> Result<BTreeSet<GateName>> {
    // The skip records are written first, since they are for earlier ticks, and ids should follow the ticks.
    let (mut runs, mut jobs) = (Vec::new(), Vec::<NewJob>::new());
    for (position, moving) in cursors.iter_mut().enumerate() {
        let mut has_run = false;
        for action in std::mem::take(&mut moving.actions) {
            match action {
                TickAction::Skip(ticks, reason) => record_skip(tx, moving, ticks, &reason, fired).await?,
                TickAction::Run(tick) => {
                    has_run = true;
                    moving.stored.open_record = None;
                    if let Some(job) = moving.cursor.job_for(tick, tx.now) {
                        runs.push((position, tick));
                        jobs.push(job);
                    }
                }
            }
        }
        // A record stands for consecutive ticks. The runs are enqueued below, where one may be skipped in its
        // turn, and that skip must not be added to the record of a later tick.
        if has_run {
            moving.stored.open_record = None;
        }
    }
    let enqueued = enqueue_batch(tx, &jobs).await?;
    for ((position, tick), job) in runs.into_iter().zip(enqueued.jobs) {
        let moving = &mut cursors[position];
        if job.created {
            fired.lateness.push(moving.cursor.tick_clock(tx.now).since(tick));
        } else {
            record_skip(tx, moving, TickSpan::single(tick), &SkipReason::UniqueKeyHeldBy(job.id), fired)
                .await?;
            moving.stored.open_record = None;
        }
    }
    Ok(enqueued.gates_to_make_due)
}

/// Adds the ticks to the cursor's open record if that gives the same reason, so that records stay few.
async fn record_skip(
    tx: &Tx,
    moving: &mut MovingCursor<'_>,
    ticks: TickSpan,
    reason: &SkipReason,
    fired: &mut Fired,
) -> Result<()> {
    fired.skipped += ticks.count;
    let detail = reason.detail(&moving.cursor.type_name);
    if let Some(record) = moving.stored.open_record.as_ref().filter(|record| record.detail == detail) {
        let extend = tx
            .update(Jobs)
            .set(ended_at(tx.now, Default::default()))
            .col_expr(jobs::Column::Ticks, jobs::Column::Ticks.into_expr().add(ticks.count))
            .filter(jobs::Column::Id.eq(record.id));
        // The record may have been pruned, or someone may have locked it.
        if !lock_or_skip_given_jobs(tx, [record.id]).await?.is_empty() && tx.run(extend).await? == 1 {
            return Ok(());
        }
    }
    let origin = jobs::ActiveModel {
        job_type: Set(moving.cursor.type_name.as_str().into()),
        created_at: Set(Some(tx.now.0)),
        tick: Set(Some(ticks.first.0)),
        ticks: Set(Some(ticks.count)),
        host: Set(moving.cursor.host.clone()),
        ..Default::default()
    };
    let row =
        ended_at(tx.now, final_columns(Stage::Skipped, Some(reason.reason()), Some(detail.clone()), origin));
    moving.stored.open_record = insert_jobs(tx, [row]).await?.pop().map(|id| SkipRecord { id, detail });
    Ok(())
}
