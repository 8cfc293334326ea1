//! Makes the jobs that replies ask for, in the commit of their parents' success.

use super::rows::LockedFlows;
use super::settle::{ToSettle, settle};
use crate::domain::flow::limits::FlowRefusal;
use crate::domain::flow::{linking::most_growth, links::Parent, step::Flows, step::Step};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::new_job::NewJob;
use crate::domain::queue::line::Lines;
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::jobs::rows::{JobRow, update_jobs};
use crate::store::jobs::{enqueue::enqueue_batch, replace::lock_unique_owners};
use entity::{jobs, waits};
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait};
use sea_orm::{ActiveValue::Set, DerivePartialModel, QuerySelect};
use std::collections::{BTreeSet, HashMap};

pub struct MadeChildren {
    /// The parents that get none of their children, and so must not succeed.
    pub refused: HashMap<JobId, FlowRefusal>,
    pub lines_to_advance: Lines,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "waits::Entity")]
struct WaiterCount {
    awaited_id: JobId,
    #[sea_orm(from_expr = "Expr::col(Asterisk).count()")]
    count: i64,
}

/// The parents' rows are locked, and the caller ends them afterwards.
pub async fn make_children(tx: &Tx, replies: &[(&JobRow, &[NewJob])]) -> Result<MadeChildren> {
    // The rows of jobs are locked before those of flows.
    lock_unique_owners(tx, replies.iter().flat_map(|(_, children)| *children)).await?;
    let ids: BTreeSet<JobId> = replies.iter().filter_map(|(row, _)| row.flow_id.and(Some(row.id))).collect();
    let mut locked = LockedFlows::default();
    locked.lock(tx, replies.iter().filter_map(|(row, _)| row.flow_id)).await?;
    let steps = locked.steps(tx, &ids).await?;
    // An older release may have retried a parent. Its waiters must know that before they come to wait for its children.
    let outdated = steps.iter().filter(|step| step.state.is_final());
    let mut lines = settle(tx, outdated.map(ToSettle::of_step).collect()).await?;
    let refused = refused_for_size(tx, replies, &steps, locked.as_stored()).await?;
    let accepted = || replies.iter().filter(|(row, _)| !refused.contains_key(&row.id));

    // A parent ends in this commit, so a child may have its unique key.
    let with_keys = accepted().filter(|(row, _)| row.unique_key.is_some());
    let freed = || jobs::ActiveModel { unique_slot: Set(None), ..Default::default() };
    update_jobs(tx, with_keys.map(|(row, _)| (row.id, freed()))).await?;

    let children = accepted().flat_map(|(row, children)| {
        let parent = Parent { id: row.id, flow: flow_for_children(row), run: row.run() };
        children.iter().map(move |child| child.clone().made_by(parent))
    });
    // Children are parked at no gate, so only lines are left to do.
    lines.extend(enqueue_batch(tx, &Vec::from_iter(children)).await?.last_steps.lines_to_advance);
    Ok(MadeChildren { refused, lines_to_advance: lines })
}

/// This is found out before anything is written, since the other results in the commit must still be saved.
async fn refused_for_size(
    tx: &Tx,
    replies: &[(&JobRow, &[NewJob])],
    steps: &[Step],
    mut flows: Flows,
) -> Result<HashMap<JobId, FlowRefusal>> {
    let depths: HashMap<JobId, i64> = steps.iter().map(|step| (step.job, step.depth)).collect();
    let by_awaited = tx.select_via_primary_key(waits::Entity).group_by(waits::Column::AwaitedId);
    let counts: Vec<WaiterCount> =
        tx.rows_among(by_awaited, waits::Column::AwaitedId, depths.keys().copied()).await?;
    let waiters: HashMap<JobId, i64> = counts.iter().map(|it| (it.awaited_id, it.count)).collect();

    let mut refused = HashMap::new();
    for (row, children) in replies {
        let mut growth = most_growth(children, waiters.get(&row.id).copied().unwrap_or(0));
        growth.jobs += i64::from(row.flow_id.is_none());
        let depth = depths.get(&row.id).unwrap_or(&0) + 1;
        let flow = flows.entry(flow_for_children(row)).or_default();
        match flow.size.grown(flow_for_children(row), growth, depth) {
            Ok(size) => flow.size = size,
            Err(refusal) => drop(refused.insert(row.id, refusal)),
        }
    }
    Ok(refused)
}

fn flow_for_children(parent: &JobRow) -> FlowId {
    parent.flow_id.unwrap_or(FlowId::of(parent.id))
}
