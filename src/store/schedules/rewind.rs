//! Brings what was stored under a clock that ran ahead back to the present.

use super::cursors::all_cursors;
use super::runtime_rows::{name, read_schedules};
use crate::domain::gate::name::GateName;
use crate::domain::job::state::{Stage, State};
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::batch::update_each;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{error::Result, meta::set_meta, transaction::Tx, values::BinaryText};
use crate::store::gates::rows::{lock_gates, save_and_announce_gates};
use crate::store::jobs::rows::{in_stage, lock_jobs, update_jobs};
use crate::store::parts::OpsStore;
use entity::meta::{self, MetaKey};
use entity::pauses;
use entity::{cron_locks, job_types, jobs, runtime_schedules, schedules};
use migration::{FORMAT_WITH_FLEET, FORMAT_WITH_TENANTS};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ActiveValue::Set, ColumnTrait, Condition, QueryFilter, QuerySelect};
use std::{collections::BTreeMap, time::Duration};

/// A cursor that a node moves while the clock is being read is no more than this ahead of the reading.
const SLACK: Duration = Duration::from_secs(2);
const SCHEDULES_AT_ONCE: usize = 256;

impl OpsStore {
    /// The cursors that are ahead of `tick_clock`, each with where it stands.
    pub async fn cursors_ahead(&self, tick_clock: Time) -> Result<BTreeMap<String, Time>> {
        let cursors =
            self.db.read(all_cursors).await?.into_iter().map(|(name, state)| (name, state.handled_until));
        Ok(cursors.filter(|(_, handled_until)| *handled_until > tick_clock + SLACK).collect())
    }

    /// Moves the run-time schedules that are ahead of the clock back to it, unless this is a dry run. Returns how many.
    pub async fn rewind_runtime_schedules(&self, now: Time, dry_run: bool) -> Result<usize> {
        use runtime_schedules::{Column, Entity as Schedules};
        let find = async |db: &Session| match db.has_format(FORMAT_WITH_TENANTS) {
            true => {
                db.column(db.select(Schedules).filter(Column::HandledUntil.gt(now + SLACK)), Column::Name)
                    .await
            }
            false => Ok(Vec::new()),
        };
        let ahead: Vec<Vec<u8>> = self.db.read(find).await?;
        for names in ahead.chunks(SCHEDULES_AT_ONCE).filter(|_| !dry_run) {
            let rewind = async |tx: &Tx| {
                let mut rows =
                    read_schedules(tx, tx.select_via_primary_key(Schedules).lock_exclusive(), names).await?;
                for row in &mut rows {
                    row.schedule.handled_until = now;
                    row.due_at = row.schedule.timing.next_tick(now);
                    row.open_record = None;
                }
                update_each(
                    tx,
                    Column::Name,
                    rows.iter().map(|row| (name(&row.schedule.id), row.cursor_columns())),
                )
                .await
            };
            self.db.write(rewind).await?;
        }
        Ok(ahead.len())
    }

    /// Moves `cursors` back to `tick_clock`, and with them whatever else would wait for the time that they had reached.
    pub async fn rewind(
        &self,
        cursors: impl Iterator<Item = &String> + Clone,
        tick_clock: Time,
    ) -> Result<()> {
        while self.db.write(rewind_ended_jobs).await? > 0 {}
        self.db
            .write(async |tx| {
                let back = || schedules::ActiveModel {
                    handled_until: Set(tick_clock.0),
                    loaded_at: Set(tick_clock.0),
                    skip_job_id: Set(None),
                    ..Default::default()
                };
                update_each(
                    tx,
                    schedules::Column::Name,
                    cursors.clone().map(|name| (name.as_bytes(), back())),
                )
                .await?;
                // This makes every node read its cursors again.
                set_meta(tx, MetaKey::ScheduleEdits, meta::Column::Number.into_expr().add(1i64)).await?;
                rewind_gates(tx).await?;
                rewind_types(tx).await
            })
            .await
    }
}

/// A job that seems to have ended in the future would hide the results that follow it. Returns how many it moved.
async fn rewind_ended_jobs(tx: &Tx) -> Result<usize> {
    let mut ids: Vec<JobId> = Vec::new();
    for stage in Stage::known().filter(|stage| State::of(*stage).is_final()) {
        let ahead =
            in_stage(tx, stage).filter(jobs::Column::Place.gt(tx.now + SLACK)).limit(MOST_LISTED as u64);
        ids.extend(tx.column::<JobId, _>(ahead, jobs::Column::Id).await?);
    }
    let mut rows = lock_jobs(tx, ids).await?;
    rows.retain(|row| row.state().is_final());
    let now = || jobs::ActiveModel { place: Set(tx.now.0), ..Default::default() };
    update_jobs(tx, rows.iter().map(|row| (row.id, now()))).await.map(|()| rows.len())
}

async fn rewind_gates(tx: &Tx) -> Result<()> {
    use cron_locks::Column;
    let waits = Condition::any().add(Column::UnparkAt.gt(tx.now)).add(Column::Starts.is_not_null());
    let names: Vec<GateName> = tx.column(tx.select(cron_locks::Entity).filter(waits), Column::Name).await?;
    let mut gates = lock_gates(tx, &names.into_iter().collect()).await?;
    for gate in gates.values_mut() {
        gate.unpark_at = gate.unpark_at.map(|at| Ord::min(at, tx.now));
        gate.starts.iter_mut().for_each(|starts| starts.rewind(tx.now));
    }
    save_and_announce_gates(tx, gates.values()).await
}

async fn rewind_types(tx: &Tx) -> Result<()> {
    use job_types::{Column, Entity as Types};
    for column in [Column::LastSuccess, Column::PausedAt, Column::ResumedAt] {
        let ahead: Vec<BinaryText> =
            tx.column(tx.select(Types).filter(column.gt(tx.now)), Column::Name).await?;
        for names in ahead.chunks(MOST_LISTED) {
            let is_ahead = tx.is_among(Column::Name, names.iter().map(|name| name.0.as_bytes()));
            tx.run(tx.update(Types).col_expr(column, tx.now.into()).filter(is_ahead)).await?;
        }
    }
    if tx.has_format(FORMAT_WITH_FLEET) { rewind_pauses(tx).await } else { Ok(()) }
}

/// A timed pause gets its whole length again, from now.
async fn rewind_pauses(tx: &Tx) -> Result<()> {
    let ahead: Vec<pauses::Model> =
        tx.rows(tx.select(pauses::Entity).filter(pauses::Column::BeganAt.gt(tx.now))).await?;
    let rewound = |pause: pauses::Model| {
        let change = pauses::ActiveModel {
            paused_at: Set(Ord::min(pause.paused_at, tx.now.0)),
            began_at: Set(tx.now.0),
            ends_at: Set(pause.ends_at.map(|end| end - pause.began_at + tx.now.0)),
            ..Default::default()
        };
        (pause.name, change)
    };
    update_each(tx, pauses::Column::Name, ahead.into_iter().map(rewound)).await
}
