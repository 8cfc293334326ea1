//! Admits the rows that applications and hooks insert: checks each against its type, works out its keys, and
//! puts it in the queue.

use super::end::{EndingJob, end_jobs};
use super::enqueue::make_room_for_keys;
use super::inserted::{oldest_inserted, read_inserted};
use super::keys::{Duplicate, KeyCheck, Original, gate_key_columns, key_columns, remember_absorbed_keys};
use super::lines::take_last_steps;
use super::queue::{Move, head_to_admit, move_jobs};
use super::replace::replace_jobs;
use super::rows::{JobRow, lock_or_skip_jobs};
use crate::domain::flow::linking::Joiner;
use crate::domain::ids::JobId;
use crate::domain::job::new_job::NewJob;
use crate::domain::job::{end::JobEnd, job_type::JobType, state::Stage};
use crate::domain::queue::line::{HeldUp, Lines, add_lines};
use crate::domain::queue::placement::{LastSteps, Placement, place_new_jobs};
use crate::store::db::{database::Database, error::Result, transaction::Tx};
use crate::store::flows::join::add_to_flows;
use crate::store::parts::DispatcherStore;
use entity::jobs;
use sea_orm::ActiveValue::Set;
use std::sync::Arc;

impl DispatcherStore {
    /// Admits a batch of the oldest inserted rows of these types, and returns how many.
    pub async fn admit(&self, types: &[Arc<JobType>]) -> Result<usize> {
        admit(&self.db, types).await
    }
}

pub async fn admit(db: &Database, types: &[Arc<JobType>]) -> Result<usize> {
    db.write_setting_aside(async |tx| {
        let (mut ids, may_be_more) = oldest_inserted(tx, types).await?;
        let rows = lock_or_skip_jobs(tx, ids.iter().copied()).await?;
        // A row that is set aside, or that another node is admitting, is read only to learn which later rows
        // must not overtake it.
        if rows.is_empty() || !types.iter().any(|job_type| job_type.minds_arrival_order()) {
            ids = rows.iter().map(|row| row.id).collect();
        }
        let (mut batch, mut held_up) = (Batch::default(), HeldUp::default());
        for (id, job) in read_inserted(tx, &ids, types).await? {
            let row = rows.binary_search_by_key(&id, |row| row.id).ok().map(|position| &rows[position]);
            let lines = job.iter().flat_map(NewJob::lines);
            if row.is_some_and(|row| row.stage != Stage::New) || !held_up.lets_pass(lines, row.is_some()) {
                continue;
            }
            match (row, job) {
                (Some(row), Ok(job)) if row.ready_at.is_some() => batch.readmitted.push((row, job)),
                (Some(row), Ok(job)) => {
                    batch.new_rows.push(row);
                    batch.new_jobs.push(job);
                }
                (Some(row), Err(invalid)) => {
                    batch.endings.push(EndingJob::waiting(row, JobEnd::Invalid(invalid.to_string()), tx.now))
                }
                (None, _) => {}
            }
        }
        let count = batch.readmitted.len() + batch.new_rows.len() + batch.endings.len();
        if count > 0 && (may_be_more || count < rows.len()) {
            for job_type in types {
                tx.announce_job(head_to_admit(JobId(0), &job_type.name));
            }
        }
        batch.write(tx).await.map(|()| count)
    })
    .await
}

/// The rows that one transaction admits.
#[derive(Default)]
struct Batch<'a> {
    new_rows: Vec<&'a JobRow>,
    /// One for each of `new_rows`.
    new_jobs: Vec<NewJob>,
    /// These were admitted once, before their type had a lock key, a limit key or an order. They only need those now.
    readmitted: Vec<(&'a JobRow, NewJob)>,
    endings: Vec<EndingJob<'a>>,
}

impl Batch<'_> {
    async fn write(self, tx: &Tx) -> Result<()> {
        let Self { new_rows, new_jobs, readmitted, mut endings } = self;
        let KeyCheck { duplicates, busy_lines } = make_room_for_keys(tx, &new_jobs).await?;
        let (mut fresh, mut absorbed, mut replacements) = (Vec::new(), Vec::new(), Vec::new());
        for ((row, job), duplicate) in new_rows.iter().zip(&new_jobs).zip(duplicates) {
            let Some(Duplicate { of, replaces }) = duplicate else {
                fresh.push((row, job));
                continue;
            };
            let id = match of {
                Original::Stored(id) => id,
                Original::InBatch(position) => new_rows[position].id,
            };
            let end = if replaces { JobEnd::Replaced(id) } else { JobEnd::DuplicateOf(id) };
            endings.push(EndingJob::waiting(row, end, tx.now));
            absorbed.push((job, id));
            replacements.extend(replaces.then_some((id, job)));
        }
        remember_absorbed_keys(tx, absorbed).await?;

        let mut placed = place_new_jobs(
            fresh.iter().map(|(_, job)| *job),
            &busy_lines,
            &tx.shared.held_gates.names(),
            tx.now,
        );
        let moves = fresh.iter().zip(placed.placements).map(|((row, job), to)| {
            let created_at = Set(Some(row.created_at.unwrap_or(tx.now).0));
            Move { id: row.id, also: jobs::ActiveModel { created_at, ..key_columns(tx, job, &to) }, to }
        });
        move_jobs(tx, moves).await?;
        placed.last_steps.add(replace_jobs(tx, replacements.into_iter()).await?);
        placed.last_steps.add(give_new_keys(tx, &readmitted).await?);
        let roots = fresh.iter().filter(|(_, job)| job.is_in_flow());
        let roots = roots.map(|(row, job)| Joiner { id: row.id, job, after: Vec::new() });
        placed.last_steps.add(add_to_flows(tx, roots.collect()).await?);
        end_jobs(tx, endings).await?;
        take_last_steps(tx, placed.last_steps).await
    }
}

async fn give_new_keys(tx: &Tx, jobs: &[(&JobRow, NewJob)]) -> Result<LastSteps> {
    let (mut moves, mut lines_to_advance) = (Vec::new(), Lines::new());
    for (row, job) in jobs {
        let (lock, fair_key, is_ordered) = (job.lock.clone(), job.fair_key, job.is_ordered());
        let to = Placement { lock, fair_key, is_ordered, ..row.placement() }.joining_line(tx.now);
        add_lines(&mut lines_to_advance, row.lines().chain(to.behind_in.clone()));
        moves.push(Move { id: row.id, to, also: gate_key_columns(job) });
    }
    move_jobs(tx, moves).await?;
    Ok(LastSteps { lines_to_advance, ..LastSteps::default() })
}
