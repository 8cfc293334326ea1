//! Looks for jobs by a text, a cause of failure or the like, newest first, for a bounded time. No index can serve that.
//!
//! The text is compared here and not in SQL, so that letter case and JSON's escapes count alike on every database.

use super::job::newer_text;
use super::matching::matching_ids_in_one_step;
use super::newest_attempts::{end_of_output, newest_attempts};
use crate::domain::job::filter::{Filter, Found, SearchText};
use crate::domain::job::{cause::Cause, new_job::MAX_LABEL_BYTES, payload::MAX_BYTES};
use crate::domain::{ids::JobId, uptime::Uptime};
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{dialect::literal, error::Result};
use crate::store::jobs::rows::{cut_to, payload_size};
use entity::jobs::{Column, Entity as Jobs};
use entity::{Text, attempts};
use sea_orm::sea_query::{Expr, ExprTrait, JoinType, Order};
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QuerySelect, QueryTrait};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

const IDS_AT_ONCE: usize = 16 * MOST_LISTED;
/// A larger payload is read on its own, so that one page of jobs takes little memory.
const SMALL_PAYLOAD: i64 = 8 << 10;

#[derive(FromQueryResult)]
struct Texts {
    id: JobId,
    label: Option<Text>,
    detail: Option<String>,
    small_payload: Option<Text>,
    size: i64,
}

#[derive(FromQueryResult)]
struct Failure {
    job_id: JobId,
    error: Option<String>,
    output: Option<Vec<u8>>,
}

/// It looks at one job at least, so a caller that goes on from where it stopped always gets further.
pub async fn search(db: &Session, filter: &Filter, limit: usize, patience: Duration) -> Result<Found<JobId>> {
    let (give_up, mut rest, mut items) = (Uptime::now() + patience, filter.clone(), Vec::new());
    loop {
        let candidates = matching_ids_in_one_step(db, &rest, IDS_AT_ONCE).await?;
        for page in candidates.items.chunks(MOST_LISTED) {
            let (matches, large) = look_at_page(db, page, filter).await?;
            for id in page {
                if rest.before != filter.before && give_up.has_passed() {
                    return Ok(Found { items, cut_short_before: rest.before });
                }
                let is_match =
                    match filter.search.as_ref().filter(|_| large.contains(id) && !matches.contains(id)) {
                        Some(text) => is_in_large_payload(db, *id, text).await?,
                        None => matches.contains(id),
                    };
                if is_match {
                    items.push(*id);
                }
                if items.len() >= limit {
                    return Ok(Found::all(items));
                }
                rest.before = Some(*id);
            }
        }
        rest.before = candidates.cut_short_before;
        if rest.before.is_none() || give_up.has_passed() {
            return Ok(Found { items, cut_short_before: rest.before });
        }
    }
}

/// Returns the jobs that match, and those whose payloads are still to be read.
async fn look_at_page(
    db: &Session,
    ids: &[JobId],
    filter: &Filter,
) -> Result<(HashSet<JobId>, HashSet<JobId>)> {
    let mut ids = ids.to_vec();
    if filter.cause.is_some() {
        let attempts = newest_attempts(db, &ids).await?;
        ids.retain(|id| {
            attempts.get(id).and_then(|attempt| attempt.cause.as_ref()).map(Cause::id) == filter.cause
        });
    }
    match &filter.search {
        Some(text) => look_at_small_texts(db, &ids, text).await,
        None => Ok((ids.into_iter().collect(), HashSet::new())),
    }
}

async fn look_at_small_texts(
    db: &Session,
    ids: &[JobId],
    text: &SearchText,
) -> Result<(HashSet<JobId>, HashSet<JobId>)> {
    let size = || payload_size(db.dialect);
    let small_payload: Expr =
        Expr::case(size().lte(literal(SMALL_PAYLOAD)), Column::Payload.into_expr()).into();
    let query = db
        .select_via_primary_key(Jobs)
        .filter(db.is_among(Column::Id, ids.iter().copied()))
        .columns([Column::Id, Column::Detail])
        .column_as(cut_to(newer_text(db, Column::Label), MAX_LABEL_BYTES), "label")
        .column_as(small_payload, "small_payload")
        .column_as(size(), "size");
    let (jobs, failures): (Vec<Texts>, _) =
        (db.fetch(query.as_query()).await?, last_failures(db, ids).await?);
    let has_text = |job: &&Texts| {
        let failure = failures.get(&job.id);
        let error = failure.and_then(|it| it.error.as_deref());
        let output = failure.and_then(|it| it.output.as_deref()).map(String::from_utf8_lossy);
        let plain = [job.label.as_deref(), job.detail.as_deref(), error];
        plain.into_iter().flatten().any(|it| text.is_in(it))
            || [job.small_payload.as_deref(), output.as_deref()]
                .into_iter()
                .flatten()
                .any(|it| text.is_in_json(it))
    };
    let large = jobs.iter().filter(|job| job.size > SMALL_PAYLOAD);
    Ok((jobs.iter().filter(has_text).map(|job| job.id).collect(), large.map(|job| job.id).collect()))
}

/// The last attempt in each job's history, if that has an error. A running or successful one is not in the history.
async fn last_failures(db: &Session, ids: &[JobId]) -> Result<HashMap<JobId, Failure>> {
    use attempts::Column as Attempt;
    let is_one_of_last_two = Attempt::JobId.into_expr().eq(Column::Id.into_expr()).and(
        Attempt::Attempt
            .into_expr()
            .between(Column::Attempts.into_expr().sub(literal(1)), Column::Attempts.into_expr()),
    );
    let mut query = db
        .select_via_primary_key(Jobs)
        .filter(db.dialect.is_among(Column::Id.into_expr(), ids.iter().copied()))
        .into_query();
    query
        .exprs([Attempt::JobId, Attempt::Error].map(|column| column.into_expr()))
        .expr_as(end_of_output(db), "output")
        .join(JoinType::InnerJoin, db.aliased(attempts::Entity), is_one_of_last_two)
        .and_where(Attempt::Error.into_expr().is_not_null())
        .order_by_expr(Attempt::Attempt.into_expr(), Order::Asc);
    Ok(db.fetch::<Failure>(&query).await?.into_iter().map(|failure| (failure.job_id, failure)).collect())
}

async fn is_in_large_payload(db: &Session, id: JobId, text: &SearchText) -> Result<bool> {
    let query = db.select_via_primary_key(Jobs).filter(Column::Id.eq(id));
    let payloads: Vec<Option<Text>> =
        db.first_column(query.expr(cut_to(Column::Payload.into_expr(), MAX_BYTES)).as_query()).await?;
    Ok(payloads.iter().flatten().any(|json| text.is_in_json(json)))
}
