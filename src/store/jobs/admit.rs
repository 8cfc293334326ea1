//! Admits the rows that applications and hooks insert: checks each against its type, works out its keys, and
//! puts it in the queue.

use super::end::{EndingJob, end_jobs};
use super::keys::{Original, find_originals, gate_key_columns, key_columns, remember_absorbed_keys};
use super::queue::{Move, move_jobs};
use super::rows::{JobRow, cut_to, in_order, lock_or_skip_jobs, not_set_aside_in, payload_size};
use crate::domain::job::end::JobEnd;
use crate::domain::job::job_type::JobType;
use crate::domain::job::new_job::{EnqueueRequest, InvalidJob, MAX_LABEL_BYTES, NewJob, When};
use crate::domain::job::payload::{MAX_BYTES, Payload, PayloadError};
use crate::domain::job::{state::Stage, template::MAX_KEY_BYTES};
use crate::domain::queue::head::TypedHead;
use crate::domain::queue::placement::{Placement, place_new_jobs};
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::{error::Result, transaction::Tx, values::Number};
use crate::store::gates::parking::make_gates_due;
use crate::store::parts::DispatcherStore;
use entity::Text;
use entity::jobs::{self, Column, Entity as Jobs};
use sea_orm::{ActiveValue::Set, ColumnTrait, FromQueryResult, QueryFilter, QuerySelect, QueryTrait};
use std::{collections::HashMap, sync::Arc};

const BATCH: usize = 512;
const BATCH_BYTES: usize = 3 * MAX_BYTES;
/// Enough of a payload to tell that it is too large.
const MOST_PAYLOAD_READ: usize = MAX_BYTES + 1;

#[derive(FromQueryResult)]
struct InsertedSize {
    id: JobId,
    size: i64,
}

/// The columns that an application writes, besides `priority`.
#[derive(FromQueryResult)]
struct Inserted {
    id: JobId,
    /// As bytes, since they may not be UTF-8.
    payload: Option<Vec<u8>>,
    has_payload: bool,
    /// Unix seconds.
    run_at: Option<Number>,
    idempotency_key: Option<Text>,
    label: Option<Text>,
}

impl DispatcherStore {
    /// Admits a batch of the oldest inserted rows at these heads, and returns how many.
    pub async fn admit(&self, heads: &[TypedHead]) -> Result<usize> {
        let types: HashMap<&str, &Arc<JobType>> =
            heads.iter().map(|it| (&*it.job_type.name, &it.job_type)).collect();
        self.db
            .write_setting_aside(async |tx| {
                let (ids, may_be_more) = oldest_inserted(tx, heads).await?;
                let mut rows = lock_or_skip_jobs(tx, ids).await?;
                rows.retain(|row| row.stage == Stage::New);
                if may_be_more && !rows.is_empty() {
                    for typed in heads {
                        tx.announce_job(typed.head.clone());
                    }
                }
                admit_rows(tx, &rows, &types).await?;
                Ok(rows.len())
            })
            .await
    }
}

/// Returns the ids of one batch, and whether more may remain. It locks nothing, because on MySQL that would
/// wait for an application's open transaction.
async fn oldest_inserted(tx: &Tx, heads: &[TypedHead]) -> Result<(Vec<JobId>, bool)> {
    let mut found: Vec<InsertedSize> = Vec::new();
    for typed in heads {
        let name = &typed.job_type.name;
        let oldest = in_order(tx, Stage::New, name).filter(not_set_aside_in(tx, name)).limit(BATCH as u64);
        found.extend(
            tx.fetch(oldest.column(Column::Id).column_as(payload_size(tx.dialect), "size").as_query())
                .await?,
        );
    }
    found.sort_unstable_by_key(|row| row.id);
    let (mut ids, mut bytes) = (Vec::new(), 0);
    for row in found {
        bytes += MOST_PAYLOAD_READ.min(row.size as usize);
        if bytes > BATCH_BYTES {
            return Ok((ids, true));
        }
        ids.push(row.id);
        if ids.len() == BATCH {
            return Ok((ids, true));
        }
    }
    Ok((ids, false))
}

async fn admit_rows(tx: &Tx, rows: &[JobRow], types: &HashMap<&str, &Arc<JobType>>) -> Result<()> {
    let mut inserted = read_inserted(tx, rows).await?;
    let (mut moves, mut endings) = (Vec::new(), Vec::new());
    let (mut new_rows, mut new_jobs) = (Vec::new(), Vec::new());
    for row in rows {
        let (Some(job_type), Some(inserted)) = (types.get(&*row.job_type), inserted.remove(&row.id)) else {
            continue;
        };
        match new_job(job_type, row, inserted) {
            Err(invalid) => {
                endings.push(EndingJob::waiting(row, JobEnd::Invalid(invalid.to_string()), tx.now))
            }
            // The job was admitted once, before its type had a lock or limit key. It only needs those now.
            Ok(job) if row.ready_at.is_some() => moves.push(Move {
                id: row.id,
                to: Placement { lock: job.lock.clone(), ..row.placement() },
                also: gate_key_columns(&job),
            }),
            Ok(job) => {
                new_rows.push(row);
                new_jobs.push(job);
            }
        }
    }

    let (mut fresh, mut duplicates) = (Vec::new(), Vec::new());
    for ((row, job), original) in new_rows.iter().zip(&new_jobs).zip(find_originals(tx, &new_jobs).await?) {
        let original = original.map(|original| match original {
            Original::Stored(id) => id,
            Original::InBatch(position) => new_rows[position].id,
        });
        match original {
            Some(id) => {
                endings.push(EndingJob::waiting(row, JobEnd::DuplicateOf(id), tx.now));
                duplicates.push((job, id));
            }
            None => fresh.push((row, job)),
        }
    }
    remember_absorbed_keys(tx, duplicates).await?;

    let placed = place_new_jobs(fresh.iter().map(|(_, job)| *job), &tx.shared.held_gates.names(), tx.now);
    for ((row, job), to) in fresh.iter().zip(placed.placements) {
        let created_at = Set(Some(row.created_at.unwrap_or(tx.now).0));
        moves.push(Move { id: row.id, to, also: jobs::ActiveModel { created_at, ..key_columns(tx, job) } });
    }
    move_jobs(tx, moves).await?;
    end_jobs(tx, endings).await?;
    make_gates_due(tx, placed.gates_to_make_due).await
}

async fn read_inserted(tx: &Tx, rows: &[JobRow]) -> Result<HashMap<JobId, Inserted>> {
    if rows.is_empty() {
        return Ok(HashMap::new());
    }
    let query = tx
        .select_via_primary_key(Jobs)
        .filter(tx.is_among(Column::Id, rows.iter().map(|row| row.id)))
        .columns([Column::Id, Column::RunAt])
        .column_as(cut_to(tx.dialect.to_bytes(Column::Payload), MOST_PAYLOAD_READ), "payload")
        // SQLite cuts an empty blob to null, so null alone would not tell that from no payload.
        .column_as(Column::Payload.is_not_null(), "has_payload")
        .column_as(cut_to(Column::IdempotencyKey.into_expr(), MAX_KEY_BYTES + 1), "idempotency_key")
        .column_as(cut_to(Column::Label.into_expr(), MAX_LABEL_BYTES + 1), "label");
    let inserted: Vec<Inserted> = tx.fetch(query.as_query()).await?;
    Ok(inserted.into_iter().map(|row| (row.id, row)).collect())
}

fn new_job(job_type: &Arc<JobType>, row: &JobRow, inserted: Inserted) -> Result<NewJob, InvalidJob> {
    let payload = match inserted.payload.unwrap_or_default() {
        _ if !inserted.has_payload => Payload::none(),
        bytes if bytes.len() > MAX_BYTES => return Err(PayloadError::TooLarge.into()),
        bytes => Payload::parse(&bytes)?,
    };
    let when = match inserted.run_at {
        None | Some(Number(0)) => When::NOW,
        Some(Number(seconds)) => When::At(Time::from_seconds(seconds)),
    };
    let priority = row.priority.map(|priority| priority.0);
    let idempotency_key = inserted.idempotency_key.map(|key| key.0);
    let label = inserted.label.map(|label| label.0);
    NewJob::new(job_type, EnqueueRequest { payload, when, priority, idempotency_key, label })
}
