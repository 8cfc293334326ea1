//! Enqueues the jobs that `on_success` and `on_failure` name.

use super::queue::head_to_admit;
use super::rows::insert_jobs;
use crate::domain::ids::JobId;
use crate::domain::job::{payload::Payload, record::Job};
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::reports::job::job_with_history;
use entity::jobs;
use sea_orm::ActiveValue::Set;

/// Enqueues one job of each of `types`, to be told of a job that has just ended.
pub async fn enqueue_hooks_for(tx: &Tx, ended: JobId, types: &[String]) -> Result<()> {
    if !types.is_empty()
        && let Some(job) = job_with_history(tx, ended).await?
    {
        let (event, summary) = (job.state.as_str(), job.summary());
        enqueue_hooks(tx, types, &Job::hook_payload(Some(job), event, &summary)).await?;
    }
    Ok(())
}

/// The rows are inserted as an application would insert them, so that this works on a node whose config does
/// not define the hooks' types.
pub async fn enqueue_hooks(tx: &Tx, types: &[String], payload: &Payload) -> Result<()> {
    let rows = types.iter().map(|name| jobs::ActiveModel {
        job_type: Set(name.as_str().into()),
        payload: Set(Some(payload.as_str().into())),
        created_at: Set(Some(tx.now.0)),
        ..Default::default()
    });
    for (name, id) in types.iter().zip(insert_jobs(tx, rows).await?) {
        tx.announce_job(head_to_admit(id, name));
    }
    Ok(())
}
