//! What the dashboard tells of a job's newest attempt.

use super::cause::Cause;
use crate::domain::time::Time;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct NewestAttempt {
    /// When the job was last due. While it awaits a retry, that is after `started_at`.
    pub due_at: Option<Time>,
    /// `None` if the job has never started.
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// In bytes.
    pub peak_memory: Option<u64>,
    /// Set for a job that has failed, or that is pending after a failed attempt.
    pub cause: Option<Cause>,
    /// The job has been cancelled, and its node has yet to stop it.
    pub is_cancelling: bool,
}

impl NewestAttempt {
    pub fn took(&self) -> Option<Duration> {
        Some(self.finished_at?.since(self.started_at?))
    }

    pub fn waited(&self) -> Option<Duration> {
        Some(self.started_at?.since(self.due_at?))
    }
}
