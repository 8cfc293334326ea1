//! Writes new jobs, unless their keys say that they exist.

use super::keys::{Original, find_originals, key_columns};
use super::queue::insert_queued;
use crate::domain::gate::name::GateName;
use crate::domain::job::new_job::NewJob;
use crate::domain::queue::placement::place_new_jobs;
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::gates::parking::make_gates_due;
use crate::store::parts::OpsStore;
use entity::jobs;
use sea_orm::ActiveValue::Set;
use serde::Serialize;
use std::collections::BTreeSet;

/// How many jobs are held as rows in memory at a time, and written between two reports of progress.
const BATCH: usize = 4096;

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
    /// All or nothing. `progress` gets the number of jobs written so far, which starts over if the
    /// transaction is repeated.
    pub async fn enqueue(&self, jobs: &[NewJob], progress: impl Fn(usize)) -> Result<Vec<Enqueued>> {
        self.db
            .write(async |tx| {
                let mut all = EnqueuedBatch::default();
                for batch in jobs.chunks(BATCH) {
                    let enqueued = enqueue_batch(tx, batch).await?;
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

pub async fn enqueue_batch(tx: &Tx, jobs: &[NewJob]) -> Result<EnqueuedBatch> {
    let originals = find_originals(tx, jobs).await?;
    let fresh = || jobs.iter().zip(&originals).filter(|(_, original)| original.is_none()).map(|(job, _)| job);
    let placed = place_new_jobs(fresh(), tx.now);
    let mut new_ids =
        insert_queued(tx, &placed.placements, fresh().map(|job| new_row(job, tx.now))).await?.into_iter();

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
    Ok(EnqueuedBatch { jobs: enqueued, gates_to_make_due: placed.gates_to_make_due })
}

fn new_row(job: &NewJob, now: Time) -> jobs::ActiveModel {
    let tick = job.tick.as_deref();
    jobs::ActiveModel {
        job_type: Set(job.job_type.name.as_str().into()),
        payload: Set(Some(job.payload.as_str().into())),
        created_at: Set(Some(now.0)),
        tick: Set(tick.map(|tick| tick.at.0)),
        ticks: Set(tick.map(|_| 1)),
        start_by: Set(tick.and_then(|tick| tick.start_by).map(|start_by| start_by.0)),
        host: Set(tick.and_then(|tick| tick.host.clone())),
        ..key_columns(job, now)
    }
}
