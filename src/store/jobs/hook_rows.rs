//! Inserts the jobs of hooks and alerts.

use super::queue::head_to_admit;
use super::rows::insert_jobs;
use crate::domain::job::payload::Payload;
use crate::store::db::{error::Result, transaction::Tx};
use entity::jobs;
use sea_orm::ActiveValue::Set;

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
