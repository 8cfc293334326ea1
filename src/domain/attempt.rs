//! A claimed job on its way to a Worker, and the result on its way back.

use super::gate::GateName;
use super::ids::{Fence, JobId, Token};
use super::job_type::JobType;
use super::lease::{Holding, Uptime};
use super::output::Output;
use super::state::Outcome;
use super::time::Time;
use std::{sync::Arc, time::Duration};

#[derive(Debug)]
pub struct Claimed {
    pub id: JobId,
    pub job_type: Arc<JobType>,
    pub token: Token,
    pub attempt: i64,
    pub fence: Fence,
    pub payload: String,
    pub idempotency_key: String,
    pub tick: Option<Time>,
    /// The locks and limits that it passed.
    pub gates: Vec<GateName>,
}

impl Claimed {
    pub fn holding(&self) -> Holding {
        Holding::of_job(self.id, self.token, &self.gates, self.job_type.lease)
    }
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub outcome: Outcome,
    pub exit_code: Option<i64>,
    pub http_status: Option<i64>,
    pub error: Option<String>,
    /// `None` keeps what was saved while the attempt ran.
    pub output: Option<Output>,
    pub retry_after: Option<Duration>,
}

impl Ending {
    pub fn new(outcome: Outcome, error: Option<String>) -> Self {
        Self { outcome, exit_code: None, http_status: None, error, output: None, retry_after: None }
    }

    pub fn failed(error: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, Some(error.into()))
    }

    pub fn lost(error: impl Into<String>) -> Self {
        Self::new(Outcome::Lost, Some(error.into()))
    }
}

#[derive(Debug)]
pub struct Report {
    pub id: JobId,
    pub token: Token,
    pub job_type: Arc<JobType>,
    pub gates: Vec<GateName>,
    pub ending: Ending,
    pub ended: Uptime,
}

impl Report {
    pub fn holding(&self) -> Holding {
        Holding::of_job(self.id, self.token, &self.gates, self.job_type.lease)
    }
    /// Whether saving it touches nothing but the job's own row.
    pub fn is_plain_success(&self) -> bool {
        let policy = &self.job_type.policy;
        self.ending.outcome == Outcome::Succeeded
            && self.gates.is_empty()
            && policy.on_success.is_empty()
            && policy.expect_success_within.is_none()
    }
}
