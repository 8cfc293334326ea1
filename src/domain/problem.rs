//! One entry in the list of problems.

use super::{ids::JobId, words::word_enum};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

word_enum! {
    /// In the order in which problems are listed: causes before their effects.
    ProblemKind {
        NoNode = "no_node",
        Node = "node",
        Stalled = "stalled",
        Failing = "failing",
        Retrying = "retrying",
        Overdue = "overdue",
        Slow = "slow",
        Disagreement = "disagreement",
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    #[serde(rename = "type")]
    pub job_type: Option<String>,
    pub host: Option<String>,
    pub detail: String,
    /// The job that shows the cause, for `failing`, `retrying` and `slow`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub job: Option<JobId>,
}

impl Problem {
    pub fn new(kind: ProblemKind, job_type: Option<&str>, host: Option<&str>, detail: String) -> Self {
        Self { kind, job_type: job_type.map(str::to_owned), host: host.map(str::to_owned), detail, job: None }
    }

    pub fn shown_by(self, job: JobId) -> Self {
        Self { job: Some(job), ..self }
    }
}
