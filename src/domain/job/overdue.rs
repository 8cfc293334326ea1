//! Types under `expect_success_within`.

use super::job_type::Policy;
use crate::domain::time::{Time, brief};

#[derive(Clone, Debug)]
pub struct WatchedType {
    pub name: String,
    pub policy: Policy,
    /// When watching began, if the type has not succeeded since.
    pub last_success: Time,
    /// Whether an alert has gone out since `last_success`.
    pub is_alerted: bool,
}

impl WatchedType {
    pub fn is_overdue(&self, now: Time) -> bool {
        self.policy.expect_success_within.is_some_and(|within| self.last_success + within < now)
    }

    pub fn overdue_summary(&self, now: Time) -> String {
        format!("{} is overdue: no success for {}", self.name, brief(now.since(self.last_success)))
    }
}
