//! A flow as users see it.

use super::{links::RunsWhen, step::Step};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::record::Job;
use crate::domain::job::state::{Counts, Reason, State};
use crate::domain::time::Time;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct FlowReport {
    pub id: FlowId,
    /// Pending or running until all its jobs have ended. Then the first of failed, cancelled, skipped and succeeded
    /// that any of them is.
    pub state: State,
    /// The share of its jobs that have ended, from 0 to 1. It falls when jobs are added or retried.
    pub progress: f64,
    pub total: i64,
    pub counts: Counts,
    pub types: Vec<TypeCounts>,
    /// Its first jobs, oldest first.
    pub steps: Vec<StepReport>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TypeCounts {
    #[serde(rename = "type")]
    pub job_type: String,
    pub counts: Counts,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct StepReport {
    pub id: JobId,
    #[serde(rename = "type")]
    pub job_type: String,
    pub label: Option<String>,
    pub state: State,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    pub attempts: i64,
    pub progress: Option<f64>,
    pub message: Option<String>,
    pub finished_at: Option<Time>,
    /// The job whose reply made it.
    pub parent: Option<JobId>,
    /// How many jobs it waits for, those that they enqueued among them.
    pub waits_for: i64,
    /// The first 100 of those.
    pub after: Vec<JobId>,
    pub when: RunsWhen,
}

impl FlowReport {
    pub fn new(id: FlowId, types: Vec<TypeCounts>, steps: Vec<StepReport>) -> Self {
        let mut counts = Counts::default();
        for (state, count) in types.iter().flat_map(|of_type| of_type.counts.by_state()) {
            *counts.of(state) += count;
        }
        let total = counts.total();
        let ended = total - counts.pending - counts.running;
        let state = if ended == total {
            let mut unsuccessful =
                counts.by_state().filter(|(state, count)| state.is_unsuccessful() && *count > 0);
            unsuccessful.next().map_or(State::Succeeded, |(state, _)| state)
        } else if counts.pending == total {
            State::Pending
        } else {
            State::Running
        };
        Self { id, state, progress: ended as f64 / total.max(1) as f64, total, counts, types, steps }
    }

    /// `3 succeeded, 1 failed`.
    pub fn counts_note(&self) -> String {
        let some = self.counts.by_state().filter(|(_, count)| *count > 0);
        some.map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
    }
}

impl StepReport {
    pub fn new(job: Job, step: &Step, after: Vec<JobId>) -> Self {
        let Job {
            id, job_type, label, state, reason, detail, attempts, progress, message, finished_at, ..
        } = job;
        Self {
            id,
            job_type,
            label,
            state,
            reason,
            detail,
            attempts,
            progress,
            message,
            finished_at,
            parent: step.parent,
            waits_for: step.awaited.all,
            after,
            when: step.when,
        }
    }
}
