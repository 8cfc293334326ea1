//! Writes the steps and waits of new jobs. [`Linking`] works them out; this reads what it needs, and writes the result.

use super::rows::{LockedFlows, delete_steps, fetch_steps, insert_steps, insert_waits, read_steps};
use super::rows::{membership_columns, steps_of, update_steps, waiters_of};
use super::settle::{ToSettle, settle};
use crate::domain::flow::linking::{Joiner, Linking, LoneJob};
use crate::domain::flow::{links::Origin, run::Run, step::Step};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::queue::line::Lines;
use crate::store::db::{batch::delete_each, error::Result, transaction::Tx};
use crate::store::jobs::rows::{JobRow, lock_jobs, read_jobs, update_jobs};
use entity::{flows, steps};
use sea_orm::{ColumnTrait, QueryFilter};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Returns the lines that the caller must advance.
pub async fn link(tx: &Tx, joiners: &[Joiner<'_>]) -> Result<Lines> {
    let mut locked = LockedFlows::default();
    let mut linking = read_what_they_touch(tx, joiners, &mut locked).await?;
    let stored = linking.steps.clone();
    for joiner in joiners {
        linking.add(joiner)?;
    }

    let Linking { flows, steps, new_waits, .. } = linking;
    let added = || steps.values().filter(|step| !stored.contains_key(&step.job));
    forget_steps_of_earlier_jobs(tx, added().map(|step| step.job)).await?;
    locked.save(tx, &flows).await?;
    insert_steps(tx, added()).await?;
    update_steps(tx, steps.values().filter(|step| stored.get(&step.job).is_some_and(|it| it != *step)))
        .await?;
    insert_waits(tx, &new_waits).await?;

    // `on_rows` has the jobs whose rows name their flow already, each with the run that its row names. A reply's jobs
    // were inserted with their parent's.
    let mut on_rows: HashMap<JobId, Option<Run>> = stored.values().map(|step| (step.job, step.run)).collect();
    on_rows.extend(joiners.iter().filter_map(|joiner| Some((joiner.id, joiner.job.parent()?.run))));
    let outdated = steps.values().filter(|step| on_rows.get(&step.job) != Some(&step.run));
    update_jobs(
        tx,
        outdated.map(|step| (step.job, membership_columns(Some(step.flow), step.run, Default::default()))),
    )
    .await?;

    let waiting = joiners.iter().filter(|joiner| joiner.job.begins_waiting());
    let decided = waiting.filter_map(|joiner| steps.get(&joiner.id)).filter(|step| !step.must_wait());
    settle(tx, decided.map(ToSettle::of_step).collect()).await
}

async fn read_what_they_touch(tx: &Tx, joiners: &[Joiner<'_>], locked: &mut LockedFlows) -> Result<Linking> {
    let new: BTreeSet<JobId> = joiners.iter().map(|joiner| joiner.id).collect();
    let parents: BTreeSet<JobId> =
        joiners.iter().filter_map(|joiner| Some(joiner.job.parent()?.id)).collect();
    let awaited: BTreeSet<JobId> =
        joiners.iter().flat_map(|joiner| &joiner.after).copied().filter(|id| !new.contains(id)).collect();
    let roots =
        joiners.iter().filter(|it| it.after.is_empty() && matches!(it.job.origin(), Origin::Producer));
    let named = parents.iter().chain(&awaited).copied().chain(roots.map(|root| root.id));

    // A job in no flow has only its own row to keep it from ending unnoticed. It may join one before that is locked.
    let (mut rows, lone): (Vec<JobRow>, Vec<JobRow>) =
        read_jobs(tx, named).await?.into_iter().partition(|row| row.flow_id.is_some());
    rows.extend(lock_jobs(tx, lone.iter().map(|row| row.id).filter(|id| !new.contains(id))).await?);
    let (in_flows, lone): (Vec<JobRow>, Vec<JobRow>) =
        rows.into_iter().partition(|row| row.flow_id.is_some());

    locked.lock(tx, in_flows.iter().filter_map(|row| row.flow_id)).await?;
    let mut steps = locked.steps(tx, &in_flows.iter().map(|row| row.id).collect()).await?;
    let waiters =
        waiters_of(tx, &steps.iter().map(|it| it.job).filter(|id| parents.contains(id)).collect()).await?;
    let children =
        later_children(tx, steps.iter().filter(|it| it.has_children && awaited.contains(&it.job))).await?;
    steps.extend(locked.steps(tx, &waiters.values().flatten().copied().collect()).await?);

    let mut linking = Linking { flows: locked.as_stored(), waiters, ..Linking::default() };
    for (parent, child) in children.iter().filter_map(|child| Some((child.parent?, child.job))) {
        linking.children.entry(parent).or_default().push(child);
    }
    linking.steps.extend(steps.into_iter().chain(children).map(|step| (step.job, step)));
    let lone_job = |row: JobRow| (row.id, LoneJob { state: row.state(), job_type: row.job_type.0 });
    linking.lone_jobs.extend(lone.into_iter().map(lone_job));
    Ok(linking)
}

/// The jobs that replies have added to the flows of `parents` since those were made. One query a flow finds their
/// descendants at any depth.
async fn later_children(tx: &Tx, parents: impl Iterator<Item = &Step>) -> Result<Vec<Step>> {
    let mut first_in_flow = BTreeMap::<FlowId, JobId>::new();
    for Step { flow, job, .. } in parents {
        first_in_flow.entry(*flow).and_modify(|first| *first = *job.min(first)).or_insert(*job);
    }
    let mut children = Vec::new();
    for (flow, first) in first_in_flow {
        let later = steps_of(tx, flow).filter(steps::Column::JobId.gt(first));
        children.extend(fetch_steps(tx, later.filter(steps::Column::ParentId.is_not_null())).await?);
    }
    Ok(children)
}

/// Ids repeat after `TRUNCATE jobs`, and the flows of the jobs that had them must then give way.
async fn forget_steps_of_earlier_jobs(tx: &Tx, ids: impl Iterator<Item = JobId>) -> Result<()> {
    let stale: BTreeSet<FlowId> = read_steps(tx, ids).await?.iter().map(|step| step.flow).collect();
    for flow in &stale {
        delete_steps(tx, &tx.column::<JobId, _>(steps_of(tx, *flow), steps::Column::JobId).await?).await?;
    }
    delete_each(tx, flows::Entity, flows::Column::Id, stale).await
}
