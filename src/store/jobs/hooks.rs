//! Enqueues the jobs that hooks and alerts name.

use super::queue::head_to_admit;
use super::rows::insert_jobs;
use crate::domain::ids::JobId;
use crate::domain::job::{payload::Payload, record::Job};
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::reports::job::job_with_history;
use entity::jobs;
use sea_orm::ActiveValue::Set;

/// Tells the `hooks` of a job that has just ended, and if it printed something, those `for_output`.
pub async fn enqueue_hooks_for(tx: &Tx, ended: JobId, hooks: &[String], for_output: &[String]) -> Result<()> {
    if hooks.is_empty() && for_output.is_empty() {
        return Ok(());
    }
    let Some(job) = job_with_history(tx, ended).await? else { return Ok(()) };
    // A type that is in both lists hears of the job once.
    let for_output = for_output.iter().filter(|name| job.has_printed() && !hooks.contains(name));
    for (types, event) in [(hooks, job.state.as_str()), (&Vec::from_iter(for_output.cloned()), "output")] {
        if !types.is_empty() {
            enqueue_hooks(tx, types, &Job::hook_payload(Some(job.clone()), event, &job.summary(), None))
                .await?;
        }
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
