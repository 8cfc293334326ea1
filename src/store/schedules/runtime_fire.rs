//! Fires the run-time schedules that are due. An index finds them, so the others cost nothing.

use super::overlap::skip_overlapping_ticks;
use super::runtime_rows::{StoredSchedule, by_due_time, first_due, name, names_that_fit, read_schedules};
use super::ticks::{DueTicks, TickCounts, write_ticks};
use crate::domain::job::job_type::{JobType, JobTypes};
use crate::domain::schedule::runtime::ScheduleId;
use crate::domain::time::{Time, earliest};
use crate::store::cluster::pause::latest_pauses;
use crate::store::db::{batch::update_each, error::Result, session::Session, sift::sift, transaction::Tx};
use crate::store::jobs::lines::take_last_steps;
use crate::store::parts::SchedulerStore;
use entity::runtime_schedules::{self, Column, Entity as Schedules};
use sea_orm::{ActiveValue::Set, ColumnTrait, QueryFilter, QuerySelect};
use std::{sync::Arc, time::Duration};

/// These keep a firing's transaction short. The next one follows at once.
const MOST_SCHEDULES_AT_ONCE: u64 = 256;
const MOST_TICKS_AT_ONCE: usize = 2048;
/// A schedule that cannot be fired is put off for this long, so that it cannot crowd out the others.
pub const WAIT_AFTER_FAILED_FIRING: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct FiredAtRuntime {
    pub now: Time,
    /// The earliest time at which a schedule was due, before this firing.
    pub first_due: Option<Time>,
    /// How many schedules were dealt with. Those that are due and not counted here are another node's at present.
    pub schedules: usize,
    pub ticks: TickCounts,
    /// The schedules that were put off, each with the cause.
    pub failures: Vec<(ScheduleId, String)>,
}

impl SchedulerStore {
    /// Fires one batch of each type's schedules. One that fails does not stop the others.
    pub async fn fire_runtime_schedules(&self, types: &JobTypes) -> Result<FiredAtRuntime> {
        let look = async |db: &Session| {
            Ok((first_due(db, types.keys().map(String::as_str)).await?, db.clock().await?))
        };
        let (firsts, now) = self.db.read(look).await?;
        let mut fired = FiredAtRuntime { now, ..FiredAtRuntime::default() };
        for first in firsts {
            fired.first_due = earliest(fired.first_due, Some(first.due_at));
            if let Some(job_type) = types.get(&first.id().job_type).filter(|_| first.due_at <= now) {
                self.fire_batch(job_type, &mut fired).await?;
            }
        }
        Ok(fired)
    }

    async fn fire_batch(&self, job_type: &Arc<JobType>, fired: &mut FiredAtRuntime) -> Result<()> {
        let find = async |db: &Session| {
            let due = by_due_time(db, &job_type.name).filter(Column::DueAt.lte(fired.now));
            names_that_fit(db, due.limit(MOST_SCHEDULES_AT_ONCE)).await
        };
        let (names, db) = (self.db.read(find).await?, self.db.impatient());
        let fire = async |names: &[Vec<u8>]| {
            db.write(async |tx| fire_locked(tx, job_type, &mut lock_due(tx, names).await?).await).await
        };
        let sifted = sift(&names, fire).await.unless_outage()?;
        for (_, batch) in sifted.done {
            fired.schedules += batch.schedules;
            fired.ticks.add(batch.ticks);
            fired.failures.extend(batch.failures);
        }
        // A wait for a lock is nobody's fault, and the next firing tries again.
        for (names, error) in sifted.failed.into_iter().filter(|(_, error)| error.is_refusal()) {
            let put_off = async |tx: &Tx| {
                let rows = lock_due(tx, names).await?;
                let due_at = Set(Some((tx.now + WAIT_AFTER_FAILED_FIRING).0));
                let later = runtime_schedules::ActiveModel { due_at, ..Default::default() };
                update_each(tx, Column::Name, rows.iter().map(|row| (name(&row.schedule.id), later.clone())))
                    .await?;
                Ok(rows)
            };
            let rows = db.write(put_off).await?;
            fired.failures.extend(rows.into_iter().map(|row| (row.schedule.id, error.to_string())));
        }
        Ok(())
    }
}

/// Another node may have fired a schedule since its name was read, or may be doing so.
async fn lock_due(tx: &Tx, names: &[Vec<u8>]) -> Result<Vec<StoredSchedule>> {
    let mut rows =
        read_schedules(tx, tx.dialect.lock_or_skip(tx.select_via_primary_key(Schedules)), names).await?;
    rows.retain(|row| row.due_at.is_some_and(|due| due <= tx.now));
    Ok(rows)
}

/// Deals with the due ticks of schedules whose rows are locked, and saves where each then stands.
pub async fn fire_locked(
    tx: &Tx,
    job_type: &Arc<JobType>,
    rows: &mut [StoredSchedule],
) -> Result<FiredAtRuntime> {
    let pause = latest_pauses(tx, [&*job_type.name]).await?.remove(&job_type.name);
    let (mut fired, mut moving, mut tick_count) = (FiredAtRuntime::default(), Vec::new(), 0);
    for (position, row) in rows.iter_mut().enumerate() {
        if tick_count >= MOST_TICKS_AT_ONCE {
            break;
        }
        fired.schedules += 1;
        match row.schedule.timing.timetable() {
            Ok(timetable) => {
                let cursor = row.schedule.cursor(Some(job_type), timetable.clone());
                let (actions, handled_until) = row.schedule.advance(&cursor, pause, tx.now);
                row.schedule.handled_until = handled_until;
                row.due_at = row.schedule.timing.ticks(&timetable, handled_until).next();
                tick_count += actions.len();
                moving.push((position, cursor, actions));
            }
            Err(cause) => {
                row.due_at = Some(tx.now + WAIT_AFTER_FAILED_FIRING);
                fired.failures.push((row.schedule.id.clone(), cause));
            }
        }
    }

    let (mut positions, mut due) = (Vec::new(), Vec::new());
    for (position, cursor, actions) in &mut moving {
        let (open_record, last_job) = (rows[*position].open_record.take(), rows[*position].last_job);
        due.push(DueTicks { cursor, actions: std::mem::take(actions), open_record, last_job });
        positions.push(*position);
    }
    skip_overlapping_ticks(tx, &mut due, false).await?;
    let last_steps = write_ticks(tx, &mut due, &mut fired.ticks).await?;
    for (position, due) in positions.into_iter().zip(due) {
        rows[position].open_record = due.open_record;
        rows[position].last_job = due.last_job;
    }
    let changes = rows[..fired.schedules].iter().map(|row| (name(&row.schedule.id), row.cursor_columns()));
    update_each(tx, Column::Name, changes).await?;
    take_last_steps(tx, last_steps).await.map(|()| fired)
}
