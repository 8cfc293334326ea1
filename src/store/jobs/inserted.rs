//! Reads the rows that applications and hooks have inserted, and makes new jobs of them.

use super::rows::{cut_to, in_order, not_set_aside_in, payload_size};
use crate::domain::job::job_type::JobType;
use crate::domain::job::new_job::{EnqueueRequest, InvalidJob, MAX_LABEL_BYTES, NewJob, When};
use crate::domain::job::payload::{MAX_BYTES, Payload, PayloadError};
use crate::domain::job::{state::Stage, template::MAX_KEY_BYTES};
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::{error::Result, session::Session, values::Number};
use entity::Text;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use std::sync::Arc;

const BATCH: usize = 512;
const BATCH_BYTES: usize = 3 * MAX_BYTES;
/// Enough of a payload to tell that it is too large.
const MOST_PAYLOAD_READ: usize = MAX_BYTES + 1;

#[derive(FromQueryResult)]
struct InsertedSize {
    id: JobId,
    size: i64,
}

/// The columns that an application writes.
#[derive(FromQueryResult)]
struct Inserted {
    id: JobId,
    #[sea_orm(from_alias = "type")]
    job_type: Text,
    /// As bytes, since they may not be UTF-8.
    payload: Option<Vec<u8>>,
    has_payload: bool,
    /// Unix seconds.
    run_at: Option<Number>,
    priority: Option<Number>,
    idempotency_key: Option<Text>,
    label: Option<Text>,
}

/// Returns the ids of one batch, and whether more may remain. It locks nothing, because on MySQL that would
/// wait for an application's open transaction.
pub async fn oldest_inserted(db: &Session, types: &[Arc<JobType>]) -> Result<(Vec<JobId>, bool)> {
    let mut found: Vec<InsertedSize> = Vec::new();
    for job_type in types {
        // Where order matters, a row that is set aside must be seen, since later ones may have to wait for it.
        let not_set_aside = (!job_type.minds_arrival_order()).then(|| not_set_aside_in(db, &job_type.name));
        let oldest = in_order(db, Stage::New, &job_type.name)
            .apply_if(not_set_aside, QueryFilter::filter)
            .limit(BATCH as u64);
        found.extend(
            db.fetch(oldest.column(Column::Id).column_as(payload_size(db.dialect), "size").as_query())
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

/// The jobs that the rows ask for, in the order of their ids.
pub async fn read_inserted(
    db: &Session,
    ids: &[JobId],
    types: &[Arc<JobType>],
) -> Result<Vec<(JobId, Result<NewJob, InvalidJob>)>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let query = db
        .select_via_primary_key(Jobs)
        .filter(db.is_among(Column::Id, ids.iter().copied()))
        .order_by_asc(Column::Id)
        .columns([Column::Id, Column::JobType, Column::RunAt, Column::Priority])
        .column_as(cut_to(db.dialect.to_bytes(Column::Payload), MOST_PAYLOAD_READ), "payload")
        // SQLite cuts an empty blob to null, so null alone would not tell that from no payload.
        .column_as(Column::Payload.is_not_null(), "has_payload")
        .column_as(cut_to(Column::IdempotencyKey.into_expr(), MAX_KEY_BYTES + 1), "idempotency_key")
        .column_as(cut_to(Column::Label.into_expr(), MAX_LABEL_BYTES + 1), "label");
    let with_job = |row: Inserted| {
        let job_type = types.iter().find(|it| it.name == *row.job_type)?;
        Some((row.id, new_job(job_type, row)))
    };
    Ok(db.fetch(query.as_query()).await?.into_iter().filter_map(with_job).collect())
}

fn new_job(job_type: &Arc<JobType>, inserted: Inserted) -> Result<NewJob, InvalidJob> {
    let payload = match inserted.payload.unwrap_or_default() {
        _ if !inserted.has_payload => Payload::none(),
        bytes if bytes.len() > MAX_BYTES => return Err(PayloadError::TooLarge.into()),
        bytes => Payload::parse(&bytes)?,
    };
    let when = inserted.run_at.map(|Number(seconds)| match seconds {
        0 => When::NOW,
        _ => When::At(Time::from_seconds(seconds)),
    });
    let priority = inserted.priority.map(|priority| priority.0);
    let idempotency_key = inserted.idempotency_key.map(|key| key.0);
    let label = inserted.label.map(|label| label.0);
    NewJob::new(job_type, EnqueueRequest { payload, when, priority, idempotency_key, label })
}
