//! Writes new jobs, unless their keys say that they exist.

use super::keys::{Duplicate, KeyCheck, Original, check_keys, remember_absorbed_keys};
use super::lines::take_last_steps;
use super::new_rows::insert_new_jobs;
use super::renew::first_live_lease_end;
use super::replace::{hand_over_unique_keys, lock_unique_owners, replace_jobs};
use super::rows::existing_jobs;
use crate::domain::flow::limits::FlowRefusal;
use crate::domain::flow::{linking::Joiner, links::Awaited};
use crate::domain::job::new_job::NewJob;
use crate::domain::queue::placement::{LastSteps, place_new_jobs};
use crate::domain::{ids::FlowId, ids::JobId, uptime::Uptime};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::{dialect::Dialect, disk::check_room_for_jobs, transaction::Tx};
use crate::store::flows::join::add_to_flows;
use crate::store::flows::rows::read_steps;
use crate::store::parts::OpsStore;
use migration::{FORMAT_WITH_FLOWS, FORMAT_WITH_REPLIES, FORMAT_WITH_TENANTS};
use serde::Serialize;
use std::collections::{BTreeSet, HashMap};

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
    /// The job's flow. It is left out unless the request has a job with `after`, or the root of a declared flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub flow: Option<FlowId>,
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
                let mut has_flows = false;
                while jobs.peek().is_some() {
                    if !all.jobs.is_empty() && would_starve_leases(tx, began).await? {
                        return Err(StoreError::WouldStarveLeases(all.jobs.len() / 2));
                    }
                    let batch = next_batch(&mut jobs, &all.jobs);
                    has_flows |= batch.iter().any(NewJob::is_in_flow);
                    let enqueued = enqueue_batch(tx, &batch).await?;
                    all.jobs.extend(enqueued.jobs);
                    all.last_steps.add(enqueued.last_steps);
                    progress(all.jobs.len());
                }
                if has_flows {
                    fill_in_flows(tx, &mut all.jobs).await?;
                }
                // This comes last, since it locks the gates' rows, and their holders must be able to renew them.
                take_last_steps(tx, all.last_steps).await?;
                Ok(all.jobs)
            })
            .await
    }
}

/// A job that waits for one of an earlier batch names it by its id.
fn next_batch(jobs: &mut impl Iterator<Item = NewJob>, earlier: &[Enqueued]) -> Vec<NewJob> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH
        && bytes < BATCH_BYTES
        && let Some(mut job) = jobs.next()
    {
        for awaited in job.links.iter_mut().flat_map(|links| &mut links.after) {
            if let Awaited::Earlier(places) = *awaited
                && places > batch.len()
            {
                *awaited = Awaited::Stored(earlier[earlier.len() + batch.len() - places].id);
            }
        }
        bytes += job.stored_bytes();
        batch.push(job);
    }
    batch
}

/// This is read back, since a job may be put in a flow by a later one, or be a duplicate of a job in one.
async fn fill_in_flows(tx: &Tx, jobs: &mut [Enqueued]) -> Result<()> {
    let steps = read_steps(tx, jobs.iter().map(|job| job.id)).await?;
    let flows: HashMap<JobId, FlowId> = steps.iter().map(|step| (step.job, step.flow)).collect();
    for job in jobs {
        job.flow = flows.get(&job.id).copied();
    }
    Ok(())
}

/// No lease can be renewed while a transaction holds SQLite's one writer. It may use a third of the time that the
/// first of them had left, which leaves room for its commit and for the renewal.
async fn would_starve_leases(tx: &Tx, began: Uptime) -> Result<bool> {
    if tx.dialect != Dialect::Sqlite {
        return Ok(false);
    }
    Ok(first_live_lease_end(tx).await?.is_some_and(|end| began.elapsed() > end.since(tx.now) / 3))
}

pub async fn enqueue_batch(tx: &Tx, jobs: &[NewJob]) -> Result<EnqueuedBatch> {
    tx.require_format(jobs.iter().map(format_needed).max().unwrap_or(0))?;
    let KeyCheck { duplicates, busy_lines } = make_room_for_keys(tx, jobs).await?;
    let fresh =
        || jobs.iter().zip(&duplicates).filter(|(_, duplicate)| duplicate.is_none()).map(|(job, _)| job);
    check_awaited_exist(tx, fresh()).await?;
    let mut placed = place_new_jobs(fresh(), &busy_lines, &tx.shared.held_gates.names(), tx.now);
    let mut new_ids = insert_new_jobs(tx, fresh(), &placed.placements).await?.into_iter();

    let mut enqueued = Vec::<Enqueued>::with_capacity(jobs.len());
    for duplicate in &duplicates {
        match *duplicate {
            None => enqueued.extend(new_ids.next().map(|id| Enqueued {
                id,
                created: true,
                replaced: false,
                flow: None,
            })),
            Some(Duplicate { of, replaces }) => {
                let id = match of {
                    Original::Stored(id) => id,
                    Original::InBatch(position) => enqueued[position].id,
                };
                enqueued.push(Enqueued { id, created: false, replaced: replaces, flow: None })
            }
        }
    }
    let absorbed = || jobs.iter().zip(&enqueued).filter(|(_, answer)| !answer.created);
    remember_absorbed_keys(tx, absorbed().map(|(job, answer)| (job, answer.id)).collect()).await?;
    let replacements = absorbed().filter(|(_, answer)| answer.replaced).map(|(job, answer)| (answer.id, job));
    placed.last_steps.add(replace_jobs(tx, replacements).await?);
    placed.last_steps.add(add_to_flows(tx, joiners(jobs, &enqueued)).await?);
    Ok(EnqueuedBatch { jobs: enqueued, last_steps: placed.last_steps })
}

/// This comes before the insert, or a wrong id might be that of a new job.
async fn check_awaited_exist(tx: &Tx, jobs: impl Iterator<Item = &NewJob>) -> Result<()> {
    let stored = |awaited: &Awaited| if let Awaited::Stored(id) = awaited { Some(*id) } else { None };
    let named: BTreeSet<JobId> = jobs.flat_map(NewJob::after).filter_map(stored).collect();
    let existing = existing_jobs(tx, named.iter().copied()).await?;
    named.difference(&existing).next().map_or(Ok(()), |unknown| Err(FlowRefusal::UnknownJob(*unknown).into()))
}

/// In a request, `after` on a duplicate waits for the existing job. In a reply it does only if the same reply made that
/// job. Any other may be waiting for the parent, which would close a cycle.
fn joiners<'a>(jobs: &'a [NewJob], enqueued: &[Enqueued]) -> Vec<Joiner<'a>> {
    let made = jobs.iter().zip(enqueued).filter(|(_, answer)| answer.created);
    let parents: HashMap<JobId, JobId> =
        made.filter_map(|(job, answer)| Some((answer.id, job.parent()?.id))).collect();
    let joiner = |(position, job): (usize, &'a NewJob)| {
        let earlier = |places: usize| {
            let id = enqueued[position - places].id;
            job.parent().is_none_or(|parent| parents.get(&id) == Some(&parent.id)).then_some(id)
        };
        Joiner::new(enqueued[position].id, job, earlier)
    };
    jobs.iter()
        .enumerate()
        .filter(|(position, job)| job.is_in_flow() && enqueued[*position].created)
        .map(joiner)
        .collect()
}

/// Finds the duplicates among `jobs`. Afterwards no stored job has the unique key of any of the others.
pub async fn make_room_for_keys(tx: &Tx, jobs: &[NewJob]) -> Result<KeyCheck> {
    // The locks come first, so that a repeated request sees the idempotency key of the one that it waited for.
    let replaceable = lock_unique_owners(tx, jobs.iter()).await?;
    let check = check_keys(tx, jobs, &replaceable).await?;
    hand_over_unique_keys(tx, check.busy_lines.values().flatten().copied()).await?;
    Ok(check)
}

/// A command may run on tables that lack the columns of newer features.
fn format_needed(job: &NewJob) -> usize {
    let is_backfill = job.tick.as_ref().is_some_and(|tick| tick.is_backfill);
    if job.is_in_flow() {
        FORMAT_WITH_FLOWS
    } else if job.job_type.minds_arrival_order() || job.fair_key.is_some() || is_backfill {
        FORMAT_WITH_TENANTS
    } else if job.label.is_some() {
        FORMAT_WITH_REPLIES
    } else {
        0
    }
}
