//! One look at the whole queue, whose cost depends on the number of types and not of jobs.

use super::rows::RankRow;
use crate::domain::queue::head::Head;
use crate::domain::time::Time;
use crate::domain::{gate::name::GateName, job::state::Stage};
use crate::store::cluster::types::paused_types;
use crate::store::db::error::Result;
use crate::store::db::session::{Session, subquery};
use crate::store::gates::parking::next_gate_due;
use crate::store::parts::DispatcherStore;
use entity::jobs::{Column, Entity as Jobs, Index};
use entity::{Flag, Text, job_types};
use sea_orm::sea_query::Query;
use sea_orm::{ColumnTrait, DerivePartialModel, FromQueryResult, QueryFilter, QueryOrder, QuerySelect};
use std::{collections::BTreeSet, collections::HashSet, ops::RangeInclusive};

const PAGE: usize = 128;

pub struct QueuePoll {
    pub now: Time,
    /// The head of each type in each stage from `New` to `Gated`.
    pub heads: Vec<Head>,
    pub paused: HashSet<String>,
    /// When a gate is next due to unpark a job.
    pub gate_due: Option<Time>,
    /// The gates that this node has needed, and whose rows another transaction holds.
    pub held_gates: BTreeSet<GateName>,
}

#[derive(FromQueryResult)]
struct Overview {
    now: Time,
    gate_due: Option<Time>,
    any_paused: Option<Flag>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct IndexEntry {
    stage: Stage,
    job_type: Text,
    #[sea_orm(nested)]
    rank: RankRow,
}

impl DispatcherStore {
    pub async fn poll(&self) -> Result<QueuePoll> {
        let poll = self
            .db
            .read(async |db| {
                let heads = heads_of_stages(db, Stage::New..=Stage::Gated).await?;
                let any_paused = db.select(job_types::Entity).expr(job_types::Column::Paused.max());
                let mut query = Query::select();
                query
                    .expr_as(db.dialect.now(), "now")
                    .expr_as(subquery(next_gate_due(db)), "gate_due")
                    .expr_as(subquery(any_paused), "any_paused");
                let Overview { now, gate_due, any_paused } = db.fetch_one(&query).await?;
                let paused =
                    if any_paused == Some(Flag::Yes) { paused_types(db).await? } else { HashSet::new() };
                Ok(QueuePoll { now, heads, paused, gate_due, held_gates: BTreeSet::new() })
            })
            .await?;
        self.db.turns().try_all_again();
        Ok(QueuePoll { held_gates: self.look_at_held_gates().await, ..poll })
    }
}

/// The first job of each stage and type. It reads the index a page at a time, and after each page jumps past
/// the rest of the last type on it, so a backlog costs one page.
pub async fn heads_of_stages(db: &Session, stages: RangeInclusive<Stage>) -> Result<Vec<Head>> {
    let mut heads: Vec<Head> = Vec::new();
    let mut next_page = Some((*stages.start(), String::new()));
    while let Some(from) = next_page {
        let columns = [Column::Stage.into_expr(), Column::JobType.into_expr()];
        let query = db
            .select_via(Jobs, Index::ByStage)
            .filter(db.dialect.pair_at_least(columns, [from.0.into(), from.1.as_str().into()]))
            .filter(Column::Stage.lte(*stages.end()))
            .order_by_asc(Column::Stage)
            .order_by_asc(Column::JobType)
            .order_by_asc(Column::Place)
            .order_by_asc(Column::Id)
            .limit(PAGE as u64);
        let page: Vec<IndexEntry> = db.rows(query).await?;
        next_page = page.get(PAGE - 1).and_then(|last| start_of_next_page(last, &from));
        for entry in page {
            if heads.last().is_none_or(|last| last.stage != entry.stage || last.job_type != *entry.job_type) {
                heads.push(Head { rank: entry.rank.rank(), job_type: entry.job_type.0, stage: entry.stage });
            }
        }
    }
    Ok(heads)
}

fn start_of_next_page(last: &IndexEntry, this_page: &(Stage, String)) -> Option<(Stage, String)> {
    // Appending U+0001 gives the lowest name after this one, since no name holds a NUL.
    let next_type = (last.stage, format!("{}\u{1}", last.job_type.0));
    if next_type > *this_page {
        return Some(next_type);
    }
    // A name that is not UTF-8 is read in a changed form, so it cannot be jumped past. No config defines such a
    // type, nor any that sorts after it.
    Stage::known().find(|stage| *stage > last.stage).map(|stage| (stage, String::new()))
}
