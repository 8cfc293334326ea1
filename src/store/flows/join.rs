//! Brings new jobs into their flows. For the root of a declared flow, that makes its other jobs too.

use super::link::link;
use crate::domain::flow::linking::Joiner;
use crate::domain::job::new_job::NewJob;
use crate::domain::queue::placement::{LastSteps, Placement};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::transaction::Tx;
use crate::store::jobs::new_rows::insert_new_jobs;

/// The rows of the `joiners` must be written already.
pub async fn add_to_flows(tx: &Tx, joiners: Vec<Joiner<'_>>) -> Result<LastSteps> {
    if joiners.is_empty() {
        return Ok(LastSteps::default());
    }
    let steps = joiners.iter().flat_map(|root| root.job.declared_steps(root.id));
    // The same steps were made once before, when their root was validated.
    let steps: Vec<NewJob> = steps.collect::<Result<_, _>>().map_err(StoreError::aborted)?;
    let placements: Vec<Placement> = steps.iter().map(|step| Placement::of_new(step, tx.now)).collect();
    let ids = insert_new_jobs(tx, steps.iter(), &placements).await?;
    let step_joiners = steps
        .iter()
        .enumerate()
        .map(|(position, step)| Joiner::new(ids[position], step, |places| Some(ids[position - places])));
    let all: Vec<Joiner> = joiners.into_iter().chain(step_joiners).collect();
    Ok(LastSteps { lines_to_advance: Box::pin(link(tx, &all)).await?, ..LastSteps::default() })
}
