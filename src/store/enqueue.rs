//! Writes new jobs, unless their keys say that they exist.

use super::rows::{NO_BYTES, Waiting};
use super::session::{Row, Tx, row};
use super::{Result, Store, sql::sql};
use crate::domain::admission::NewJob;
use crate::domain::ids::{JobId, random_idempotency_key};
use crate::domain::job_type::UniqueUntil;
use crate::domain::time::Time;
use serde::Serialize;
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub struct Enqueued {
    pub id: JobId,
    /// False if this is an existing job with the same unique or idempotency key.
    pub created: bool,
}

/// The job that already has one of a new job's keys.
#[derive(Clone, Copy)]
pub enum Twin {
    Stored(JobId),
    /// An index into the same batch.
    Earlier(usize),
}

impl Store {
    /// All or nothing. `progress` gets the number of jobs written so far.
    pub async fn enqueue(&self, jobs: &[NewJob], progress: impl Fn(usize)) -> Result<Vec<Enqueued>> {
        self.write(async |tx| {
            let mut enqueued = Vec::with_capacity(jobs.len());
            for batch in jobs.chunks(4096) {
                enqueued.extend(tx.enqueue(batch).await?);
                progress(enqueued.len());
            }
            Ok(enqueued)
        })
        .await
    }
}

impl Tx<'_> {
    /// A producer that wins a race for a key makes this fail on a unique index, and the repeat sees its job.
    pub(super) async fn enqueue(&self, jobs: &[NewJob]) -> Result<Vec<Enqueued>> {
        let twins = self.twins(jobs).await?;
        let fresh: Vec<&NewJob> =
            jobs.iter().zip(&twins).filter(|(_, twin)| twin.is_none()).map(|it| it.0).collect();
        let places = self.places(&fresh);
        let rows = fresh.iter().zip(&places).map(|(job, waiting)| {
            let tick = job.tick.as_deref();
            let origin = row![
                type: job.job_type.name.as_str(), payload: job.payload.as_str(), tick: tick.map(|tick| tick.at),
                ticks: tick.map(|_| 1i64), start_by: tick.and_then(|tick| tick.start_by),
                host: tick.and_then(|tick| tick.host.as_deref()), created_at: self.now,
            ];
            origin.into_iter().chain(admitted(job, self.now)).chain(waiting.columns(self.now)).collect()
        });
        let ids = self.insert_jobs(rows.collect()).await?;
        ids.iter().zip(&places).for_each(|(id, waiting)| self.offer_waiting(*id, waiting));
        let (mut ids, mut enqueued) = (ids.into_iter(), Vec::<Enqueued>::new());
        for twin in twins {
            enqueued.extend(match twin {
                None => ids.next().map(|id| Enqueued { id, created: true }),
                Some(Twin::Stored(id)) => Some(Enqueued { id, created: false }),
                Some(Twin::Earlier(at)) => Some(Enqueued { created: false, ..enqueued[at] }),
            });
        }
        Ok(enqueued)
    }

    pub(super) fn places<'j>(&self, jobs: &[&'j NewJob]) -> Vec<Waiting<'j>> {
        let waiting = |job: &&'j NewJob| Waiting {
            job_type: &job.job_type.name,
            priority: job.priority,
            ready_at: job.when.resolve(self.now),
            lock: job.lock.clone(),
            has_deadline: job.tick.as_ref().is_some_and(|tick| tick.start_by.is_some()),
            parked_at: job.gate_to_wait_at(),
        };
        let mut places: Vec<Waiting> = jobs.iter().map(waiting).collect();
        self.park_crowds(&mut places);
        places
    }

    pub(super) async fn twins(&self, jobs: &[NewJob]) -> Result<Vec<Option<Twin>>> {
        let slots: Vec<[Option<String>; 2]> =
            jobs.iter().map(|job| [job.idempotency_slot(), job.unique_key.clone()]).collect();
        let wanted =
            |kind: usize| slots.iter().filter_map(move |slots| slots[kind].as_deref().map(str::as_bytes));
        let mut owners = [
            self.idempotency_owners(wanted(0)).await?.into_iter().map(stored).collect::<HashMap<_, _>>(),
            self.unique_owners(wanted(1)).await?.into_iter().map(stored).collect(),
        ];
        let twin_of = |(at, slots): (usize, &[Option<String>; 2])| {
            let twin = slots
                .iter()
                .zip(&owners)
                .find_map(|(slot, owners)| owners.get(slot.as_ref()?.as_bytes()).copied());
            for (slot, owners) in slots.iter().zip(&mut owners).filter(|_| twin.is_none()) {
                owners.extend(slot.clone().map(|slot| (slot.into_bytes(), Twin::Earlier(at))));
            }
            twin
        };
        Ok(slots.iter().enumerate().map(twin_of).collect())
    }

    async fn idempotency_owners(&self, slots: impl Iterator<Item = &[u8]>) -> Result<Vec<(Vec<u8>, i64)>> {
        let query = "SELECT idempotency_slot, id FROM @jobs[by_idempotency] WHERE idempotency_slot IN ?";
        self.in_chunks(slots, async |slots| self.all(sql!(query, slots)).await).await
    }

    /// The jobs that hold these unique keys, after freeing those held past `unique_for`.
    pub(super) async fn unique_owners(
        &self,
        slots: impl Iterator<Item = &[u8]>,
    ) -> Result<Vec<(Vec<u8>, i64)>> {
        let query = "SELECT unique_slot, id, unique_expires_at FROM @jobs[by_unique] WHERE unique_slot IN ?";
        let mut owners: Vec<(Vec<u8>, i64, Option<i64>)> =
            self.in_chunks(slots, async |slots| self.all(sql!(query, slots)).await).await?;
        let expired =
            owners.extract_if(.., |(_, _, expiry)| expiry.is_some_and(|expiry| expiry <= self.now.0));
        self.update_jobs(expired.map(|(_, id, _)| (JobId(id), row![unique_slot: NO_BYTES])).collect())
            .await?;
        Ok(owners.into_iter().map(|(slot, id, _)| (slot, id)).collect())
    }
}

fn stored((slot, id): (Vec<u8>, i64)) -> (Vec<u8>, Twin) {
    (slot, Twin::Stored(JobId(id)))
}

/// The columns that admission sets, whichever way the job came.
pub fn admitted(job: &NewJob, now: Time) -> Row {
    let unique = job.job_type.unique.as_ref();
    let unique_key = job.unique_key.as_deref().map(str::as_bytes);
    row![
        priority: job.priority,
        idempotency_key: job.idempotency_key.clone().unwrap_or_else(random_idempotency_key),
        idempotency_slot: job.idempotency_slot().map(String::into_bytes),
        unique_key: unique_key, unique_slot: unique_key,
        unique_expires_at: unique.and_then(|unique| unique.at_most).map(|at_most| now + at_most),
        unique_until_started: unique.is_some_and(|unique| unique.until == UniqueUntil::Started),
        lock_key: job.lock.as_ref(), limit_key: job.limit.as_ref(),
    ]
}
