//! Reads the steps that jobs wait for.

use super::rows::read_steps;
use crate::domain::flow::step::Step;
use crate::domain::{ids::JobId, job::state::State};
use crate::store::db::session::{MOST_LISTED, Session, subquery};
use crate::store::db::{dialect::literal, error::Result};
use entity::{steps, waits};
use sea_orm::sea_query::{Expr, ExprTrait, JoinType};
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use std::collections::{BTreeSet, HashMap};

const AWAITED: &str = "awaited_step";

/// The two kinds of awaited job that a step counts. They must match [`Step::as_awaited`].
#[derive(Clone, Copy)]
pub enum Kind {
    Open,
    Unsuccessful,
}

#[derive(FromQueryResult)]
struct NewestAwaited {
    job_id: JobId,
    awaited_id: Option<JobId>,
}

/// In the order of their ids.
pub async fn all_awaited(db: &Session, waiter: JobId) -> Result<Vec<Step>> {
    let its_waits =
        db.select_via(waits::Entity, waits::Index::ByWaiter).filter(waits::Column::WaiterId.eq(waiter));
    let mut steps = read_steps(db, db.column::<JobId, _>(its_waits, waits::Column::AwaitedId).await?).await?;
    steps.sort_unstable_by_key(|step| step.job);
    Ok(steps)
}

/// For each of these jobs, the newest step of that kind that it waits for, if there is one. Jobs mostly end and are
/// retried oldest first, so this reads little of a wide join.
pub async fn newest_awaited(db: &Session, waiters: &[JobId], kind: Kind) -> Result<HashMap<JobId, Step>> {
    let of_awaited = |column: steps::Column| Expr::col((AWAITED, column));
    // Adding 0 keeps the planner away from the index on `status`, as `unindexed` does for a column with no alias.
    let status = || of_awaited(steps::Column::Status).add(literal(0));
    let is = |state: State| status().eq(literal(state.status()));
    let is_of_kind = match kind {
        Kind::Open => is(State::Pending)
            .or(is(State::Skipped).and(of_awaited(steps::Column::AwaitedOpen).gt(literal(0)))),
        Kind::Unsuccessful => status().gt(literal(State::Succeeded.status())),
    };
    let mut newest = db
        .select_via(waits::Entity, waits::Index::ByWaiter)
        .filter(waits::Column::WaiterId.into_expr().eq(steps::Column::JobId.into_expr()))
        .filter(is_of_kind)
        .column(waits::Column::AwaitedId)
        .order_by_desc(waits::Column::AwaitedId)
        .limit(1);
    let is_its_step = of_awaited(steps::Column::JobId).eq(waits::Column::AwaitedId.into_expr());
    QueryTrait::query(&mut newest).join_as(
        JoinType::InnerJoin,
        db.table(steps::Entity),
        AWAITED,
        is_its_step,
    );

    let mut found = Vec::<NewestAwaited>::new();
    for waiters in waiters.chunks(MOST_LISTED) {
        let query = db
            .select_via_primary_key(steps::Entity)
            .filter(db.is_among(steps::Column::JobId, waiters.iter().copied()))
            .column(steps::Column::JobId)
            .column_as(subquery(newest.clone()), "awaited_id");
        found.extend(db.fetch(query.as_query()).await?);
    }
    let steps = read_steps(db, BTreeSet::from_iter(found.iter().filter_map(|it| it.awaited_id))).await?;
    let steps: HashMap<JobId, Step> = steps.into_iter().map(|step| (step.job, step)).collect();
    Ok(found.iter().filter_map(|it| Some((it.job_id, steps.get(&it.awaited_id?)?.clone()))).collect())
}
