//! Unique and idempotency keys. Each is a column of the job under a unique index, so a key and its job are
//! written together.

use super::rows::update_jobs;
use crate::domain::ids::{JobId, random_idempotency_key};
use crate::domain::job::{job_type::UniqueUntil, new_job::NewJob};
use crate::domain::time::Time;
use crate::store::db::{error::Result, transaction::Tx, values::gate_bytes};
use entity::Text;
use entity::jobs::{self, Column, Entity as Jobs, Index};
use sea_orm::{ActiveValue::Set, DerivePartialModel};
use std::collections::HashMap;

/// The job that already has one of a new job's keys.
#[derive(Clone, Copy)]
pub enum Original {
    Stored(JobId),
    /// The position of an earlier job in the same batch.
    InBatch(usize),
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct IdempotencyOwner {
    idempotency_slot: Vec<u8>,
    id: JobId,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct UniqueOwner {
    unique_slot: Vec<u8>,
    id: JobId,
    unique_expires_at: Option<Time>,
}

/// For each job, the one that it duplicates, if any.
///
/// Nothing is locked. If another producer takes a key meanwhile, the write fails on a unique index, and the
/// repeat of the transaction finds that producer's job here.
pub async fn find_originals(tx: &Tx, jobs: &[NewJob]) -> Result<Vec<Option<Original>>> {
    let idempotency_slots: Vec<Option<Vec<u8>>> =
        jobs.iter().map(|job| job.idempotency_slot().map(String::into_bytes)).collect();
    let query = tx.select_via(Jobs, Index::ByIdempotency);
    let stored: Vec<IdempotencyOwner> =
        tx.rows_among(query, Column::IdempotencySlot, idempotency_slots.iter().flatten().cloned()).await?;
    let mut by_idempotency_key: HashMap<Vec<u8>, Original> =
        stored.into_iter().map(|owner| (owner.idempotency_slot, Original::Stored(owner.id))).collect();

    let stored = expire_and_find_unique_owners(tx, jobs.iter().filter_map(unique_slot)).await?;
    let mut by_unique_key: HashMap<Vec<u8>, Original> =
        stored.into_iter().map(|(key, id)| (key, Original::Stored(id))).collect();

    let mut originals = Vec::with_capacity(jobs.len());
    for (position, (job, idempotency_slot)) in jobs.iter().zip(idempotency_slots).enumerate() {
        let repeated = idempotency_slot.as_ref().and_then(|slot| by_idempotency_key.get(slot));
        let original = repeated.or_else(|| by_unique_key.get(unique_slot(job)?)).copied();
        if original.is_none() {
            if let Some(slot) = idempotency_slot {
                by_idempotency_key.insert(slot, Original::InBatch(position));
            }
            if let Some(slot) = unique_slot(job) {
                by_unique_key.insert(slot.to_vec(), Original::InBatch(position));
            }
        }
        originals.push(original);
    }
    Ok(originals)
}

/// Frees those of these unique keys that are held past `unique_for`, and returns the owners of the others.
pub async fn expire_and_find_unique_owners(
    tx: &Tx,
    keys: impl Iterator<Item = &[u8]>,
) -> Result<HashMap<Vec<u8>, JobId>> {
    let mut owners: Vec<UniqueOwner> =
        tx.rows_among(tx.select_via(Jobs, Index::ByUnique), Column::UniqueSlot, keys).await?;
    let expired =
        owners.extract_if(.., |owner| owner.unique_expires_at.is_some_and(|expiry| expiry <= tx.now));
    let freed = || jobs::ActiveModel { unique_slot: Set(None), ..Default::default() };
    update_jobs(tx, expired.map(|owner| (owner.id, freed()))).await?;
    Ok(owners.into_iter().map(|owner| (owner.unique_slot, owner.id)).collect())
}

/// The columns that a job gets from its type and keys, whether it was enqueued or inserted by SQL.
pub fn key_columns(job: &NewJob, now: Time) -> jobs::ActiveModel {
    let unique = job.job_type.unique.as_ref();
    let unique_key = unique_slot(job).map(<[u8]>::to_vec);
    jobs::ActiveModel {
        priority: Set(Some(job.priority)),
        idempotency_key: Set(Some(Text(job.idempotency_key.clone().unwrap_or_else(random_idempotency_key)))),
        idempotency_slot: Set(job.idempotency_slot().map(String::into_bytes)),
        unique_key: Set(unique_key.clone()),
        unique_slot: Set(unique_key),
        unique_expires_at: Set(unique.and_then(|unique| unique.at_most).map(|at_most| (now + at_most).0)),
        unique_until_started: Set(unique.is_some_and(|unique| unique.until == UniqueUntil::Started).into()),
        ..gate_key_columns(job)
    }
}

pub fn gate_key_columns(job: &NewJob) -> jobs::ActiveModel {
    jobs::ActiveModel {
        lock_key: Set(job.lock.as_ref().map(gate_bytes)),
        limit_key: Set(job.limit.as_ref().map(gate_bytes)),
        ..Default::default()
    }
}

fn unique_slot(job: &NewJob) -> Option<&[u8]> {
    job.unique_key.as_deref().map(str::as_bytes)
}
