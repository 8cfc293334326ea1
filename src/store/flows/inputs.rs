//! Reads how the jobs that one job waited for have ended, for a type with `inputs = true`.

use super::awaited::all_awaited;
use crate::domain::flow::step::Step;
use crate::domain::ids::JobId;
use crate::domain::job::attempt::ClaimedJob;
use crate::domain::job::inputs::{Input, Inputs};
use crate::domain::job::state::{Counts, State};
use crate::domain::job::{new_job::MAX_LABEL_BYTES, payload::Payload};
use crate::store::db::{error::Result, session::Session};
use crate::store::jobs::rows::cut_to;
use crate::store::parts::WorkerStore;
use crate::store::reports::job::last_attempts;
use entity::Text;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::{ColumnTrait, DerivePartialModel};
use std::collections::HashMap;

/// A result may take 64 KiB, so this bounds how much is read in vain.
const READ_AT_ONCE: usize = 128;

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct InputRow {
    id: JobId,
    #[sea_orm(from_expr = "cut_to(Column::Label.into_expr(), MAX_LABEL_BYTES)")]
    label: Option<Text>,
    result: Option<String>,
    detail: Option<String>,
}

impl WorkerStore {
    /// The JSON that the job's attempt gets in place of its payload.
    pub async fn inputs(&self, job: &ClaimedJob) -> Result<String> {
        self.db.read(async |db| read_inputs(db, job).await).await
    }
}

async fn read_inputs(db: &Session, job: &ClaimedJob) -> Result<String> {
    let mut awaited = if job.flow.is_some() { all_awaited(db, job.id).await? } else { Vec::new() };
    awaited.sort_by_key(|step| step.state == State::Succeeded);
    let mut counts = Counts::default();
    for step in &awaited {
        *counts.of(step.state) += 1;
    }
    let mut inputs = Inputs::new(&job.payload, counts)?;
    for steps in awaited.chunks(READ_AT_ONCE) {
        for input in inputs_of(db, steps).await? {
            if !inputs.add(&input)? {
                return Ok(inputs.finish());
            }
        }
    }
    Ok(inputs.finish())
}

async fn inputs_of(db: &Session, steps: &[Step]) -> Result<Vec<Input>> {
    let rows: Vec<InputRow> =
        db.rows_among(db.select_via_primary_key(Jobs), Column::Id, steps.iter().map(|step| step.job)).await?;
    let mut rows: HashMap<JobId, InputRow> = rows.into_iter().map(|row| (row.id, row)).collect();
    let failed: Vec<JobId> = steps.iter().filter(|it| it.state == State::Failed).map(|it| it.job).collect();
    let mut last_attempts = last_attempts(db, &failed).await?;
    let input = |step: &Step| {
        let (label, result, detail) = match rows.remove(&step.job) {
            Some(row) => (row.label.map(|label| label.0), row.result, row.detail),
            None => (None, None, Some("it was deleted".to_owned())),
        };
        let error = last_attempts.remove(&step.job).and_then(|attempt| attempt.error).or(detail);
        Input {
            id: step.job,
            job_type: step.job_type.clone(),
            label,
            state: step.state,
            result: Payload::lenient(result.filter(|_| step.state == State::Succeeded)),
            error: error.filter(|_| step.state.is_unsuccessful()),
        }
    };
    Ok(steps.iter().map(input).collect())
}
