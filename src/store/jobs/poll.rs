//! One look at the whole queue: a quick overview, and a scan for the heads.

use super::heads::heads_of_types;
use crate::domain::job::{job_type::JobTypes, state::Stage};
use crate::domain::{gate::name::GateName, queue::head::Head, time::Time, uptime::Uptime};
use crate::store::cluster::types::paused_types;
use crate::store::db::session::{Session, subquery};
use crate::store::db::{dialect::literal, error::Result};
use crate::store::gates::parking::next_gate_due;
use crate::store::parts::DispatcherStore;
use entity::jobs::{Column, Entity as Jobs};
use entity::{Flag, job_types};
use sea_orm::sea_query::{Expr, ExprTrait, Query};
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use std::{collections::BTreeSet, collections::HashSet, time::Duration};

/// A row that is committed behind more rows than this leaves [`NewestRows`] as it is.
const NEWEST_ROWS: u64 = 256;

pub struct QueuePoll {
    pub now: Time,
    pub paused: HashSet<String>,
    /// When a gate is next due to unpark a job.
    pub gate_due: Option<Time>,
    /// The gates that this node has needed, and whose rows another transaction holds.
    pub held_gates: BTreeSet<GateName>,
    pub scan: Option<Scan>,
}

pub struct Scan {
    /// The head of each type in each stage from `New` to `Gated`.
    pub heads: Vec<Head>,
    /// As they were before the scan.
    pub newest_rows: NewestRows,
    pub took: Duration,
    /// How long the overview took.
    pub round_trip: Duration,
}

/// A checksum that changes when a job is inserted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NewestRows(Option<i64>);

#[derive(FromQueryResult)]
struct Overview {
    now: Time,
    gate_due: Option<Time>,
    any_paused: Option<Flag>,
    newest_rows: Option<i64>,
}

impl DispatcherStore {
    /// Leaves out the scan if the newest rows are still `known`.
    pub async fn poll(&self, types: &JobTypes, known: Option<NewestRows>) -> Result<QueuePoll> {
        let poll = self
            .db
            .read(async |db| {
                let began = Uptime::now();
                let Overview { now, gate_due, any_paused, newest_rows } = overview(db).await?;
                let (newest_rows, round_trip, mut scan) = (NewestRows(newest_rows), began.elapsed(), None);
                if known != Some(newest_rows) {
                    let heads = heads_of_types(db, Stage::New..=Stage::Gated, types).await?;
                    scan = Some(Scan { heads, newest_rows, took: began.elapsed() - round_trip, round_trip });
                }
                let paused =
                    if any_paused == Some(Flag::Yes) { paused_types(db).await? } else { HashSet::new() };
                Ok(QueuePoll { now, paused, gate_due, held_gates: BTreeSet::new(), scan })
            })
            .await?;
        self.db.turns().try_all_again();
        Ok(QueuePoll { held_gates: self.look_at_held_gates().await, ..poll })
    }
}

async fn overview(db: &Session) -> Result<Overview> {
    let any_paused = db.select(job_types::Entity).expr(job_types::Column::Paused.max());
    let newest = db.select_via_primary_key(Jobs).column(Column::Id).filter(Column::Id.gt(0i64));
    let checksum = Query::select()
        .expr(db.dialect.to_i64(Expr::col(Column::Id).modulo(literal(i32::MAX)).sum()))
        .from_subquery(newest.order_by_desc(Column::Id).limit(NEWEST_ROWS).into_query(), "newest")
        .take();
    let mut query = Query::select();
    query
        .expr_as(db.dialect.now(), "now")
        .expr_as(subquery(next_gate_due(db)), "gate_due")
        .expr_as(subquery(any_paused), "any_paused")
        .expr_as(Expr::SubQuery(None, Box::new(checksum.into())), "newest_rows");
    db.fetch_one(&query).await
}
