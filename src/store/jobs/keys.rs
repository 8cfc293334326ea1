//! Unique and idempotency keys. Each is a column of the job under a unique index, so a key and its job are
//! written together. A request that a unique key absorbs makes no job, so its idempotency key gets a row in
//! `cronce_absorbed_keys`.

use super::rows::update_jobs;
use crate::domain::ids::{JobId, random_uuid};
use crate::domain::job::{job_type::UniqueUntil, new_job::NewJob};
use crate::domain::time::Time;
use crate::store::db::{batch::insert_all, error::Result, transaction::Tx, values::gate_bytes};
use entity::jobs::{self, Column, Entity as Jobs, Index};
use entity::{Text, absorbed_keys};
use migration::{FORMAT_WITH_HEALTH_AND_ABSORBED_KEYS, FORMAT_WITH_WEBHOOK_ID};
use sea_orm::sea_query::OnConflict;
use sea_orm::{ActiveValue::Set, DerivePartialModel, Iterable};
use std::collections::{BTreeMap, HashMap};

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

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct Absorber {
    id: JobId,
    created_at: Option<Time>,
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
    for (slot, id) in find_absorbers(tx, jobs).await? {
        by_idempotency_key.entry(slot).or_insert(Original::Stored(id));
    }

    let stored = expire_and_find_unique_owners(tx, jobs.iter().filter_map(unique_slot)).await?;
    let mut by_unique_key: HashMap<Vec<u8>, Original> =
        stored.into_iter().map(|(key, id)| (key, Original::Stored(id))).collect();

    let mut originals = Vec::with_capacity(jobs.len());
    for (position, (job, idempotency_slot)) in jobs.iter().zip(idempotency_slots).enumerate() {
        let repeated = idempotency_slot.as_ref().and_then(|slot| by_idempotency_key.get(slot));
        let original = repeated.or_else(|| by_unique_key.get(unique_slot(job)?)).copied();
        if let Some(slot) = idempotency_slot {
            by_idempotency_key.insert(slot, original.unwrap_or(Original::InBatch(position)));
        }
        if let Some(slot) = unique_slot(job).filter(|_| original.is_none()) {
            by_unique_key.insert(slot.to_vec(), Original::InBatch(position));
        }
        originals.push(original);
    }
    Ok(originals)
}

/// Notes which job each duplicate was answered with, so that a repeat gets the same answer after that job has
/// ended and freed its unique key.
pub async fn remember_absorbed_keys(tx: &Tx, duplicates: Vec<(&NewJob, JobId)>) -> Result<()> {
    let by_slot: BTreeMap<Vec<u8>, JobId> =
        duplicates.into_iter().filter_map(|(job, id)| Some((absorbable_slot(tx, job)?, id))).collect();
    if by_slot.is_empty() {
        return Ok(());
    }
    // The clock is read again, since the absorbing job may be younger than this transaction.
    let now = tx.clock().await?;
    let rows = by_slot.into_iter().map(|(slot, id)| absorbed_keys::ActiveModel {
        idempotency_slot: Set(slot),
        job_id: Set(id.0),
        absorbed_at: Set(now.0),
    });
    let mut overwrite = OnConflict::column(absorbed_keys::Column::IdempotencySlot);
    overwrite.update_columns(absorbed_keys::Column::iter());
    insert_all(tx, rows, overwrite).await
}

/// The stored jobs that absorbed earlier requests with these jobs' idempotency keys, by slot.
async fn find_absorbers(tx: &Tx, jobs: &[NewJob]) -> Result<Vec<(Vec<u8>, JobId)>> {
    let slots = jobs.iter().filter_map(|job| absorbable_slot(tx, job));
    let query = tx.select_via_primary_key(absorbed_keys::Entity);
    let keys: Vec<absorbed_keys::Model> =
        tx.rows_among(query, absorbed_keys::Column::IdempotencySlot, slots).await?;
    let absorbers: Vec<Absorber> =
        tx.rows_among(tx.select_via_primary_key(Jobs), Column::Id, keys.iter().map(|key| key.job_id)).await?;
    let created: HashMap<JobId, Time> =
        absorbers.iter().filter_map(|job| Some((job.id, job.created_at?))).collect();
    let is_current = |key: &absorbed_keys::Model| {
        created.get(&JobId(key.job_id)).is_some_and(|at| at.0 <= key.absorbed_at)
    };
    Ok(keys.into_iter().filter(is_current).map(|key| (key.idempotency_slot, JobId(key.job_id))).collect())
}

/// The idempotency slot of a job that has a unique key too. Other jobs pay for no look-up.
fn absorbable_slot(tx: &Tx, job: &NewJob) -> Option<Vec<u8>> {
    let applies = job.unique_key.is_some() && tx.has_format(FORMAT_WITH_HEALTH_AND_ABSORBED_KEYS);
    applies.then(|| job.idempotency_slot()).flatten().map(String::into_bytes)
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
pub fn key_columns(tx: &Tx, job: &NewJob) -> jobs::ActiveModel {
    let has_webhook_id = job.needs_webhook_id() && tx.has_format(FORMAT_WITH_WEBHOOK_ID);
    let unique = job.job_type.unique.as_ref();
    let unique_key = unique_slot(job).map(<[u8]>::to_vec);
    jobs::ActiveModel {
        priority: Set(Some(job.priority)),
        label: Set(job.label.clone().map(Text)),
        idempotency_key: Set(Some(Text(job.idempotency_key.clone().unwrap_or_else(random_uuid)))),
        idempotency_slot: Set(job.idempotency_slot().map(String::into_bytes)),
        webhook_id: Set(has_webhook_id.then(random_uuid)),
        unique_key: Set(unique_key.clone()),
        unique_slot: Set(unique_key),
        unique_expires_at: Set(unique.and_then(|unique| unique.at_most).map(|at_most| (tx.now + at_most).0)),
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
