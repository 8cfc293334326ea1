//! Inserts the rows of new jobs.

use super::{keys::key_columns, queue::insert_queued};
use crate::domain::{ids::JobId, job::new_job::NewJob, queue::placement::Placement};
use crate::store::db::{error::Result, transaction::Tx, values::flag_or_null};
use crate::store::flows::rows::membership_columns;
use entity::jobs;
use sea_orm::ActiveValue::Set;

/// `placements` has one for each job.
pub async fn insert_new_jobs(
    tx: &Tx,
    jobs: impl Iterator<Item = &NewJob> + Clone,
    placements: &[Placement<'_>],
) -> Result<Vec<JobId>> {
    // The flow of a reply's jobs is known already, which saves an update of each.
    let has_parents = jobs.clone().any(|job| job.parent().is_some());
    let rows = jobs.zip(placements).map(|(job, placement)| {
        let (row, parent) = (new_row(tx, job, placement), job.parent());
        if has_parents {
            membership_columns(parent.map(|it| it.flow), parent.and_then(|it| it.run), row)
        } else {
            row
        }
    });
    insert_queued(tx, placements, rows).await
}

fn new_row(tx: &Tx, job: &NewJob, placement: &Placement) -> jobs::ActiveModel {
    let tick = job.tick.as_deref();
    jobs::ActiveModel {
        job_type: Set(job.job_type.name.as_str().into()),
        payload: Set(Some(job.payload.as_str().into())),
        created_at: Set(Some(tx.now.0)),
        tick: Set(tick.map(|tick| tick.at.0)),
        ticks: Set(tick.map(|_| 1)),
        schedule_key: Set(tick.and_then(|tick| tick.schedule_key.clone()).map(String::into_bytes)),
        is_backfill: Set(flag_or_null(tick.is_some_and(|tick| tick.is_backfill))),
        host: Set(job.host.clone()),
        ..key_columns(tx, job, placement)
    }
}
