//! Reads the starts of lanes on PostgreSQL, which can jump from lane to lane within one statement, and so reads little
//! more than is dealt.

use super::queued::QueuedRow;
use crate::domain::queue::fair::round_after;
use crate::store::db::session::{Session, subquery};
use crate::store::db::{dialect::literal, error::Result, one_statement::part};
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait, Func, JoinType, Query, UnionType, WithClause};
use sea_orm::{ColumnTrait, Condition, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select};

/// The first jobs of the next `count` lanes, or of all if there are fewer.
pub async fn probe_lanes(
    db: &Session,
    job_type: &str,
    priority: i64,
    count: usize,
    head: usize,
    may_be_tried: &Condition,
) -> Result<Vec<QueuedRow>> {
    let (mut lanes, last_started) =
        (Vec::<Vec<u8>>::new(), db.shared.turns().last_started(job_type, priority));
    let jobs = || db.select(Jobs).filter(may_be_tried.clone());
    for keys in round_after(last_started) {
        if lanes.len() < count && !keys.is_empty() {
            let [after, last] = [keys.start, keys.end].map(|key| key.lane(job_type, priority).into_bytes());
            lanes.extend(lanes_between(db, jobs(), after, last, count - lanes.len()).await?);
        }
    }
    if lanes.is_empty() {
        return Ok(Vec::new());
    }
    let first_of_each = async |depth: usize| {
        let in_lane = jobs()
            .filter(Column::ParkedAt.into_expr().eq(Expr::col("lane")))
            .order_by_asc(Column::Place)
            .order_by_asc(Column::Id);
        let query = Query::select()
            .column(("first", Asterisk))
            .from_function(Func::cust("unnest").arg(lanes.clone()), "lane")
            .join_lateral(
                JoinType::InnerJoin,
                QueuedRow::select(db, in_lane, head).limit(depth as u64).into_query(),
                "first",
                literal(true),
            )
            .take();
        db.fetch::<QueuedRow>(&query).await
    };
    let rows = first_of_each(count.div_ceil(lanes.len())).await?;
    // Some lanes were too short for an even share, and the others must make up for them.
    if rows.len() < count { first_of_each(count).await } else { Ok(rows) }
}

/// The names of the first `count` lanes of `jobs` after one name, up to another.
async fn lanes_between(
    db: &Session,
    jobs: Select<Jobs>,
    after: Vec<u8>,
    last: Vec<u8>,
    count: usize,
) -> Result<Vec<Vec<u8>>> {
    let next = jobs
        .column(Column::ParkedAt)
        .filter(Column::ParkedAt.into_expr().gt(Expr::col("lane")))
        .filter(Column::ParkedAt.lte(last))
        .order_by_asc(Column::ParkedAt)
        .limit(1);
    let jump =
        Query::select().expr(subquery(next)).from("lanes").and_where(Expr::col("lane").is_not_null()).take();
    let lanes = Query::select().expr_as(after.clone(), "lane").union(UnionType::All, jump).take();
    let found = Query::select()
        .column("lane")
        .from("lanes")
        .and_where(Expr::col("lane").gt(after))
        .limit(count as u64)
        .take();
    db.first_column(&WithClause::new().recursive(true).cte(part("lanes", lanes)).to_owned().query(found))
        .await
}
