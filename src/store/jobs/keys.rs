//! Unique and idempotency keys. Each is a column of the job under a unique index, so a key and its job are
//! written together. A request that a unique key absorbs makes no job, so its idempotency key gets a row in
//! `cronce_absorbed_keys`.

use super::{lines::read_lines, rows::JobRow, rows::update_jobs};
use crate::domain::ids::{JobId, random_uuid};
use crate::domain::job::{job_type::UniqueUntil, new_job::NewJob};
use crate::domain::queue::line::{Line, Lines, add_lines};
use crate::domain::queue::placement::Placement;
use crate::domain::time::Time;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::values::{flag_or_null, gate_bytes};
use crate::store::db::{batch::insert_all, dialect::unindexed, error::Result, transaction::Tx};
use entity::jobs::{self, Column, Entity as Jobs, Index};
use entity::{Stage, Text, absorbed_keys};
use migration::{FORMAT_WITH_HEALTH_AND_ABSORBED_KEYS, FORMAT_WITH_TENANTS, FORMAT_WITH_WEBHOOK_ID};
use sea_orm::sea_query::{ExprTrait, OnConflict};
use sea_orm::{
    ActiveEnum, ActiveValue::Set, DerivePartialModel, Iterable, QueryFilter, QuerySelect, QueryTrait,
};
use std::collections::{BTreeMap, HashMap};

/// The job that already has one of a new job's keys.
#[derive(Clone, Copy)]
pub enum Original {
    Stored(JobId),
    /// The position of an earlier job in the same batch.
    InBatch(usize),
}

#[derive(Clone, Copy)]
pub struct Duplicate {
    pub of: Original,
    pub replaces: bool,
}

/// What the keys of a batch of new jobs have met with.
pub struct KeyCheck {
    /// One for each job. Those that are no duplicates are to be made.
    pub duplicates: Vec<Option<Duplicate>>,
    /// The lines in which some of those must wait. One comes with a started job if that must give up its unique key.
    pub busy_lines: Lines,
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

/// `replaceable` has the locked owners of the unique keys under which a job may be replaced.
///
/// Nothing else is locked. If another producer takes a key meanwhile, the write fails on a unique index, and the
/// repeat of the transaction finds that producer's job here.
pub async fn check_keys(
    tx: &Tx,
    jobs: &[NewJob],
    replaceable: &HashMap<Vec<u8>, JobRow>,
) -> Result<KeyCheck> {
    let idempotency_slots: Vec<Option<Vec<u8>>> =
        jobs.iter().map(|job| job.idempotency_slot().map(String::into_bytes)).collect();
    let query = tx.select_via(Jobs, Index::ByIdempotency);
    let stored: Vec<IdempotencyOwner> =
        tx.rows_among(query, Column::IdempotencySlot, idempotency_slots.iter().flatten().cloned()).await?;
    let mut by_idempotency_key: HashMap<Vec<u8>, Original> =
        stored.into_iter().map(|owner| (owner.idempotency_slot, Original::Stored(owner.id))).collect();
    for (slot, id) in absorbers_of(tx, jobs.iter().filter_map(|job| absorbable_slot(tx, job))).await? {
        by_idempotency_key.entry(slot).or_insert(Original::Stored(id));
    }

    let kept_keys = jobs.iter().filter(|job| !job.may_replace()).filter_map(unique_slot);
    let stored = expire_and_find_unique_owners(tx, kept_keys).await?;
    // A job that nobody has locked cannot be replaced, so ticks and producers each have their own owners.
    let unstarted =
        replaceable.iter().filter(|(_, row)| row.attempts == 0).map(|(key, row)| (key.clone(), row.id));
    let as_originals = |(key, id)| (key, Original::Stored(id));
    let mut kept: HashMap<Vec<u8>, Original> = stored.into_iter().map(as_originals).collect();
    let mut to_replace: HashMap<Vec<u8>, Original> = unstarted.map(as_originals).collect();

    let (mut duplicates, mut busy_lines, mut new_lines) =
        (Vec::with_capacity(jobs.len()), Lines::new(), Vec::new());
    for (position, (job, idempotency_slot)) in jobs.iter().zip(idempotency_slots).enumerate() {
        let by_unique_key = if job.may_replace() { &mut to_replace } else { &mut kept };
        let duplicate = match idempotency_slot.as_ref().and_then(|slot| by_idempotency_key.get(slot)) {
            Some(repeated) => Some(Duplicate { of: *repeated, replaces: false }),
            None => unique_slot(job)
                .and_then(|slot| by_unique_key.get(slot))
                .map(|owner| Duplicate { of: *owner, replaces: job.may_replace() }),
        };
        if let Some(slot) = idempotency_slot {
            by_idempotency_key.insert(slot, duplicate.map_or(Original::InBatch(position), |it| it.of));
        }
        if let Some(slot) = unique_slot(job).filter(|_| duplicate.is_none()) {
            by_unique_key.insert(slot.to_vec(), Original::InBatch(position));
            match replaceable.get(slot) {
                Some(started) => drop(busy_lines.insert(Line::of_unique_key(slot), Some(started.id))),
                None => new_lines.extend(job.unique_line()),
            }
        }
        duplicates.push(duplicate);
    }
    // A key is free while its job still runs if the follow-up job was cancelled.
    add_lines(&mut busy_lines, read_lines(tx, new_lines.into_iter()).await?.into_keys());
    Ok(KeyCheck { duplicates, busy_lines })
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

/// The stored jobs that absorbed earlier requests with these idempotency slots.
pub async fn absorbers_of(
    db: &Session,
    slots: impl Iterator<Item = Vec<u8>>,
) -> Result<Vec<(Vec<u8>, JobId)>> {
    let query = db.select_via_primary_key(absorbed_keys::Entity);
    let keys: Vec<absorbed_keys::Model> =
        db.rows_among(query, absorbed_keys::Column::IdempotencySlot, slots).await?;
    let absorbers: Vec<Absorber> =
        db.rows_among(db.select_via_primary_key(Jobs), Column::Id, keys.iter().map(|key| key.job_id)).await?;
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

/// The last job that was given each unique key, apart from skipped ones.
pub async fn newest_with_unique_keys(
    tx: &Tx,
    keys: impl Iterator<Item = &[u8]>,
) -> Result<HashMap<Vec<u8>, JobId>> {
    #[derive(sea_orm::FromQueryResult)]
    struct Newest {
        unique_key: Vec<u8>,
        id: JobId,
    }
    let mut newest = HashMap::new();
    for keys in Vec::from_iter(keys).chunks(MOST_LISTED) {
        tx.require_format(FORMAT_WITH_TENANTS)?;
        let query = tx
            .select_via(Jobs, Index::ByUniqueKey)
            .filter(tx.is_among(Column::UniqueKey, keys.iter().copied()))
            .filter(unindexed(Column::Stage).ne(Stage::Skipped.to_value()))
            .column(Column::UniqueKey)
            .column_as(sea_orm::ColumnTrait::max(&Column::Id), "id")
            .group_by(Column::UniqueKey);
        newest
            .extend(tx.fetch::<Newest>(query.as_query()).await?.into_iter().map(|it| (it.unique_key, it.id)));
    }
    Ok(newest)
}

/// The columns that a job gets from its type and keys, whether it was enqueued or inserted by SQL.
pub fn key_columns(tx: &Tx, job: &NewJob, placement: &Placement) -> jobs::ActiveModel {
    let has_webhook_id = job.needs_webhook_id() && tx.has_format(FORMAT_WITH_WEBHOOK_ID);
    let unique = job.job_type.unique.as_ref();
    let unique_key = unique_slot(job).map(<[u8]>::to_vec);
    jobs::ActiveModel {
        idempotency_key: Set(Some(Text(job.idempotency_key.clone().unwrap_or_else(random_uuid)))),
        idempotency_slot: Set(job.idempotency_slot().map(String::into_bytes)),
        webhook_id: Set(has_webhook_id.then(random_uuid)),
        unique_key: Set(unique_key.clone()),
        unique_slot: Set(unique_key),
        unique_expires_at: Set(unique.and_then(|unique| unique.at_most).map(|at_most| (tx.now + at_most).0)),
        unique_until_started: Set(unique.is_some_and(|unique| unique.until == UniqueUntil::Started).into()),
        in_unique_line: Set(flag_or_null(matches!(placement.behind_in, Some(Line::Unique(_))))),
        ..payload_columns(job, placement.ready_at)
    }
}

/// The columns that go with a payload, and so are replaced with it.
pub fn payload_columns(job: &NewJob, ready_at: Time) -> jobs::ActiveModel {
    jobs::ActiveModel {
        priority: Set(Some(job.priority)),
        label: Set(job.label.clone().map(Text)),
        start_by: Set(job.start_within().map(|within| (ready_at + within).0)),
        ..gate_key_columns(job)
    }
}

pub fn gate_key_columns(job: &NewJob) -> jobs::ActiveModel {
    jobs::ActiveModel {
        lock_key: Set(job.lock.as_ref().map(gate_bytes)),
        limit_key: Set(job.limit.as_ref().map(gate_bytes)),
        fair_key: Set(job.fair_key.map(|key| key.0)),
        is_ordered: Set(flag_or_null(job.is_ordered())),
        ..Default::default()
    }
}

fn unique_slot(job: &NewJob) -> Option<&[u8]> {
    job.unique_key.as_deref().map(str::as_bytes)
}
