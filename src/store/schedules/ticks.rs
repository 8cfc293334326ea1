//! Writes a job or a skip record for each due tick.

use super::cursors::SkipRecord;
use crate::domain::schedule::catch_up::TickSpan;
use crate::domain::schedule::cursor::{Cursor, TickAction};
use crate::domain::schedule::skip::SkipReason;
use crate::domain::{ids::JobId, job::new_job::NewJob, queue::placement::LastSteps};
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::jobs::ended::{ended_at, final_columns};
use crate::store::jobs::{enqueue::enqueue_batch, rows::insert_jobs, rows::lock_or_skip_given_jobs};
use entity::jobs::{self, Entity as Jobs};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ActiveValue::Set, ColumnTrait, QueryFilter};
use std::time::Duration;

/// The due ticks of one cursor, whose row is locked.
pub struct DueTicks<'a> {
    pub cursor: &'a Cursor,
    pub actions: Vec<TickAction>,
    /// The cursor's newest skip record, while further ticks may be added to it.
    pub open_record: Option<SkipRecord>,
    /// The job of its last tick that made one. Only a run-time schedule stores this.
    pub last_job: Option<JobId>,
}

#[derive(Debug, Default)]
pub struct TickCounts {
    /// How late each tick that became a job was.
    pub lateness: Vec<Duration>,
    /// How many ticks were recorded as skipped.
    pub skipped: i64,
}

impl TickCounts {
    pub fn add(&mut self, other: Self) {
        self.lateness.extend(other.lateness);
        self.skipped += other.skipped;
    }
}

/// Takes the actions out of `cursors`, and leaves in them what their rows must remember.
pub async fn write_ticks(
    tx: &Tx,
    cursors: &mut [DueTicks<'_>],
    counts: &mut TickCounts,
) -> Result<LastSteps> {
    // The skip records are written first, since they are for earlier ticks, and ids should follow the ticks.
    let (mut runs, mut jobs) = (Vec::new(), Vec::<NewJob>::new());
    for (position, due) in cursors.iter_mut().enumerate() {
        let mut has_run = false;
        for action in std::mem::take(&mut due.actions) {
            match action {
                TickAction::Skip(ticks, reason) => record_skip(tx, due, ticks, &reason, counts).await?,
                TickAction::Run(tick) => match due.cursor.job_for(tick, tx.now) {
                    Ok(job) => {
                        has_run = true;
                        due.open_record = None;
                        runs.push((position, tick));
                        jobs.push(job);
                    }
                    Err(reason) => record_skip(tx, due, TickSpan::single(tick), &reason, counts).await?,
                },
            }
        }
        // A record stands for consecutive ticks. The runs are enqueued below, where one may be skipped in its
        // turn, and that skip must not be added to the record of a later tick.
        if has_run {
            due.open_record = None;
        }
    }
    let enqueued = enqueue_batch(tx, &jobs).await?;
    for ((position, tick), job) in runs.into_iter().zip(enqueued.jobs) {
        let due = &mut cursors[position];
        if job.created {
            due.last_job = Some(job.id);
            counts.lateness.push(due.cursor.tick_clock(tx.now).since(tick));
        } else {
            record_skip(tx, due, TickSpan::single(tick), &SkipReason::UniqueKeyHeldBy(job.id), counts)
                .await?;
            due.open_record = None;
        }
    }
    Ok(enqueued.last_steps)
}

/// Adds the ticks to the cursor's open record if that gives the same reason, so that records stay few.
async fn record_skip(
    tx: &Tx,
    due: &mut DueTicks<'_>,
    ticks: TickSpan,
    reason: &SkipReason,
    counts: &mut TickCounts,
) -> Result<()> {
    counts.skipped += ticks.count;
    let detail = reason.detail(&due.cursor.type_name);
    if let Some(record) = due.open_record.as_ref().filter(|record| record.detail == detail) {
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
        job_type: Set(due.cursor.type_name.as_str().into()),
        created_at: Set(Some(tx.now.0)),
        tick: Set(Some(ticks.first.0)),
        ticks: Set(Some(ticks.count)),
        host: Set(due.cursor.host.clone()),
        schedule_key: Set(due.cursor.key.clone().map(String::into_bytes)),
        ..Default::default()
    };
    let row =
        ended_at(tx.now, final_columns(reason.stage(), Some(reason.reason()), Some(detail.clone()), origin));
    due.open_record = insert_jobs(tx, [row]).await?.pop().map(|id| SkipRecord { id, detail });
    Ok(())
}
