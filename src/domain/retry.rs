//! What becomes of a job after an attempt. The only user of the `backoff` crate, which is unmaintained.

use super::attempt::Ending;
use super::state::Outcome;
use backoff::{ExponentialBackoffBuilder, backoff::Backoff};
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

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Succeed,
    Fail,
    Cancel,
    RetryIn(Duration),
}

impl RetryRule {
    /// `attempt` counts from 1 since the job was enqueued, or last retried by an operator.
    pub fn next(&self, attempt: i64, ending: &Ending, cancel_requested: bool) -> Next {
        let fatal =
            ending.exit_code.or(ending.http_status).is_some_and(|code| self.no_retry_on.contains(&code));
        match ending.outcome {
            Outcome::Succeeded => Next::Succeed,
            Outcome::Cancelled => Next::Cancel,
            _ if cancel_requested => Next::Cancel,
            _ if attempt >= i64::from(self.max_attempts) => Next::Fail,
            Outcome::Failed if fatal => Next::Fail,
            Outcome::Lost | Outcome::Interrupted => Next::RetryIn(Duration::ZERO),
            Outcome::Failed | Outcome::TimedOut => Next::RetryIn(match ending.retry_after {
                Some(asked) => asked.min(self.backoff_max),
                None => exponential(self.backoff, self.backoff_max, attempt),
            }),
        }
    }
}

/// `base` × 2ⁿ ± 10 %, at most `cap`.
pub fn exponential(base: Duration, cap: Duration, n: i64) -> Duration {
    // The crate gives up after 15 minutes by default, and its jitter overshoots the cap.
    let mut backoff = ExponentialBackoffBuilder::new()
        .with_initial_interval(base)
        .with_multiplier(2.0)
        .with_randomization_factor(0.1)
        .with_max_interval(cap * 2)
        .with_max_elapsed_time(None)
        .build();
    (0..=n.clamp(0, 64)).filter_map(|_| backoff.next_backoff()).last().unwrap_or(cap).min(cap)
}

/// The pause before trying a store again, after `failures` in a row.
pub fn reconnect_pause(failures: u32) -> Duration {
    exponential(Duration::from_millis(25), Duration::from_millis(500), failures.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_within_a_tenth_and_never_passes_the_cap() {
        let (base, cap) = (Duration::from_secs(60), Duration::from_secs(3600));
        for n in 1..200 {
            let exact = 60.0 * 2f64.powi(n);
            let wait = exponential(base, cap, n.into()).as_secs_f64();
            assert!(wait >= (exact * 0.9).min(3600.0) && wait <= (exact * 1.101).min(3600.0), "{n}: {wait}");
        }
    }

    #[test]
    fn each_ending_has_its_sequel() {
        let rule = RetryRule { no_retry_on: vec![64], ..RetryRule::default() };
        let failed = Ending::failed("no");
        assert_eq!(rule.next(3, &failed, false), Next::Fail);
        assert_eq!(rule.next(1, &failed, true), Next::Cancel);
        assert_eq!(rule.next(1, &Ending { exit_code: Some(64), ..failed.clone() }, false), Next::Fail);
        assert_eq!(rule.next(1, &Ending::lost("gone"), false), Next::RetryIn(Duration::ZERO));
        assert_eq!(rule.next(3, &Ending::lost("gone"), false), Next::Fail);
        let asked = Ending { retry_after: Some(Duration::from_secs(86_400)), ..failed };
        assert_eq!(rule.next(1, &asked, false), Next::RetryIn(rule.backoff_max));
    }
}
