//! A claimed job on its way to the Worker, and on its way back with a result.

use super::job_type::JobType;
use super::new_job::NewJob;
use super::result::AttemptResult;
use crate::domain::gate::lease::Holding;
use crate::domain::gate::name::GateName;
use crate::domain::ids::{Fence, FlowId, JobId, Token};
use crate::domain::{time::Time, uptime::Uptime};
use std::{sync::Arc, time::Duration};

/// A result that the database has refused for this long is given up.
pub const GIVE_UP_RESULT_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct ClaimedJob {
    pub id: JobId,
    pub job_type: Arc<JobType>,
    pub token: Token,
    /// The number of this attempt, from 1.
    pub attempt: i64,
    /// The starts that count towards `max_attempts`, with this one.
    pub attempts_spent: i64,
    /// Since it was enqueued or an operator retried it.
    pub snoozes: i64,
    pub label: Option<String>,
    pub fence: Fence,
    /// Emptied once the attempt has been given it.
    pub payload: String,
    pub payload_bytes: usize,
    /// Under `inputs`, what the attempt gets in place of the payload. Templates still read the payload.
    pub inputs: Option<String>,
    /// When the job became due.
    pub due_at: Time,
    pub idempotency_key: String,
    /// Set for a `url` job whose idempotency key is the producer's, unless an older version enqueued it.
    pub webhook_id: Option<String>,
    pub tick: Option<Time>,
    pub schedule_key: Option<String>,
    pub flow: Option<FlowId>,
    /// The locks and limits that it passed.
    pub gates: Vec<GateName>,
    /// Whether its success must be saved the long way. At first this is the row's `has_follow_up`, which may be set later.
    pub has_follow_up: bool,
}

impl ClaimedJob {
    /// Its starts since it was enqueued or an operator retried it, with this one.
    pub fn tries(&self) -> i64 {
        self.attempts_spent + self.snoozes
    }

    /// Takes out the JSON that the attempt is to be given.
    pub fn take_input(&mut self) -> String {
        let payload = std::mem::take(&mut self.payload);
        self.inputs.take().unwrap_or(payload)
    }

    pub fn holding(&self) -> Holding {
        Holding::of_job(self.id, self.token, &self.gates, self.job_type.lease)
    }
}

/// An attempt whose result is still to be saved.
#[derive(Debug)]
pub struct FinishedAttempt {
    pub job: ClaimedJob,
    pub result: AttemptResult,
    /// The jobs that the reply of a success asks for.
    pub children: Vec<NewJob>,
    pub finished: Uptime,
    pub took: Duration,
}

impl FinishedAttempt {
    /// About how much of it the database must store.
    pub fn stored_bytes(&self) -> usize {
        self.result.stored_bytes() + self.children.iter().map(NewJob::stored_bytes).sum::<usize>()
    }
}
