//! Writes new jobs, unless their keys say that they exist.

use super::keys::{Original, find_originals, key_columns, remember_absorbed_keys};
use super::queue::insert_queued;
use super::renew::first_lease_end;
use crate::domain::gate::name::GateName;
use crate::domain::job::new_job::NewJob;
use crate::domain::queue::placement::place_new_jobs;
use crate::domain::{ids::JobId, uptime::Uptime};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::{dialect::Dialect, disk::check_room_for_jobs, transaction::Tx};
use crate::store::gates::parking::make_gates_due;
use crate::store::parts::OpsStore;
use entity::jobs;
use migration::FORMAT_WITH_REPLIES;
use sea_orm::ActiveValue::Set;
use serde::Serialize;
use std::collections::BTreeSet;

/// How many jobs are held as rows in memory at a time, and written between two reports of progress.
const BATCH: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub struct Enqueued {
    pub id: JobId,
    /// False if this is an existing job with the same unique or idempotency key.
    pub created: bool,
}

#[derive(Default)]
pub struct EnqueuedBatch {
    /// One for each job asked for.
    pub jobs: Vec<Enqueued>,
    /// The caller must pass these to [`make_gates_due`] before it commits.
    pub gates_to_make_due: BTreeSet<GateName>,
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
                    all.gates_to_make_due.extend(enqueued.gates_to_make_due);
                    progress(all.jobs.len());
                }
                // This comes last, since it locks the gates' rows, and their holders must be able to renew them.
                make_gates_due(tx, all.gates_to_make_due).await?;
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
    if !tx.has_format(FORMAT_WITH_REPLIES) && jobs.iter().any(|job| job.label.is_some()) {
        return Err(StoreError::Outdated);
    }
    let originals = find_originals(tx, jobs).await?;
    let fresh = || jobs.iter().zip(&originals).filter(|(_, original)| original.is_none()).map(|(job, _)| job);
    let placed = place_new_jobs(fresh(), &tx.shared.held_gates.names(), tx.now);
    let mut new_ids =
        insert_queued(tx, &placed.placements, fresh().map(|job| new_row(tx, job))).await?.into_iter();

    let mut enqueued = Vec::<Enqueued>::with_capacity(jobs.len());
    for original in originals {
        match original {
            None => enqueued.extend(new_ids.next().map(|id| Enqueued { id, created: true })),
            Some(Original::Stored(id)) => enqueued.push(Enqueued { id, created: false }),
            Some(Original::InBatch(position)) => {
                enqueued.push(Enqueued { id: enqueued[position].id, created: false })
            }
        }
    }
    let duplicates = jobs.iter().zip(&enqueued).filter(|(_, enqueued)| !enqueued.created);
    remember_absorbed_keys(tx, duplicates.map(|(job, original)| (job, original.id)).collect()).await?;
    Ok(EnqueuedBatch { jobs: enqueued, gates_to_make_due: placed.gates_to_make_due })
}

fn new_row(tx: &Tx, job: &NewJob) -> jobs::ActiveModel {
    let tick = job.tick.as_deref();
    jobs::ActiveModel {
        job_type: Set(job.job_type.name.as_str().into()),
        payload: Set(Some(job.payload.as_str().into())),
        created_at: Set(Some(tx.now.0)),
        tick: Set(tick.map(|tick| tick.at.0)),
        ticks: Set(tick.map(|_| 1)),
        start_by: Set(tick.and_then(|tick| tick.start_by).map(|start_by| start_by.0)),
        host: Set(tick.and_then(|tick| tick.host.clone())),
        ..key_columns(tx, job)
    }
}
