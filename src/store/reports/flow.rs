//! A flow as users see it.

use super::job::{select_shown, shown_jobs};
use crate::domain::access::Scope;
use crate::domain::flow::picture::{DrawnJob, Picture};
use crate::domain::flow::report::{FlowReport, StepReport, TypeCounts};
use crate::domain::flow::step::Step;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::state::{Stage, State};
use crate::store::db::{dialect::unindexed, error::Result, session::Session};
use crate::store::flows::rows::{fetch_steps, steps_of};
use crate::store::jobs::rows::in_stage;
use crate::store::parts::OpsStore;
use entity::jobs::{self, Entity as Jobs};
use entity::{Status, Text, steps, waits};
use migration::FORMAT_WITH_FLOWS;
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select};
use std::collections::{HashMap, HashSet};

const MOST_AWAITED_LISTED: u64 = 100;

#[derive(DerivePartialModel)]
#[sea_orm(entity = "steps::Entity")]
struct StepTally {
    job_type: Text,
    status: Status,
    #[sea_orm(from_expr = "Expr::col(Asterisk).count()")]
    count: i64,
    #[sea_orm(from_expr = "steps::Column::JobId.min()")]
    first: JobId,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct RunningTally {
    job_type: Text,
    #[sea_orm(from_expr = "Expr::col(Asterisk).count()")]
    count: i64,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "steps::Entity")]
struct DrawnStep {
    job_id: JobId,
    job_type: Text,
    status: Status,
    parent_id: Option<JobId>,
    awaited: i64,
}

impl OpsStore {
    /// It reads every step and wait of the flow.
    pub async fn flow_picture(&self, id: FlowId) -> Result<Picture> {
        let read = async |db: &Session| {
            let steps: Vec<DrawnStep> = db.rows(steps_of(db, id).order_by_asc(steps::Column::JobId)).await?;
            let running: HashSet<JobId> =
                db.column(running_in(db, id), jobs::Column::Id).await?.into_iter().collect();
            let waiters = steps.iter().filter(|step| step.awaited > 0).map(|step| step.job_id);
            let by_waiter = db.select_via(waits::Entity, waits::Index::ByWaiter);
            let waits: Vec<waits::Model> = db.rows_among(by_waiter, waits::Column::WaiterId, waiters).await?;

            let job = |step: &DrawnStep| {
                let runs = step.status == Status::Pending && running.contains(&step.job_id);
                let state = if runs { State::Running } else { State::of_status(step.status) };
                DrawnJob { id: step.job_id, job_type: step.job_type.0.clone(), state }
            };
            let children = steps.iter().filter_map(|step| Some((step.parent_id?, step.job_id)));
            let waits = waits.iter().map(|wait| (JobId(wait.awaited_id), JobId(wait.waiter_id)));
            Ok(Picture::new(&Vec::from_iter(steps.iter().map(job)), children.chain(waits)))
        };
        self.db.read(read).await
    }

    /// As far as it consists of the types in `scope`, with its first `limit` steps.
    pub async fn flow(&self, id: FlowId, scope: &Scope, limit: usize) -> Result<Option<FlowReport>> {
        let read = async |db: &Session| {
            db.require_format(FORMAT_WITH_FLOWS)?;
            let mut types = counts_by_type(db, id).await?;
            types.retain(|it| scope.has(&it.job_type));
            let own = steps_of(db, id)
                .apply_if(scope.types(), |all, types| all.filter(db.is_among(steps::Column::JobType, types)));
            let first = own.order_by_asc(steps::Column::JobId).limit(limit as u64);
            let steps = step_reports(db, &fetch_steps(db, first).await?).await?;
            Ok((!types.is_empty()).then(|| FlowReport::new(id, types, steps)))
        };
        self.db.read(read).await
    }
}

fn running_in(db: &Session, flow: FlowId) -> Select<Jobs> {
    in_stage(db, Stage::Running).filter(unindexed(jobs::Column::FlowId).eq(flow))
}

/// In the order in which the types joined. The steps are counted in one statement, so a flow never seems to have
/// ended between a job's success and its children.
async fn counts_by_type(db: &Session, flow: FlowId) -> Result<Vec<TypeCounts>> {
    let by_state = steps_of(db, flow).group_by(steps::Column::JobType).group_by(steps::Column::Status);
    let mut tallies: Vec<StepTally> = db.rows(by_state).await?;
    tallies.sort_unstable_by_key(|tally| tally.first);
    let running: Vec<RunningTally> = db.rows(running_in(db, flow).group_by(jobs::Column::JobType)).await?;

    let (mut types, mut positions) = (Vec::<TypeCounts>::new(), HashMap::new());
    for tally in &tallies {
        let position = *positions.entry(&*tally.job_type).or_insert(types.len());
        if position == types.len() {
            types.push(TypeCounts { job_type: tally.job_type.0.clone(), counts: Default::default() });
        }
        *types[position].counts.of(State::of_status(tally.status)) += tally.count;
    }
    for (position, count) in running.iter().filter_map(|it| Some((*positions.get(&*it.job_type)?, it.count)))
    {
        let counts = &mut types[position].counts;
        counts.running = Ord::min(count, counts.pending);
        counts.pending -= counts.running;
    }
    Ok(types)
}

async fn step_reports(db: &Session, steps: &[Step]) -> Result<Vec<StepReport>> {
    let listed = db
        .select_via_primary_key(Jobs)
        .filter(db.is_among(jobs::Column::Id, steps.iter().map(|step| step.job)));
    let jobs = shown_jobs(db, db.fetch(select_shown(db, listed, 0).as_query()).await?).await?;
    let mut jobs: HashMap<JobId, _> = jobs.into_iter().map(|job| (job.id, job)).collect();

    let first_awaited = |step: &Step| {
        db.select_via(waits::Entity, waits::Index::ByWaiter)
            .filter(waits::Column::WaiterId.eq(step.job))
            .columns([waits::Column::AwaitedId, waits::Column::WaiterId])
            .order_by_asc(waits::Column::AwaitedId)
            .limit(MOST_AWAITED_LISTED)
    };
    let mut after = HashMap::<JobId, Vec<JobId>>::new();
    let waiters = steps.iter().filter(|step| step.awaited.all > 0);
    for wait in db.fetch_union::<waits::Model>(waiters.map(first_awaited)).await? {
        after.entry(JobId(wait.waiter_id)).or_default().push(JobId(wait.awaited_id));
    }
    let report = |step: &Step| {
        let job = jobs.remove(&step.job).filter(|job| job.flow == Some(step.flow))?;
        Some(StepReport::new(job, step, after.remove(&step.job).unwrap_or_default()))
    };
    Ok(steps.iter().filter_map(report).collect())
}
