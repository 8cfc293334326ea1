//! Why a worker's processes do not start, and when to try again.

use crate::domain::{backoff::exponential, uptime::Uptime};
use crate::telemetry::Troubles;
use std::time::Duration;

const ACTIVITY: &str = "start the worker";
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// It is one of the node's troubles until it is dropped.
pub struct StartFailure {
    troubles: Troubles,
    worker: String,
    /// The type that the trouble names.
    job_type: String,
    in_a_row: i64,
    pub cause: String,
    pub retry_at: Uptime,
}

impl StartFailure {
    /// [`Self::note`] must follow.
    pub fn new(troubles: &Troubles, worker: &str, job_type: &str) -> Self {
        Self {
            troubles: troubles.clone(),
            worker: worker.to_owned(),
            job_type: job_type.to_owned(),
            in_a_row: 0,
            cause: String::new(),
            retry_at: Uptime::default(),
        }
    }

    /// Notes one more process that did not start.
    pub fn note(&mut self, cause: &str) {
        let worker = &self.worker;
        if self.in_a_row == 0 {
            tracing::warn!(worker, error = cause, "cannot {ACTIVITY}; its jobs wait");
        }
        self.troubles.report(ACTIVITY, Some(&self.job_type), format_args!("workers.{worker}: {cause}"));
        self.retry_at = Uptime::now() + exponential(FIRST_PAUSE, LONGEST_PAUSE, self.in_a_row);
        self.cause = cause.to_owned();
        self.in_a_row += 1;
    }
}

impl Drop for StartFailure {
    fn drop(&mut self) {
        self.troubles.clear(ACTIVITY, Some(&self.job_type));
    }
}
