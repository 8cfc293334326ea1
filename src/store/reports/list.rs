//! Lists and counts the jobs that match a filter.

use super::job::{newer_text, select_shown, shown_jobs};
use crate::domain::ids::JobId;
use crate::domain::job::payload::MAX_BYTES;
use crate::domain::job::record::{Filter, Job};
use crate::domain::job::state::{Stage, State};
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{dialect::unindexed, error::Result};
use crate::store::jobs::rows::{IdRow, payload_size, size_of_text};
use crate::store::parts::OpsStore;
use entity::jobs::{Column, Entity as Jobs, Index};
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait, Func};
use sea_orm::{
    ActiveEnum, ColumnTrait, Condition, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    Select,
};
use std::cmp::Reverse;

/// With no more matches than this, the index of stages finds them faster than a walk down the ids.
const FEW: usize = 5000;
const PAYLOAD_START: usize = 200;

/// How much of the payloads and results a list holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payloads {
    /// Enough of each to recognise it.
    Start,
    Whole,
    /// Whole, and the list ends once they add up to this many bytes.
    UpTo(i64),
}

#[derive(FromQueryResult)]
struct PayloadSize {
    id: JobId,
    size: i64,
}

impl OpsStore {
    /// Newest first.
    pub async fn list(&self, filter: &Filter, limit: usize, payloads: Payloads) -> Result<Vec<Job>> {
        self.db.read(async |db| list_jobs(db, filter, limit, payloads).await).await
    }

    /// Newest first.
    pub async fn matching(&self, filter: &Filter, limit: usize) -> Result<Vec<JobId>> {
        self.db.read(async |db| matching_ids(db, filter, limit).await).await
    }

    pub async fn count(&self, filter: &Filter) -> Result<i64> {
        self.db
            .read(async |db| {
                let matching = db.select(Jobs).filter(conditions(db, filter, Column::Stage.into_expr()));
                db.value(matching.expr(Expr::col(Asterisk).count()).as_query()).await
            })
            .await
    }
}

/// Newest first.
pub async fn list_jobs(db: &Session, filter: &Filter, limit: usize, payloads: Payloads) -> Result<Vec<Job>> {
    let mut ids = matching_ids(db, filter, limit).await?;
    if let Payloads::UpTo(bytes) = payloads {
        ids = newest_within(db, &ids, bytes).await?;
    }
    let length = if payloads == Payloads::Start { PAYLOAD_START } else { MAX_BYTES };
    let mut rows = Vec::new();
    for ids in ids.chunks(MOST_LISTED) {
        rows.extend(db.fetch(select_shown(db, newest_first(db, ids), length).as_query()).await?);
    }
    shown_jobs(db, rows).await
}

/// The first of `ids`, up to and including the job whose payload and result bring the total to `bytes`.
async fn newest_within(db: &Session, ids: &[JobId], mut bytes: i64) -> Result<Vec<JobId>> {
    let mut kept = Vec::new();
    for ids in ids.chunks(MOST_LISTED) {
        let size = payload_size(db.dialect).add(size_of_text(db.dialect, newer_text(db, Column::Result)));
        let sizes = newest_first(db, ids).column(Column::Id).column_as(size, "size");
        for PayloadSize { id, size } in db.fetch(sizes.as_query()).await? {
            if bytes <= 0 {
                return Ok(kept);
            }
            kept.push(id);
            bytes -= size;
        }
    }
    Ok(kept)
}

fn newest_first(db: &Session, ids: &[JobId]) -> Select<Jobs> {
    db.select_via_primary_key(Jobs)
        .filter(db.is_among(Column::Id, ids.iter().copied()))
        .order_by_desc(Column::Id)
}

/// Newest first. If few jobs have the type and state, the index of stages lists them all. If many do, a walk
/// down from the newest id soon finds enough.
async fn matching_ids(db: &Session, filter: &Filter, limit: usize) -> Result<Vec<JobId>> {
    let by_id = db.select_via_primary_key(Jobs).filter(conditions(db, filter, unindexed(Column::Stage)));
    if filter.job_type.is_some() || filter.state.is_some() {
        let type_and_state = Filter { since: None, before: None, ..filter.clone() };
        let by_stage = db.select_via(Jobs, Index::ByStage).filter(conditions(
            db,
            &type_and_state,
            Column::Stage.into_expr(),
        ));
        let mut ids: Vec<JobId> = db.column(by_stage.limit(FEW as u64 + 1), Column::Id).await?;
        if ids.len() <= FEW {
            ids.retain(|id| filter.before.is_none_or(|before| *id < before));
            if filter.since.is_some() {
                ids = db
                    .rows_among::<IdRow, _>(by_id, Column::Id, ids)
                    .await?
                    .iter()
                    .map(|row| row.id)
                    .collect();
            }
            ids.sort_unstable_by_key(|id| Reverse(*id));
            ids.truncate(limit);
            return Ok(ids);
        }
    }
    db.column(by_id.order_by_desc(Column::Id).limit(limit as u64), Column::Id).await
}

/// `stage` is that column, or a form of it that no index serves. The stages are always listed, since an index
/// that begins with the stage can then be used to find a type.
fn conditions(db: &Session, filter: &Filter, stage: Expr) -> Condition {
    let is_wanted = |stage: Stage| filter.state.is_none_or(|state| State::of(stage) == state);
    let known = Stage::known().filter(|stage| is_wanted(*stage)).map(|stage| stage.to_value());
    let codes = known.chain(Stage::SPARE_CODES.filter(|_| is_wanted(Stage::Unknown)));
    // A row that is not admitted yet has no `created_at`.
    let created_at = Func::coalesce([Column::CreatedAt.into_expr(), db.dialect.now()]);
    Condition::all()
        .add(db.dialect.is_among(stage, codes))
        .add_option(filter.job_type.as_ref().map(|name| Column::JobType.eq(name)))
        .add_option(filter.since.map(|since| created_at.gte(since)))
        .add_option(filter.before.map(|before| Column::Id.lt(before)))
}
