//! Makes jobs for past ticks.

use crate::domain::job::{job_type::JobType, new_job::NewJob, state::Stage, state::State};
use crate::domain::{ids::FlowId, ids::JobId, time::Time};
use crate::store::cluster::types::create_and_lock_types;
use crate::store::db::{disk::check_room_for_jobs, error::Result, session::Session, transaction::Tx};
use crate::store::jobs::{enqueue::enqueue_batch, lines::take_last_steps};
use crate::store::parts::OpsStore;
use entity::jobs::{Column, Entity as Jobs, Index};
use entity::{Status, steps};
use migration::{FORMAT_WITH_FLOWS, FORMAT_WITH_TENANTS};
use sea_orm::{
    ActiveEnum, ColumnTrait, Condition, DerivePartialModel, FromQueryResult, QueryFilter, QuerySelect,
    QueryTrait,
};
use std::collections::HashSet;

#[derive(FromQueryResult)]
struct CoveringJob {
    flow_id: Option<FlowId>,
    tick: Time,
    host: Option<String>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "steps::Entity")]
struct StateInFlow {
    flow_id: FlowId,
    status: Status,
}

impl OpsStore {
    /// Enqueues those of one type's `jobs` whose tick has no job that succeeded or is still open. For a declared flow
    /// that is asked of the whole flow. They must come oldest first.
    /// Returns the tick of each such job, with its id unless this is a dry run.
    pub async fn backfill(&self, jobs: &[NewJob], dry_run: bool) -> Result<Vec<(Time, Option<JobId>)>> {
        let Some(job_type) = jobs.first().map(|job| &*job.job_type.name) else { return Ok(Vec::new()) };
        if dry_run {
            let missing = self.db.read(async |db| uncovered(db, job_type, jobs).await).await?;
            return Ok(missing.iter().map(|job| (tick_of(job), None)).collect());
        }
        let write = async |tx: &Tx| {
            check_room_for_jobs(tx).await?;
            // Two backfills would otherwise both find a tick uncovered.
            create_and_lock_types(tx, [job_type].into()).await?;
            let missing = uncovered(tx, job_type, jobs).await?;
            let enqueued = enqueue_batch(tx, &missing).await?;
            take_last_steps(tx, enqueued.last_steps).await?;
            Ok(missing.iter().zip(enqueued.jobs).map(|(job, made)| (tick_of(job), Some(made.id))).collect())
        };
        self.db.write(write).await
    }
}

async fn uncovered(db: &Session, job_type: &str, jobs: &[NewJob]) -> Result<Vec<NewJob>> {
    db.require_format(FORMAT_WITH_TENANTS)?;
    let [from, to] = [jobs.first(), jobs.last()].map(|job| job.map(tick_of).unwrap_or_default());
    let counted = Stage::known().filter(|stage| *stage <= Stage::Succeeded).map(|stage| stage.to_value());
    // A job ends after its tick, and the index alone tells when it did.
    let may_cover = Condition::any().add(Column::Stage.ne(Stage::Succeeded)).add(Column::Place.gte(from));
    let query = db
        .select_via(Jobs, Index::ByStage)
        .filter(db.is_among(Column::Stage, counted.chain(Stage::SPARE_CODES)))
        .filter(Column::JobType.eq(job_type))
        .filter(may_cover)
        .filter(Column::Tick.between(from, to))
        .filter(Column::ScheduleKey.is_null());
    let columns = query.columns([Column::Tick, Column::Host]);
    let mut covering: Vec<CoveringJob> = db
        .fetch(columns.column_as(db.column_since(FORMAT_WITH_FLOWS, Column::FlowId), "flow_id").as_query())
        .await?;
    if let Some(root) = jobs.first().map(|job| &job.job_type).filter(|it| it.flow.is_root()) {
        let unsuccessful =
            ended_without_success(db, root, covering.iter().filter_map(|job| job.flow_id)).await?;
        covering.retain(|job| job.flow_id.is_none_or(|flow| !unsuccessful.contains(&flow)));
    }
    let covered: HashSet<(Time, Option<String>)> =
        covering.into_iter().map(|job| (job.tick, job.host)).collect();
    let is_covered = |job: &&NewJob| covered.contains(&(tick_of(job), job.host.clone()));
    Ok(jobs.iter().filter(|job| !is_covered(job)).cloned().collect())
}

/// Those of these flows whose declared jobs have all ended, and not all with success.
async fn ended_without_success(
    db: &Session,
    root: &JobType,
    flows: impl Iterator<Item = FlowId>,
) -> Result<HashSet<FlowId>> {
    let declared = root.flow.steps.iter().map(|step| &step.job_type.name).chain([&root.name]);
    let states = db
        .select_via(steps::Entity, steps::Index::ByFlow)
        .filter(db.is_among(steps::Column::JobType, declared))
        .distinct();
    let states: Vec<StateInFlow> = db.rows_among(states, steps::Column::FlowId, flows).await?;
    let with = |test: fn(State) -> bool| -> HashSet<FlowId> {
        states.iter().filter(|it| test(State::of_status(it.status))).map(|it| it.flow_id).collect()
    };
    Ok(&with(State::is_unsuccessful) - &with(|state| !state.is_final()))
}

fn tick_of(job: &NewJob) -> Time {
    job.tick.as_ref().map(|tick| tick.at).unwrap_or_default()
}
