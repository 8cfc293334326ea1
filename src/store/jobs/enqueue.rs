//! Writes new jobs, unless their keys say that they exist.

use super::keys::{Duplicate, KeyCheck, Original, check_keys, key_columns, remember_absorbed_keys};
use super::lines::take_last_steps;
use super::queue::insert_queued;
use super::renew::first_lease_end;
use super::replace::{hand_over_unique_keys, lock_unique_owners, replace_jobs};
use crate::domain::job::new_job::NewJob;
use crate::domain::queue::placement::{LastSteps, Placement, place_new_jobs};
use crate::domain::{ids::JobId, uptime::Uptime};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::{dialect::Dialect, disk::check_room_for_jobs, transaction::Tx, values::flag_or_null};
use crate::store::parts::OpsStore;
use entity::jobs;
use migration::{FORMAT_WITH_REPLIES, FORMAT_WITH_TENANTS};
use sea_orm::ActiveValue::Set;
use serde::Serialize;

/// How many jobs are held as rows in memory at a time, and written between two reports of progress.
const BATCH: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub struct Enqueued {
    pub id: JobId,
    /// False if this is an existing job with the same unique or idempotency key.
    pub created: bool,
    /// True if that job has taken this payload, under `on_duplicate = "replace"`. Otherwise it is left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub replaced: bool,
}

#[derive(Default)]
pub struct EnqueuedBatch {
    /// One for each job asked for.
    pub jobs: Vec<Enqueued>,
    /// The caller must pass these to [`take_last_steps`] before it commits.
    pub last_steps: LastSteps,
}

impl OpsStore {
    /// All or nothing. If the transaction is repeated, `jobs` is called again, and the number of jobs written so
    /// far, which `progress` gets, starts over.
    pub async fn enqueue<I: Iterator<Item = NewJob>>(
        &self,
        jobs: impl Fn() -> I,
        progress: impl Fn(usize),
    ) -> Result<Vec<Enqueued>> {
        self.db
            .write(async |tx| {
                check_room_for_jobs(tx).await?;
                let (mut all, mut jobs, began) = (EnqueuedBatch::default(), jobs().peekable(), Uptime::now());
                while jobs.peek().is_some() {
                    if !all.jobs.is_empty() && would_starve_leases(tx, began).await? {
                        return Err(StoreError::WouldStarveLeases(all.jobs.len() / 2));
                    }
                    let enqueued = enqueue_batch(tx, &next_batch(&mut jobs)).await?;
                    all.jobs.extend(enqueued.jobs);
                    all.last_steps.add(enqueued.last_steps);
                    progress(all.jobs.len());
                }
                // This comes last, since it locks the gates' rows, and their holders must be able to renew them.
                take_last_steps(tx, all.last_steps).await?;
                Ok(all.jobs)
            })
            .await
    }
}

fn next_batch(jobs: &mut impl Iterator<Item = NewJob>) -> Vec<NewJob> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH
        && bytes < BATCH_BYTES
        && let Some(job) = jobs.next()
    {
        bytes += job.payload.as_str().len();
        batch.push(job);
    }
    batch
}

/// No lease can be renewed while a transaction holds SQLite's one writer. It may use a third of the time that the
/// first of them had left, which leaves room for its commit and for the renewal.
async fn would_starve_leases(tx: &Tx, began: Uptime) -> Result<bool> {
    if tx.dialect != Dialect::Sqlite {
        return Ok(false);
    }
    Ok(first_lease_end(tx).await?.is_some_and(|end| began.elapsed() > end.since(tx.now) / 3))
}

pub async fn enqueue_batch(tx: &Tx, jobs: &[NewJob]) -> Result<EnqueuedBatch> {
    tx.require_format(jobs.iter().map(format_needed).max().unwrap_or(0))?;
    let KeyCheck { duplicates, busy_lines } = make_room_for_keys(tx, jobs).await?;
    let fresh =
        || jobs.iter().zip(&duplicates).filter(|(_, duplicate)| duplicate.is_none()).map(|(job, _)| job);
    let mut placed = place_new_jobs(fresh(), &busy_lines, &tx.shared.held_gates.names(), tx.now);
    let rows = fresh().zip(&placed.placements).map(|(job, placement)| new_row(tx, job, placement));
    let mut new_ids = insert_queued(tx, &placed.placements, rows).await?.into_iter();

    let mut enqueued = Vec::<Enqueued>::with_capacity(jobs.len());
    for duplicate in &duplicates {
        match *duplicate {
            None => enqueued.extend(new_ids.next().map(|id| Enqueued { id, created: true, replaced: false })),
            Some(Duplicate { of, replaces }) => {
                let id = match of {
                    Original::Stored(id) => id,
                    Original::InBatch(position) => enqueued[position].id,
                };
                enqueued.push(Enqueued { id, created: false, replaced: replaces })
            }
        }
    }
    let absorbed = || jobs.iter().zip(&enqueued).filter(|(_, answer)| !answer.created);
    remember_absorbed_keys(tx, absorbed().map(|(job, answer)| (job, answer.id)).collect()).await?;
    let replacements = absorbed().filter(|(_, answer)| answer.replaced).map(|(job, answer)| (answer.id, job));
    placed.last_steps.add(replace_jobs(tx, replacements).await?);
    Ok(EnqueuedBatch { jobs: enqueued, last_steps: placed.last_steps })
}

/// Finds the duplicates among `jobs`. Afterwards no stored job has the unique key of any of the others.
pub async fn make_room_for_keys(tx: &Tx, jobs: &[NewJob]) -> Result<KeyCheck> {
    // The locks come first, so that a repeated request sees the idempotency key of the one that it waited for.
    let replaceable = lock_unique_owners(tx, jobs).await?;
    let check = check_keys(tx, jobs, &replaceable).await?;
    hand_over_unique_keys(tx, check.busy_lines.values().flatten().copied()).await?;
    Ok(check)
}

/// A command may run on tables that lack the columns of newer features.
fn format_needed(job: &NewJob) -> usize {
    let is_backfill = job.tick.as_ref().is_some_and(|tick| tick.is_backfill);
    if job.job_type.minds_arrival_order() || job.fair_key.is_some() || is_backfill {
        FORMAT_WITH_TENANTS
    } else if job.label.is_some() {
        FORMAT_WITH_REPLIES
    } else {
        0
    }
}

fn new_row(tx: &Tx, job: &NewJob, placement: &Placement) -> jobs::ActiveModel {
    let tick = job.tick.as_deref();
    jobs::ActiveModel {
        job_type: Set(job.job_type.name.as_str().into()),
        payload: Set(Some(job.payload.as_str().into())),
        created_at: Set(Some(tx.now.0)),
        tick: Set(tick.map(|tick| tick.at.0)),
        ticks: Set(tick.map(|_| 1)),
        schedule_key: Set(tick.and_then(|tick| tick.schedule_key.clone()).map(String::into_bytes)),
        is_backfill: Set(flag_or_null(tick.is_some_and(|tick| tick.is_backfill))),
        host: Set(job.host.clone()),
        ..key_columns(tx, job, placement)
    }
}
