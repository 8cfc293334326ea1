//! Turns due ticks into jobs, or into records of why they did not run.
//!
//! A schedule's cursor moves in the transaction that writes them, under its row lock, and only forward.
//! That alone makes each tick happen once.

use super::rows::ended;
use super::session::{Tx, row};
use super::sql::{Param, sql};
use super::{Result, Store, types::name_of};
use crate::domain::admission::{NewJob, Request, Tick, When};
use crate::domain::cluster::{Cluster, Definition};
use crate::domain::state::{Reason, Stage};
use crate::domain::ticking::{Cursor, Handled, Pause, Position, Step};
use crate::domain::{catch_up::Span, time::Time};
use entity::schedules;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

#[derive(Debug, Default)]
pub struct Fired {
    pub now: Time,
    /// One for each cursor.
    pub handled: Vec<Handled>,
    /// How late each tick that became a job was.
    pub lateness: Vec<Duration>,
    pub skipped: i64,
}

/// One cursor's row and its due ticks, on their way to being written.
struct Work<'a> {
    cursor: &'a Cursor,
    row: schedules::Model,
    steps: Vec<Step>,
}

impl Store {
    /// Where the schedules of these names stand, for those that have been loaded before.
    pub async fn positions(&self, names: &[&str]) -> Result<HashMap<String, Position>> {
        let query = "SELECT * FROM @job_schedules[name] WHERE name IN ?";
        let names = || names.iter().map(|name| name.as_bytes());
        let rows = self
            .read(async |db| db.in_chunks(names(), async |names| db.models(sql!(query, names)).await).await);
        Ok(rows.await?.iter().map(|row| (name_in(row), position_of(row))).collect())
    }

    pub async fn fire(&self, cursors: &[Cursor]) -> Result<Fired> {
        self.write(async |tx| {
            let mut rows = tx.lock_schedules(cursors).await?;
            let pauses = tx.pauses(cursors).await?;
            let is_edit = |cursor: &Cursor| {
                rows.get(&cursor.name).is_some_and(|row| row.definition != cursor.definition.0)
            };
            // Read now, so that a node with an old config cannot act on an old view and undo an edit.
            let cluster = if cursors.iter().any(is_edit) { tx.cluster().await? } else { Cluster::default() };
            let (mut fired, mut works, mut has_edits) =
                (Fired { now: tx.now, ..Fired::default() }, Vec::new(), false);
            for cursor in cursors {
                let Some(mut row) = rows.remove(&cursor.name) else {
                    fired.handled.push(Handled::Until(tx.now));
                    continue;
                };
                let (before, is_edit) = (position_of(&row), row.definition != cursor.definition.0);
                if is_edit && !cursor.is_in_force(&cluster) {
                    fired.handled.push(Handled::Yielded);
                    continue;
                }
                let (steps, after) = cursor.advance(&before, pauses.get(&cursor.type_name).copied(), tx.now);
                fired.handled.push(match after.definition == cursor.definition {
                    _ if cursor.is_held_back() => Handled::Yielded,
                    true => Handled::Until(after.handled_until),
                    false => Handled::Partly,
                });
                if is_edit
                    || !steps.is_empty()
                    || after.handled_until > before.handled_until && cursor.share.is_some()
                {
                    (row.definition, row.loaded_at) = (after.definition.0, after.loaded_at.0);
                    row.handled_until = after.handled_until.0;
                    row.skip_job_id.take_if(|_| is_edit);
                    works.push(Work { cursor, row, steps });
                    has_edits |= is_edit;
                }
            }
            tx.skip_overlaps(works.iter_mut().map(|work| (work.cursor, &mut work.steps))).await?;
            tx.write_ticks(works, &mut fired).await?;
            if has_edits {
                tx.run(sql!("UPDATE @cronce_meta SET number = number + 1 WHERE name = 'schedule_edits'"))
                    .await?;
            }
            Ok(fired)
        })
        .await
    }
}

fn name_in(row: &schedules::Model) -> String {
    String::from_utf8_lossy(&row.name).into_owned()
}

fn position_of(row: &schedules::Model) -> Position {
    Position {
        definition: Definition(row.definition.clone()),
        loaded_at: Time(row.loaded_at),
        handled_until: Time(row.handled_until),
    }
}

impl Tx<'_> {
    /// Creates the rows of schedules that have none and do have ticks.
    async fn lock_schedules(&self, cursors: &[Cursor]) -> Result<HashMap<String, schedules::Model>> {
        let sorted: BTreeMap<&[u8], &Cursor> =
            cursors.iter().map(|cursor| (cursor.name.as_bytes(), cursor)).collect();
        let query = "SELECT * FROM @job_schedules[name] WHERE name IN ? ORDER BY name $lock";
        let lock = async || -> Result<HashMap<String, schedules::Model>> {
            let rows =
                self.in_chunks(sorted.keys().copied(), async |names| self.models(sql!(query, names)).await);
            Ok(rows.await?.into_iter().map(|row| (name_in(&row), row)).collect())
        };
        let rows = lock().await?;
        let missing =
            sorted.values().filter(|cursor| !cursor.definition.is_off() && !rows.contains_key(&cursor.name));
        let created: Vec<_> = missing
            .map(|cursor| {
                row![
                    name: cursor.name.as_bytes(), definition: cursor.definition.0.as_str(),
                    loaded_at: cursor.edition.loaded_at, handled_until: cursor.beginning(),
                ]
            })
            .collect();
        if created.is_empty() {
            return Ok(rows);
        }
        self.insert("job_schedules", created, self.dialect.or_lock_existing()).await?;
        lock().await
    }

    async fn pauses(&self, cursors: &[Cursor]) -> Result<HashMap<String, Pause>> {
        let types = self.types(cursors.iter().map(|cursor| &*cursor.type_name)).await?;
        let pause = |row: &entity::job_types::Model| {
            Some(Pause { began: Time(row.paused_at?), ended: row.resumed_at.map(Time) })
        };
        Ok(types.iter().filter_map(|row| Some((name_of(row), pause(row)?))).collect())
    }

    async fn write_ticks(&self, mut works: Vec<Work<'_>>, fired: &mut Fired) -> Result<()> {
        // Records of earlier ticks come first, so that ids follow the order of ticks.
        let mut runs = Vec::new();
        for (at, work) in works.iter_mut().enumerate() {
            let mut has_run = false;
            for step in std::mem::take(&mut work.steps) {
                match step {
                    Step::Skip { span, reason, detail } => {
                        self.record(work, span, reason, detail, fired).await?
                    }
                    Step::Run(tick) => {
                        runs.extend(self.job_for(work.cursor, tick).map(|job| ((at, tick), job)));
                        (work.row.skip_job_id, has_run) = (None, true);
                    }
                }
            }
            work.row.skip_job_id.take_if(|_| has_run);
        }
        let (ticks, jobs): (Vec<(usize, Time)>, Vec<NewJob>) = runs.into_iter().unzip();
        for ((at, tick), enqueued) in ticks.into_iter().zip(self.enqueue(&jobs).await?) {
            if enqueued.created {
                fired.lateness.push(works[at].cursor.clock(self.now).since(tick));
            } else {
                let (span, detail) =
                    (Span { first: tick, count: 1 }, format!("job {} had the unique key", enqueued.id));
                self.record(&mut works[at], span, Reason::Duplicate, detail, fired).await?;
                works[at].row.skip_job_id = None;
            }
        }
        let rows = works.into_iter().map(|Work { row, .. }| {
            let values = row![
                definition: row.definition, loaded_at: row.loaded_at, handled_until: row.handled_until,
                skip_job_id: row.skip_job_id, skip_detail: row.skip_detail.filter(|_| row.skip_job_id.is_some()),
            ];
            (Param::from(row.name), values)
        });
        self.update("job_schedules", "name", rows.collect()).await
    }

    /// The config has checked that a schedule's payload is admissible.
    fn job_for(&self, cursor: &Cursor, at: Time) -> Option<NewJob> {
        let (job_type, lateness) = (cursor.job_type.as_ref()?, cursor.clock(self.now).since(at));
        let timing = job_type.timing.as_ref()?;
        let due = self.now - lateness;
        let request = Request { when: When::At(due), ..Request::now(timing.payload.clone()) };
        let start_by = timing.catch_up.start_within.map(|within| due + within);
        let tick = Tick { at, start_by, host: cursor.host_scope().map(str::to_owned) };
        Some(NewJob { tick: Some(Box::new(tick)), ..NewJob::admit(job_type, request).ok()? })
    }

    /// Adds to the schedule's newest record if that gives the same reason, so that rows stay few.
    async fn record(
        &self,
        work: &mut Work<'_>,
        span: Span,
        reason: Reason,
        detail: String,
        fired: &mut Fired,
    ) -> Result<()> {
        fired.skipped += span.count;
        if let Some(id) = work.row.skip_job_id.filter(|_| work.row.skip_detail.as_ref() == Some(&detail)) {
            let query = "UPDATE @jobs[id] SET ticks = ticks + ?, finished_at = ?, place = ? WHERE id = ?";
            if self.run(sql!(query, span.count, self.now, self.now, id)).await? == 1 {
                return Ok(());
            }
        }
        let origin = row![
            type: work.cursor.type_name.as_str(), created_at: self.now, tick: span.first, ticks: span.count,
            host: work.cursor.host_scope(),
        ];
        let row = [origin, ended(Stage::Skipped, self.now, Some(reason), Some(detail.clone()))].concat();
        work.row.skip_job_id = self.insert_jobs(vec![row]).await?.pop().map(|id| id.0);
        work.row.skip_detail = Some(detail);
        Ok(())
    }
}
