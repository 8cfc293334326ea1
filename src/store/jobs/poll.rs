//! One look at the whole queue: a quick overview, and a scan for the heads.

use super::heads::heads_of_types;
use crate::domain::job::{job_type::JobTypes, state::Stage};
use crate::domain::{gate::name::GateName, queue::head::Head, time::Time, uptime::Uptime};
use crate::store::cluster::{nodes::is_alive, types::paused_types};
use crate::store::db::session::{Session, subquery};
use crate::store::db::{dialect::literal, error::Result};
use crate::store::gates::parking::next_gate_due;
use crate::store::parts::DispatcherStore;
use entity::jobs::{Column, Entity as Jobs};
use entity::{Flag, job_types, nodes};
use sea_orm::sea_query::{Expr, ExprTrait, Query};
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use std::{collections::BTreeSet, collections::HashSet, time::Duration};

/// How many of the highest ids the [`Checksum`] covers. A row that is committed behind more than these does not change it.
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
    /// As it was before the scan.
    pub checksum: Checksum,
    pub took: Duration,
    /// How much of that its round trips took, if each was as long as the overview.
    pub travel: Duration,
}

/// Changes when a job is inserted, and when a node comes or goes. Either can happen with no wake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Checksum([Option<i64>; 2]);

#[derive(FromQueryResult)]
struct Overview {
    now: Time,
    gate_due: Option<Time>,
    any_paused: Option<Flag>,
    newest_jobs: Option<i64>,
    live_nodes: Option<i64>,
}

impl DispatcherStore {
    /// Leaves out the scan if the checksum is still `known`.
    pub async fn poll(&self, types: &JobTypes, known: Option<Checksum>) -> Result<QueuePoll> {
        let poll = self
            .db
            .read(async |db| {
                let began = Uptime::now();
                let Overview { now, gate_due, any_paused, newest_jobs, live_nodes } = overview(db).await?;
                let (checksum, round_trip, mut scan) =
                    (Checksum([newest_jobs, live_nodes]), began.elapsed(), None);
                if known != Some(checksum) {
                    let heads = heads_of_types(db, Stage::New..=Stage::Gated, types).await?;
                    let (took, travel) = (began.elapsed() - round_trip, round_trip * (db.statements() - 1));
                    scan = Some(Scan { heads, checksum, took, travel });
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
    let sum_of_ids = || db.dialect.to_i64(Expr::col("id").modulo(literal(i32::MAX)).sum());
    let newest_jobs = Query::select()
        .expr(sum_of_ids())
        .from_subquery(newest.order_by_desc(Column::Id).limit(NEWEST_ROWS).into_query(), "newest")
        .take();
    let mut query = Query::select();
    query
        .expr_as(db.dialect.now(), "now")
        .expr_as(subquery(next_gate_due(db)), "gate_due")
        .expr_as(subquery(any_paused), "any_paused")
        .expr_as(newest_jobs, "newest_jobs")
        .expr_as(subquery(db.select(nodes::Entity).filter(is_alive(db)).expr(sum_of_ids())), "live_nodes");
    db.fetch_one(&query).await
}
