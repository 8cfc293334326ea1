//! What one attempt came to.

use super::output::Output;
use super::state::Outcome;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptResult {
    pub outcome: Outcome,
    pub exit_code: Option<i64>,
    pub http_status: Option<i64>,
    pub error: Option<String>,
    /// `None` keeps what was saved while the attempt ran.
    pub output: Option<Output>,
    /// The wait that the server asked for, in place of the backoff.
    pub retry_after: Option<Duration>,
}

impl AttemptResult {
    pub fn new(outcome: Outcome, error: Option<String>) -> Self {
        Self { outcome, exit_code: None, http_status: None, error, output: None, retry_after: None }
    }

    pub fn failed(error: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, Some(error.into()))
    }

    pub fn lost(error: impl Into<String>) -> Self {
        Self::new(Outcome::Lost, Some(error.into()))
    }

    pub fn lease_ran_out() -> Self {
        Self::lost("the node's lease ran out")
    }

    pub fn node_died() -> Self {
        Self::lost("the node's process died")
    }
}
