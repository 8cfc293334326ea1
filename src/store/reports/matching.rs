//! Finds the jobs that match a filter, apart from its search, by whichever index suits it.

use crate::domain::gate::name::GateName;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::filter::{Filter, Found, KeyFilter};
use crate::domain::job::state::{Stage, State};
use crate::domain::time::Time;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{dialect::unindexed, error::Result, values::gate_bytes};
use crate::store::flows::rows::steps_of;
use crate::store::jobs::{keys::absorbers_of, rows::IdRow};
use entity::jobs::{Column, Entity as Jobs, Index};
use entity::steps;
use migration::{FORMAT_WITH_FLOWS, FORMAT_WITH_TENANTS};
use sea_orm::sea_query::{Expr, ExprTrait, Func};
use sea_orm::{ActiveEnum, ColumnTrait, Condition, QueryFilter, QueryOrder, QuerySelect, Select};
use std::cmp::Reverse;

/// With no more matches than this, the index of stages finds them faster than a walk down the ids.
const FEW: usize = 5000;

/// Newest first. If few jobs have the type and state, the index of stages lists them all. If many do, a walk
/// down from the newest id soon finds enough.
pub async fn matching_ids(db: &Session, filter: &Filter, limit: usize) -> Result<Vec<JobId>> {
    match ids_by_index(db, filter, limit).await? {
        Some(ids) => Ok(ids),
        None => db.column(walk(db, filter).limit(limit as u64), Column::Id).await,
    }
}

/// Like [`matching_ids`], but a walk ends after `most` jobs, however few of them match.
pub async fn matching_ids_in_one_step(db: &Session, filter: &Filter, most: usize) -> Result<Found<JobId>> {
    if let Some(items) = ids_by_index(db, filter, most).await? {
        return Ok(Found { cut_short_before: items.get(most - 1).copied(), items });
    }
    let earlier = Condition::all().add_option(filter.before.map(|before| Column::Id.lt(before)));
    let last = db.select_via_primary_key(Jobs).filter(earlier).order_by_desc(Column::Id);
    let last: Option<JobId> = db.column(last.offset(most as u64 - 1).limit(1), Column::Id).await?.pop();
    let step = walk(db, filter).filter(Condition::all().add_option(last.map(|last| Column::Id.gte(last))));
    Ok(Found { items: db.column(step, Column::Id).await?, cut_short_before: last })
}

fn by_id(db: &Session, filter: &Filter) -> Select<Jobs> {
    db.select_via_primary_key(Jobs).filter(conditions(db, filter))
}

fn walk(db: &Session, filter: &Filter) -> Select<Jobs> {
    by_id(db, filter).order_by_desc(Column::Id)
}

/// `None` if no index narrows the filter down to few jobs.
async fn ids_by_index(db: &Session, filter: &Filter, limit: usize) -> Result<Option<Vec<JobId>>> {
    if let Some(key) = &filter.key {
        return ids_with_key(db, filter, key, limit).await.map(Some);
    } else if let Some(flow) = filter.flow {
        return ids_in_flow(db, filter, flow, limit).await.map(Some);
    } else if filter.job_type.is_none()
        && filter.scope.types().is_none()
        && filter.state.is_none()
        && filter.active_since.is_none()
    {
        return Ok(None);
    }
    let by_stage =
        db.select_via(Jobs, Index::ByStage).filter(indexed_conditions(db, filter, Column::Stage.into_expr()));
    let mut ids: Vec<JobId> = db.column(by_stage.limit(FEW as u64 + 1), Column::Id).await?;
    if ids.len() > FEW {
        return Ok(None);
    }
    ids.retain(|id| filter.before.is_none_or(|before| *id < before));
    if filter.since.is_some() || filter.active_since.is_some() || filter.awaits_retry || filter.is_due {
        let rows: Vec<IdRow> = db.rows_among(by_id(db, filter), Column::Id, ids).await?;
        ids = rows.iter().map(|row| row.id).collect();
    }
    ids.sort_unstable_by_key(|id| Reverse(*id));
    ids.truncate(limit);
    Ok(Some(ids))
}

async fn ids_in_flow(db: &Session, filter: &Filter, flow: FlowId, limit: usize) -> Result<Vec<JobId>> {
    db.require_format(FORMAT_WITH_FLOWS)?;
    let (mut ids, mut before) = (Vec::new(), filter.before.unwrap_or(JobId(i64::MAX)));
    let others = Filter { before: None, ..filter.clone() };
    loop {
        let earlier =
            steps_of(db, flow).filter(steps::Column::JobId.lt(before)).order_by_desc(steps::Column::JobId);
        let page: Vec<JobId> = db.column(earlier.limit(MOST_LISTED as u64), steps::Column::JobId).await?;
        let rows: Vec<IdRow> = db.rows_among(by_id(db, &others), Column::Id, page.iter().copied()).await?;
        ids.extend(rows.iter().map(|row| row.id));
        match page.get(MOST_LISTED - 1) {
            Some(last) if ids.len() < limit => before = *last,
            _ => break,
        }
    }
    ids.sort_unstable_by_key(|id| Reverse(*id));
    ids.truncate(limit);
    Ok(ids)
}

async fn ids_with_key(
    db: &Session,
    filter: &Filter,
    KeyFilter { key, types }: &KeyFilter,
    limit: usize,
) -> Result<Vec<JobId>> {
    db.require_format(if filter.flow.is_some() { FORMAT_WITH_FLOWS } else { FORMAT_WITH_TENANTS })?;
    let with_type: Vec<Vec<u8>> = types.iter().map(|name| format!("{name}/{key}").into_bytes()).collect();
    // The other conditions and the order must not draw the planner away from the key's index.
    let others = conditions(db, &Filter { before: None, ..filter.clone() })
        .add_option(filter.before.map(|before| unindexed(Column::Id).lt(before)));
    let absorbers = absorbers_of(db, with_type.iter().cloned()).await?.into_iter().map(|(_, id)| id);
    let by_id = db.select_via_primary_key(Jobs).filter(others.clone());
    let mut ids: Vec<JobId> =
        db.rows_among::<IdRow, _>(by_id, Column::Id, absorbers).await?.iter().map(|row| row.id).collect();
    for (index, column, values) in [
        (Index::ByUniqueKey, Column::UniqueKey, &with_type),
        (Index::ByIdempotency, Column::IdempotencySlot, &with_type),
        (Index::ByLockKey, Column::LockKey, &vec![gate_bytes(&GateName::Lock(key.clone()))]),
        (Index::ByScheduleKey, Column::ScheduleKey, &vec![key.clone().into_bytes()]),
    ] {
        for values in values.chunks(MOST_LISTED) {
            let newest = db
                .select_via(Jobs, index)
                .filter(db.is_among(column, values.iter().cloned()))
                .filter(others.clone())
                .order_by_desc(unindexed(Column::Id));
            ids.extend(db.column::<JobId, _>(newest.limit(limit as u64), Column::Id).await?);
        }
    }
    ids.sort_unstable_by_key(|id| Reverse(*id));
    ids.dedup();
    ids.truncate(limit);
    Ok(ids)
}

/// For a query that goes by another index than that of stages.
fn conditions(db: &Session, filter: &Filter) -> Condition {
    let stage = unindexed(Column::Stage);
    // A row that is not admitted yet has no `created_at`.
    let created_at = || Func::coalesce([Column::CreatedAt.into_expr(), db.dialect.now()]);
    let is_active = |since: Time| {
        // The start of a pending job's last attempt is not on its row, but its retry is due after that.
        let has_started = Column::Attempts.gt(0i64).and(Column::ReadyAt.gte(since));
        stage.clone().gte(Stage::Running).or(created_at().gte(since)).or(has_started)
    };
    let is_due = || stage.clone().ne(Stage::Behind).or(Column::ReadyAt.into_expr().lte(db.dialect.now()));
    indexed_conditions(db, filter, stage.clone())
        .add_option(filter.flow.map(|flow| Column::FlowId.eq(flow)))
        .add_option(filter.since.map(|since| created_at().gte(since)))
        .add_option(filter.active_since.map(is_active))
        .add_option(filter.awaits_retry.then(|| Column::Attempts.gt(0i64)))
        .add_option(filter.is_due.then(is_due))
        .add_option(filter.before.map(|before| Column::Id.lt(before)))
}

/// Those that the index of stages can answer alone. The stages are always listed, since that index can then be used to
/// find a type. `stage` is that column, or a form of it that no index serves.
fn indexed_conditions(db: &Session, filter: &Filter, stage: Expr) -> Condition {
    let is_wanted = |stage: Stage| {
        filter.state.is_none_or(|state| State::of(stage) == state)
            && (stage == Stage::Delayed || !filter.awaits_retry)
            && (stage.may_be_due() || !filter.is_due)
    };
    let known = Stage::known().filter(|stage| is_wanted(*stage)).map(|stage| stage.to_value());
    let codes = known.chain(Stage::SPARE_CODES.filter(|_| is_wanted(Stage::Unknown)));
    let is_open_or_ended_since = |since: Time| stage.clone().lte(Stage::Running).or(Column::Place.gte(since));
    Condition::all()
        .add(db.dialect.is_among(stage.clone(), codes))
        .add_option(filter.job_type.as_ref().map(|name| Column::JobType.eq(name)))
        .add_option(filter.scope.types().map(|types| db.is_among(Column::JobType, types)))
        .add_option(filter.active_since.map(is_open_or_ended_since))
}
