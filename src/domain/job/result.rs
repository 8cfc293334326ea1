//! What one attempt came to.

use super::output::Output;
use super::reply::{Progress, Retry};
use super::state::Outcome;
use super::usage::Usage;
use crate::domain::gate::name::GateName;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct AttemptResult {
    pub outcome: Outcome,
    pub exit_code: Option<i64>,
    pub http_status: Option<i64>,
    pub error: Option<String>,
    /// `None` keeps what was saved while the attempt ran.
    pub output: Option<Output>,
    /// Set for a command that has run.
    pub usage: Option<Usage>,
    /// The wait that the server asked for, in place of the backoff.
    pub retry_after: Option<Duration>,
    /// If not, the attempt is not counted and leaves no history.
    pub has_started: bool,
    pub progress: Progress,
    /// What the reply said should follow a failure.
    pub retry: Option<Retry>,
    /// The reply's `result`, as JSON. Only a success has one.
    pub value: Option<String>,
    /// The JSON of each job in the reply's `enqueue`, until those are made into jobs. Only a success has any.
    pub enqueue: Vec<String>,
    /// Set if the outcome is `Snoozed`.
    pub snooze: Option<Box<Snooze>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snooze {
    pub wait: Duration,
    pub hold: Option<Hold>,
    /// The job fails instead, if it first snoozed this long ago.
    pub give_up_after: Duration,
}

/// Keeps the other jobs of a type, or of one of its limit keys, from starting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub gate: GateName,
    pub length: Duration,
}

impl AttemptResult {
    pub fn new(outcome: Outcome, error: Option<String>) -> Self {
        Self {
            outcome,
            exit_code: None,
            http_status: None,
            error,
            output: None,
            usage: None,
            retry_after: None,
            has_started: true,
            progress: Progress::default(),
            retry: None,
            value: None,
            enqueue: Vec::new(),
            snooze: None,
        }
    }

    pub fn failed(error: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, Some(error.into()))
    }

    pub fn lost(error: impl Into<String>) -> Self {
        Self::new(Outcome::Lost, Some(error.into()))
    }

    /// For a claimed job that the node could not start, through no fault of the job.
    pub fn unstarted(cause: impl Into<String>) -> Self {
        Self { has_started: false, ..Self::new(Outcome::Interrupted, Some(cause.into())) }
    }

    /// For a claimed job that was told to stop before it had started, or that no worker took.
    pub fn called_off() -> Self {
        Self { has_started: false, ..Self::new(Outcome::Cancelled, None) }
    }

    /// For a job that a worker gave back.
    pub fn declined() -> Self {
        Self { has_started: false, ..Self::new(Outcome::Snoozed, None) }
    }

    /// This success as another outcome, because the jobs of its reply cannot be made.
    pub fn overruled(self, outcome: Outcome, error: String) -> Self {
        Self { outcome, error: Some(error), value: None, ..self }
    }

    pub fn is_declined(&self) -> bool {
        !self.has_started && self.outcome == Outcome::Snoozed
    }

    /// How much of it the database must store.
    pub fn stored_bytes(&self) -> usize {
        self.output.as_ref().map_or(0, |output| output.kept().len())
            + self.value.as_ref().map_or(0, String::len)
    }

    /// Whether the node was unable to start the attempt.
    pub fn is_shortage(&self) -> bool {
        !self.has_started && self.outcome == Outcome::Interrupted
    }

    pub fn lease_ran_out() -> Self {
        Self::lost("the node's lease ran out")
    }

    pub fn node_died() -> Self {
        Self::lost("the node's process died")
    }
}
