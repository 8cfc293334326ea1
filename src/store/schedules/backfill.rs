//! Makes jobs for past ticks.

use crate::domain::job::{new_job::NewJob, state::Stage};
use crate::domain::{ids::JobId, time::Time};
use crate::store::cluster::types::create_and_lock_types;
use crate::store::db::{disk::check_room_for_jobs, error::Result, session::Session, transaction::Tx};
use crate::store::jobs::{enqueue::enqueue_batch, lines::take_last_steps};
use crate::store::parts::OpsStore;
use entity::jobs::{Column, Entity as Jobs, Index};
use migration::FORMAT_WITH_TENANTS;
use sea_orm::{ActiveEnum, ColumnTrait, Condition, DerivePartialModel, QueryFilter};
use std::collections::HashSet;

#[derive(PartialEq, Eq, Hash, DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct CoveredTick {
    tick: Time,
    host: Option<String>,
}

impl OpsStore {
    /// Enqueues those of one type's `jobs` whose tick has no job that succeeded or is still open. They must come oldest
    /// first. Returns the tick of each such job, with its id unless this is a dry run.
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
    let covered: HashSet<CoveredTick> = db.rows(query).await?.into_iter().collect();
    let is_covered =
        |job: &&NewJob| covered.contains(&CoveredTick { tick: tick_of(job), host: job.host.clone() });
    Ok(jobs.iter().filter(|job| !is_covered(job)).cloned().collect())
}

fn tick_of(job: &NewJob) -> Time {
    job.tick.as_ref().map(|tick| tick.at).unwrap_or_default()
}
