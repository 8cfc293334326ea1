//! Weighs an attempt's reply against its exit code or status.

use super::attempt::ClaimedJob;
use super::reply::{Reply, Retry};
use super::result::{AttemptResult, Hold, Snooze};
use super::state::Outcome;
use crate::domain::backoff::exponential;
use std::time::Duration;

/// A server that says `Retry-After: 0` is not asked again without a pause.
const SHORTEST_HOLD_ON: Duration = Duration::from_secs(1);

/// `ran` is what the attempt would have come to with no reply.
pub fn judge(ran: AttemptResult, reply: Reply, job: &ClaimedJob) -> AttemptResult {
    let code = ran.exit_code.or(ran.http_status);
    let is_held_on = code.is_some_and(|code| job.job_type.hold_on.contains(&code));
    let ran = AttemptResult { progress: reply.progress, retry: reply.retry, ..ran };
    let failed = |error: String, ran| AttemptResult { outcome: Outcome::Failed, error: Some(error), ..ran };
    // An attempt that was stopped keeps that outcome, whatever it said on its way out.
    if !matches!(ran.outcome, Outcome::Succeeded | Outcome::Failed) {
        return ran;
    }
    if let Some(fault) = reply.fault {
        return failed(fault, AttemptResult { retry: None, ..ran });
    }
    if is_held_on {
        let wait = wait_for_hold_on(reply.snooze, &ran, job);
        return snoozed(wait, true, job, AttemptResult { error: reply.error.or(ran.error), ..ran });
    }
    match (reply.error, reply.snooze) {
        (Some(error), _) if error.is_empty() => failed("it replied with an empty error".to_owned(), ran),
        (Some(error), _) => failed(error, ran),
        _ if ran.outcome == Outcome::Failed => ran,
        _ if reply.decline => failed("bad reply: only a worker can `decline` a job".to_owned(), ran),
        (None, Some(wait)) => snoozed(wait, reply.hold, job, ran),
        _ if reply.hold => failed("bad reply: `hold` needs a `snooze` beside it".to_owned(), ran),
        (None, None) => AttemptResult { value: reply.result, enqueue: reply.enqueue.requests, ..ran },
    }
}

fn wait_for_hold_on(snooze: Option<Duration>, ran: &AttemptResult, job: &ClaimedJob) -> Duration {
    let rule = &job.job_type.policy.retry;
    let retry = match ran.retry {
        Some(Retry::After(wait)) => Some(wait),
        _ => None,
    };
    let asked = snooze.or(retry).or(ran.retry_after.map(|wait| wait.min(rule.backoff_max)));
    asked.unwrap_or_else(|| exponential(rule.backoff, rule.backoff_max, job.tries())).max(SHORTEST_HOLD_ON)
}

fn snoozed(wait: Duration, holds: bool, job: &ClaimedJob, ran: AttemptResult) -> AttemptResult {
    let job_type = &job.job_type;
    let hold = holds.then(|| Hold {
        gate: job_type.hold_gate(&job.gates),
        length: wait.min(job_type.policy.retry.backoff_max),
    });
    let snooze = Snooze { wait, hold, give_up_after: job_type.give_up_after };
    AttemptResult { outcome: Outcome::Snoozed, snooze: Some(Box::new(snooze)), ..ran }
}
