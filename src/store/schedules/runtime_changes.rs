//! Makes, changes, pauses and deletes run-time schedules, each under the lock of its row.

use super::runtime_fire::fire_locked;
use super::runtime_rows::{StoredSchedule, name, read_schedules};
use super::ticks::{DueTicks, TickCounts, write_ticks};
use crate::domain::job::{job_type::JobType, payload::Payload};
use crate::domain::schedule::runtime::{RuntimeSchedule, ScheduleId, Timing};
use crate::domain::schedule::skip::SkipReason;
use crate::store::db::batch::{delete_each, insert_all, update_each};
use crate::store::db::{disk::check_room_for_jobs, error::Result, transaction::Tx};
use crate::store::parts::OpsStore;
use entity::runtime_schedules::{self, Column, Entity as Schedules};
use sea_orm::{ActiveValue::Set, QuerySelect};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    Created,
    Changed,
    Unchanged,
}

impl OpsStore {
    pub async fn set_runtime_schedule(
        &self,
        job_type: &Arc<JobType>,
        id: &ScheduleId,
        timing: &Timing,
        payload: &Payload,
    ) -> Result<(RuntimeSchedule, Saved)> {
        let set = async |tx: &Tx| {
            check_room_for_jobs(tx).await?;
            let Some(mut row) = lock(tx, id).await? else {
                return create(tx, id, timing, payload)
                    .await
                    .map(|schedule| Some((schedule, Saved::Created)));
            };
            if row.schedule.is_same_as(timing, payload) {
                return Ok(Some((row.schedule, Saved::Unchanged)));
            }
            if row.schedule.timing != *timing {
                if !fire_owed_ticks(tx, job_type, &mut row).await? {
                    return Ok(None);
                }
                row.schedule.timing = timing.clone();
                row.schedule.handled_until = row.schedule.handled_until.max(tx.now);
                row.due_at = timing.next_tick(row.schedule.handled_until);
                row.open_record = None;
            }
            row.schedule.payload = payload.clone();
            save(tx, row).await.map(|schedule| Some((schedule, Saved::Changed)))
        };
        self.until_done(set).await
    }

    /// Returns `None` if there is no such schedule.
    pub async fn set_runtime_schedule_paused(
        &self,
        job_type: &Arc<JobType>,
        id: &ScheduleId,
        paused: bool,
    ) -> Result<Option<(RuntimeSchedule, Saved)>> {
        let set = async |tx: &Tx| {
            let Some(mut row) = lock(tx, id).await? else { return Ok(Some(None)) };
            if row.schedule.is_paused == paused {
                return Ok(Some(Some((row.schedule, Saved::Unchanged))));
            } else if !fire_owed_ticks(tx, job_type, &mut row).await? {
                return Ok(None);
            }
            row.schedule.is_paused = paused;
            save(tx, row).await.map(|schedule| Some(Some((schedule, Saved::Changed))))
        };
        self.until_done(set).await
    }

    /// Returns the schedule, if there was one. Ticks that it still owed are recorded as skipped.
    pub async fn delete_runtime_schedule(&self, id: &ScheduleId) -> Result<Option<RuntimeSchedule>> {
        self.db
            .write(async |tx| {
                let Some(StoredSchedule { schedule, .. }) = lock(tx, id).await? else { return Ok(None) };
                if let Ok(timetable) = schedule.timing.timetable() {
                    let actions = schedule.skip_due_ticks(&timetable, SkipReason::Deleted, tx.now);
                    let cursor = &schedule.cursor(None, timetable);
                    let due = DueTicks { cursor, actions, open_record: None, last_job: None };
                    write_ticks(tx, &mut [due], &mut TickCounts::default()).await?;
                }
                delete_each(tx, Schedules, Column::Name, [name(id)]).await.map(|()| Some(schedule))
            })
            .await
    }

    /// Repeats a transaction for as long as it only gets through some of a schedule's owed ticks.
    async fn until_done<T>(&self, work: impl AsyncFn(&Tx) -> Result<Option<T>>) -> Result<T> {
        loop {
            if let Some(done) = self.db.write(&work).await? {
                return Ok(done);
            }
        }
    }
}

/// Returns whether none is left. A change applies from now, so the ticks before it go by the schedule as it was.
async fn fire_owed_ticks(tx: &Tx, job_type: &Arc<JobType>, row: &mut StoredSchedule) -> Result<bool> {
    let owes_ticks = |row: &StoredSchedule| {
        row.schedule.timing.next_tick(row.schedule.handled_until).is_some_and(|tick| tick <= tx.now)
    };
    if owes_ticks(row) {
        fire_locked(tx, job_type, std::slice::from_mut(row)).await?;
    }
    Ok(!owes_ticks(row))
}

async fn lock(tx: &Tx, id: &ScheduleId) -> Result<Option<StoredSchedule>> {
    Ok(read_schedules(tx, tx.select_via_primary_key(Schedules).lock_exclusive(), &[name(id)]).await?.pop())
}

/// Of several transactions that race here, all but one fail on the primary key, and are repeated.
async fn create(tx: &Tx, id: &ScheduleId, timing: &Timing, payload: &Payload) -> Result<RuntimeSchedule> {
    // The clock is read again, since a schedule of this name may have ticked and been deleted during the wait for its row.
    let handled_until = tx.clock().await?;
    let schedule = RuntimeSchedule {
        id: id.clone(),
        timing: timing.clone(),
        payload: payload.clone(),
        is_paused: false,
        handled_until,
    };
    let row = StoredSchedule {
        schedule,
        due_at: timing.next_tick(handled_until),
        last_job: None,
        open_record: None,
    };
    let (name, job_type) = (Set(name(id)), Set(id.job_type.clone().into_bytes()));
    insert_all(tx, [runtime_schedules::ActiveModel { name, job_type, ..row.columns() }], None).await?;
    Ok(row.schedule)
}

async fn save(tx: &Tx, row: StoredSchedule) -> Result<RuntimeSchedule> {
    update_each(tx, Column::Name, [(name(&row.schedule.id), row.columns())]).await.map(|()| row.schedule)
}
