//! Whether a job is tried again after an attempt, and when.

use super::end::JobEnd;
use super::reply::Retry;
use super::result::AttemptResult;
use super::state::Outcome;
use crate::domain::backoff::exponential;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryRule {
    pub max_attempts: u32,
    pub backoff: Duration,
    pub backoff_max: Duration,
    pub no_retry_on: Vec<i64>,
}

impl Default for RetryRule {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            backoff: Duration::from_secs(60),
            backoff_max: Duration::from_secs(3600),
            no_retry_on: Vec::new(),
        }
    }
}

/// How often a job has started.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttemptCount {
    pub total: i64,
    /// Those that do not count towards `max_attempts`: snoozes, and all before an operator's last retry.
    pub forgiven: i64,
}

impl AttemptCount {
    pub fn spent(self) -> i64 {
        self.total - self.forgiven
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum RetryDecision {
    RetryIn(Duration),
    End(JobEnd),
}

impl RetryRule {
    /// `snoozed_for` is the time since the job first snoozed.
    pub fn decide(
        &self,
        result: &AttemptResult,
        attempts: AttemptCount,
        snoozed_for: Duration,
        is_cancelled: bool,
    ) -> RetryDecision {
        let code = result.exit_code.or(result.http_status);
        let is_fatal = code.is_some_and(|code| self.no_retry_on.contains(&code));
        let failure =
            || JobEnd::Failed { error: result.error.clone().unwrap_or_default(), attempts: attempts.total };
        match result.outcome {
            Outcome::Succeeded => RetryDecision::End(JobEnd::Succeeded),
            Outcome::Cancelled => RetryDecision::End(JobEnd::CancelledWhileRunning),
            _ if is_cancelled => RetryDecision::End(JobEnd::CancelledWhileRunning),
            Outcome::Snoozed => match &result.snooze {
                Some(snooze) if snoozed_for < snooze.give_up_after => RetryDecision::RetryIn(snooze.wait),
                _ => RetryDecision::End(JobEnd::GaveUp { snoozed_for, cause: result.error.clone() }),
            },
            _ if attempts.spent() >= i64::from(self.max_attempts) => RetryDecision::End(failure()),
            Outcome::Failed if is_fatal => RetryDecision::End(failure()),
            // The job itself did nothing wrong, so there is nothing to back off from.
            Outcome::Lost | Outcome::Interrupted => RetryDecision::RetryIn(Duration::ZERO),
            Outcome::Failed | Outcome::TimedOut => match (result.retry, result.retry_after) {
                (Some(Retry::Never), _) => RetryDecision::End(failure()),
                (Some(Retry::After(asked)), _) => RetryDecision::RetryIn(asked),
                (None, Some(asked)) => RetryDecision::RetryIn(asked.min(self.backoff_max)),
                (None, None) => {
                    RetryDecision::RetryIn(exponential(self.backoff, self.backoff_max, attempts.spent()))
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RetryDecision::{End, RetryIn};
    use super::*;

    #[test]
    fn each_result_has_its_decision() {
        let rule = RetryRule { no_retry_on: vec![64], ..RetryRule::default() };
        let decide = |result: &AttemptResult, total| {
            rule.decide(result, AttemptCount { total, forgiven: 0 }, Duration::ZERO, false)
        };
        let fails = |error: &str, attempts| End(JobEnd::Failed { error: error.into(), attempts });
        let (failed, lost) = (AttemptResult::failed("no"), AttemptResult::lost("gone"));
        assert_eq!(decide(&failed, 3), fails("no", 3));
        assert_eq!(decide(&AttemptResult { exit_code: Some(64), ..failed.clone() }, 1), fails("no", 1));
        assert_eq!(decide(&lost, 1), RetryIn(Duration::ZERO));
        assert_eq!(decide(&lost, 3), fails("gone", 3));
        let asked = AttemptResult { retry_after: Some(Duration::from_secs(86_400)), ..failed.clone() };
        assert_eq!(decide(&asked, 1), RetryIn(rule.backoff_max));

        let after_a_retry = AttemptCount { total: 4, forgiven: 3 };
        assert_eq!(rule.decide(&lost, after_a_retry, Duration::ZERO, false), RetryIn(Duration::ZERO));
        assert_eq!(
            rule.decide(&failed, after_a_retry, Duration::ZERO, true),
            End(JobEnd::CancelledWhileRunning)
        );
    }
}
