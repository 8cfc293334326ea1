//! Settles what other transactions have left: unsettled jobs, and jobs that changed without their steps, as when an
//! older release ended, retried or pruned one.

use super::rows::{fetch_steps, read_steps};
use super::settle::{MOST_MOVED, ToSettle, settle};
use crate::domain::flow::step::Step;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::state::State;
use crate::store::db::error::{Result, StoreError};
use crate::store::db::{dialect::literal, session::MOST_LISTED, session::Session, transaction::Tx};
use crate::store::jobs::lines::advance_lines;
use crate::store::parts::ReaperStore;
use entity::jobs::{self, Entity as Jobs};
use entity::steps::{Column, Entity as Steps, Index};
use entity::{Flag, Status};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect, Select};
use std::collections::HashMap;

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct JobStatus {
    id: JobId,
    status: Status,
    flow_id: Option<FlowId>,
}

impl ReaperStore {
    /// Settles one page of the unsettled jobs. Returns the id after which to go on.
    pub async fn settle_left_over(&self, after: JobId) -> Result<Option<JobId>> {
        // Half of a transaction's room is left for the jobs that wait for these.
        let page = |db: &Session| in_pages(unsettled(db), after, MOST_MOVED / 2);
        let steps = self.db.read(async |db| fetch_steps(db, page(db)).await).await?;
        self.settle_steps(&steps).await?;
        let now = self.db.read(async |db| read_steps(db, steps.iter().map(|step| step.job)).await).await?;
        // If the last page has not shrunk, its rows are held or refused. That is reported, since their jobs are stuck.
        match now.first().filter(|_| now.iter().all(|step| step.is_unsettled) && now.len() < MOST_MOVED / 2) {
            Some(held) => Err(StoreError::NotRecovered(held.job)),
            None => Ok(steps.last().map(|last| last.job)),
        }
    }

    /// Compares one page of the steps in `state` with their jobs. Returns the id after which the next page begins.
    pub async fn repair_steps(&self, state: State, after: JobId) -> Result<Option<JobId>> {
        let find = async |db: &Session| {
            let in_state = db.select_via(Steps, Index::ByStatus).filter(Column::Status.eq(state.status()));
            let mut steps = fetch_steps(db, in_pages(in_state, after, MOST_LISTED)).await?;
            let next_page = steps.get(MOST_LISTED - 1).map(|last| last.job);
            let ids = steps.iter().map(|step| step.job);
            let jobs: Vec<JobStatus> =
                db.rows_among(db.select_via_primary_key(Jobs), jobs::Column::Id, ids).await?;
            let jobs: HashMap<JobId, JobStatus> = jobs.into_iter().map(|job| (job.id, job)).collect();
            steps.retain(|step| has_fallen_behind(step, jobs.get(&step.job)));
            Ok((steps, next_page))
        };
        let (steps, next_page) = self.db.read(find).await?;
        self.settle_steps(&steps).await.map(|()| next_page)
    }

    async fn settle_steps(&self, steps: &[Step]) -> Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        let work = async |tx: &Tx| {
            let lines = settle(tx, steps.iter().map(ToSettle::of_step).collect()).await?;
            advance_lines(tx, lines).await
        };
        self.db.write_setting_aside(work).await
    }
}

/// The constant lets PostgreSQL see, when it plans, that the partial index applies.
pub fn unsettled(db: &Session) -> Select<Steps> {
    db.select_via(Steps, Index::ByUnsettled).filter(Column::IsUnsettled.into_expr().eq(literal(Flag::Yes)))
}

fn in_pages(steps: Select<Steps>, after: JobId, size: usize) -> Select<Steps> {
    steps.filter(Column::JobId.gt(after)).order_by_asc(Column::JobId).limit(size as u64)
}

fn has_fallen_behind(step: &Step, job: Option<&JobStatus>) -> bool {
    match job.filter(|job| job.flow_id == Some(step.flow)).map(|job| State::of_status(job.status)) {
        Some(State::Running) => step.state != State::Pending,
        Some(state) => step.state != state,
        None => step.state == State::Pending,
    }
}
