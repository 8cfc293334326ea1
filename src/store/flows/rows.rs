//! The usual ways to read, lock and write flows, steps and waits.

use crate::domain::flow::limits::FlowSize;
use crate::domain::flow::run::{OverlapScope, Run};
use crate::domain::flow::step::{AwaitedCounts, Flow, Flows, Step};
use crate::domain::flow::{linking::NewWait, links::RunsWhen};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::{job::state::State, time::millis};
use crate::store::db::batch::{delete_each, insert_all, update_each};
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{error::Result, transaction::Tx, values::flag_or_null};
use entity::{Flag, flows, jobs, steps, waits};
use sea_orm::sea_query::OnConflict;
use sea_orm::{ActiveValue::Set, ColumnTrait, Iterable, QueryFilter, QueryOrder, QuerySelect, Select};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

/// The flows whose rows one transaction has locked.
#[derive(Default)]
pub struct LockedFlows {
    stored: Flows,
}

impl LockedFlows {
    /// Locks those that exist, in the order of their ids. Returns whether any was not locked before.
    pub async fn lock(&mut self, tx: &Tx, ids: impl IntoIterator<Item = FlowId>) -> Result<bool> {
        let ids: BTreeSet<FlowId> = ids.into_iter().filter(|id| !self.stored.contains_key(id)).collect();
        let query = tx.select_via_primary_key(flows::Entity).order_by_asc(flows::Column::Id).lock_exclusive();
        let rows: Vec<flows::Model> = tx.rows_among(query, flows::Column::Id, ids.iter().copied()).await?;
        self.stored.extend(rows.iter().map(|row| (FlowId(row.id), flow_of(row))));
        Ok(!ids.is_empty())
    }

    /// Reads steps under the locks of their flows, which it takes if need be.
    pub async fn steps(&mut self, tx: &Tx, ids: &BTreeSet<JobId>) -> Result<Vec<Step>> {
        let mut steps = read_steps(tx, ids.iter().copied()).await?;
        if self.lock(tx, steps.iter().map(|step| step.flow)).await? {
            steps = read_steps(tx, ids.iter().copied()).await?;
        }
        steps.retain(|step| self.stored.contains_key(&step.flow));
        Ok(steps)
    }

    pub fn as_stored(&self) -> Flows {
        self.stored.clone()
    }

    /// Writes those of `flows` that are new or have changed.
    pub async fn save(self, tx: &Tx, flows: &Flows) -> Result<()> {
        let changed = flows.iter().filter(|(id, flow)| self.stored.get(id).is_some_and(|it| it != *flow));
        update_each(tx, flows::Column::Id, changed.map(|(id, flow)| (*id, flow_columns(tx, flow)))).await?;
        let new = flows.iter().filter(|(id, _)| !self.stored.contains_key(id));
        let rows = new.map(|(id, flow)| flows::ActiveModel { id: Set(id.0), ..flow_columns(tx, flow) });
        // Ids repeat after `TRUNCATE jobs`.
        let mut overwrite = OnConflict::column(flows::Column::Id);
        overwrite.update_columns(flows::Column::iter());
        insert_all(tx, rows, overwrite).await
    }
}

fn flow_of(row: &flows::Model) -> Flow {
    let size = FlowSize { jobs: row.jobs, waits: row.waits };
    Flow { size, open_jobs: row.open_jobs, failed_jobs: row.failed_jobs }
}

fn flow_columns(tx: &Tx, flow: &Flow) -> flows::ActiveModel {
    flows::ActiveModel {
        jobs: Set(flow.size.jobs),
        waits: Set(flow.size.waits),
        open_jobs: Set(flow.open_jobs),
        failed_jobs: Set(flow.failed_jobs),
        has_failed: Set((flow.failed_jobs > 0).into()),
        ended_at: Set((flow.open_jobs == 0).then_some(tx.now.0)),
        ..Default::default()
    }
}

/// What a job's own row says of its flow. `has_follow_up` sends its success the slow way, on which its waiters hear of it.
pub fn membership_columns(
    flow: Option<FlowId>,
    run: Option<Run>,
    others: jobs::ActiveModel,
) -> jobs::ActiveModel {
    jobs::ActiveModel {
        flow_id: Set(flow.map(|flow| flow.0)),
        root_id: Set(run.map(|run| run.root.0)),
        overlap_scope: Set(run.map(|run| run.scope.0)),
        has_follow_up: Set(Flag::from(flow.is_some())),
        ..others
    }
}

pub fn steps_of(db: &Session, flow: FlowId) -> Select<steps::Entity> {
    db.select_via(steps::Entity, steps::Index::ByFlow).filter(steps::Column::FlowId.eq(flow))
}

pub async fn fetch_steps(db: &Session, query: Select<steps::Entity>) -> Result<Vec<Step>> {
    Ok(db.rows(query).await?.into_iter().map(step_of).collect())
}

pub async fn read_steps(db: &Session, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<Step>> {
    let query = db.select_via_primary_key(steps::Entity);
    Ok(db.rows_among(query, steps::Column::JobId, ids).await?.into_iter().map(step_of).collect())
}

pub fn step_of(row: steps::Model) -> Step {
    Step {
        job: JobId(row.job_id),
        flow: FlowId(row.flow_id),
        job_type: row.job_type.0,
        state: State::of_status(row.status),
        parent: row.parent_id.map(JobId),
        depth: row.depth,
        has_children: row.has_children.is_some(),
        when: if row.runs_anyway.is_some() { RunsWhen::Ended } else { RunsWhen::Succeeded },
        is_unsettled: row.is_unsettled.is_some(),
        run: Run::from_stored(
            row.root_id.map(JobId),
            row.overlap_scope.map(OverlapScope),
            Some(FlowId(row.flow_id)),
        ),
        start_within: row.start_within.map(|ms| Duration::from_millis(ms as u64)),
        awaited: AwaitedCounts {
            all: row.awaited,
            open: row.awaited_open,
            unsuccessful: row.awaited_unsuccessful,
        },
    }
}

pub async fn insert_steps(tx: &Tx, steps: impl Iterator<Item = &Step>) -> Result<()> {
    let rows = steps.map(|step| steps::ActiveModel {
        job_id: Set(step.job.0),
        flow_id: Set(step.flow.0),
        job_type: Set(step.job_type.as_str().into()),
        parent_id: Set(step.parent.map(|id| id.0)),
        depth: Set(step.depth),
        runs_anyway: Set(flag_or_null(step.when == RunsWhen::Ended)),
        ..changing_columns(step)
    });
    insert_all(tx, rows, None).await
}

pub async fn update_steps(tx: &Tx, steps: impl Iterator<Item = &Step>) -> Result<()> {
    update_each(tx, steps::Column::JobId, steps.map(|step| (step.job, changing_columns(step)))).await
}

fn changing_columns(step: &Step) -> steps::ActiveModel {
    steps::ActiveModel {
        status: Set(step.state.status()),
        has_children: Set(flag_or_null(step.has_children)),
        is_unsettled: Set(flag_or_null(step.is_unsettled)),
        root_id: Set(step.run.map(|run| run.root.0)),
        overlap_scope: Set(step.run.map(|run| run.scope.0)),
        start_within: Set(step.start_within.map(millis)),
        awaited: Set(step.awaited.all),
        awaited_open: Set(step.awaited.open),
        awaited_unsuccessful: Set(step.awaited.unsuccessful),
        ..Default::default()
    }
}

/// Deletes steps, with the waits of them and for them.
pub async fn delete_steps(tx: &Tx, ids: &[JobId]) -> Result<()> {
    for ids in ids.chunks(MOST_LISTED) {
        for side in [waits::Column::AwaitedId, waits::Column::WaiterId] {
            tx.execute(tx.delete(waits::Entity).and_where(tx.is_among(side, ids.iter().copied()))).await?;
        }
    }
    delete_each(tx, steps::Entity, steps::Column::JobId, ids.iter().copied()).await
}

pub async fn insert_waits(tx: &Tx, waits: &[NewWait]) -> Result<()> {
    let row = |wait: &NewWait| waits::ActiveModel {
        awaited_id: Set(wait.awaited.0),
        waiter_id: Set(wait.waiter.0),
    };
    insert_all(tx, waits.iter().map(row), None).await
}

/// The jobs that wait for each of these. It has an entry for all of them.
pub async fn waiters_of(db: &Session, ids: &BTreeSet<JobId>) -> Result<HashMap<JobId, Vec<JobId>>> {
    let mut waiters: HashMap<JobId, Vec<JobId>> = ids.iter().map(|id| (*id, Vec::new())).collect();
    let query = db.select_via_primary_key(waits::Entity);
    for row in db.rows_among::<waits::Model, _>(query, waits::Column::AwaitedId, ids.iter().copied()).await? {
        waiters.entry(JobId(row.awaited_id)).or_default().push(JobId(row.waiter_id));
    }
    Ok(waiters)
}
