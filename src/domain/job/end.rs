//! Every way in which a job can end, with the state and the words that users see for it.

use super::state::{Reason, Stage, State};
use crate::domain::gate::name::GateName;
use crate::domain::ids::JobId;
use crate::domain::time::brief;
use crate::domain::words::{counted, printable};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobEnd {
    Succeeded,
    /// It has no attempts left, or `no_retry_on` or its reply rules out another.
    Failed {
        error: String,
        attempts: i64,
    },
    /// It was still snoozing past `give_up_after`. A snooze under `hold_on` has a cause.
    GaveUp {
        snoozed_for: Duration,
        cause: Option<String>,
    },
    /// A row inserted by SQL broke a rule of its type, which the text names.
    Invalid(String),
    /// Under `overlap = "skip"`, a job that only awaits a retry does not hold up the next tick.
    GaveWayToTick,
    CancelledWhileWaiting,
    CancelledWhileRunning,
    DuplicateOf(JobId),
    /// A row inserted by SQL gave its payload to that job, under `on_duplicate = "replace"`.
    Replaced(JobId),
    /// Under `overlap = "skip"`, a tick's job found an earlier one running at the end of its jitter.
    Overlapped {
        holder: String,
    },
    /// Under `on_locked = "discard"`.
    Discarded {
        lock: GateName,
        holder: String,
    },
    /// It did not start within the time that this config key gives.
    TooLate(&'static str),
    /// A job that it waited for ended without success. That is `None` if its flow has been pruned.
    Upstream(Option<Blocker>),
}

/// A job that keeps those which wait for it from running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub id: JobId,
    pub job_type: String,
    /// `None` if it was deleted.
    pub state: Option<State>,
}

impl JobEnd {
    pub fn too_late(is_for_tick: bool) -> Self {
        Self::TooLate(if is_for_tick { "start_within" } else { "expire_after" })
    }

    pub fn stage(&self) -> Stage {
        match self {
            Self::Succeeded => Stage::Succeeded,
            Self::Failed { .. } | Self::GaveUp { .. } | Self::Invalid(_) | Self::GaveWayToTick => {
                Stage::Failed
            }
            Self::CancelledWhileWaiting | Self::CancelledWhileRunning => Stage::Cancelled,
            Self::DuplicateOf(_)
            | Self::Replaced(_)
            | Self::Overlapped { .. }
            | Self::Discarded { .. }
            | Self::TooLate(_)
            | Self::Upstream(_) => Stage::Skipped,
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Invalid(_) => Some(Reason::Invalid),
            Self::GaveWayToTick | Self::Overlapped { .. } => Some(Reason::Overlap),
            Self::DuplicateOf(_) | Self::Replaced(_) => Some(Reason::Duplicate),
            Self::Discarded { .. } => Some(Reason::Locked),
            Self::TooLate(_) => Some(Reason::Missed),
            Self::Upstream(_) => Some(Reason::Upstream),
            Self::Succeeded
            | Self::Failed { .. }
            | Self::GaveUp { .. }
            | Self::CancelledWhileWaiting
            | Self::CancelledWhileRunning => None,
        }
    }

    pub fn detail(&self) -> Option<String> {
        let detail = match self {
            Self::Succeeded => return None,
            Self::Failed { error, attempts } => format!("{error}, after {}", counted(*attempts, "attempt")),
            Self::GaveUp { snoozed_for, cause } => {
                let cause = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
                format!("it was still snoozing after {} (give_up_after){cause}", brief(*snoozed_for))
            }
            Self::Invalid(cause) => cause.clone(),
            Self::GaveWayToTick => "it was waiting for a retry, and gave way to the next tick".to_owned(),
            Self::CancelledWhileWaiting => "cancelled while it waited".to_owned(),
            Self::CancelledWhileRunning => "cancelled while it ran".to_owned(),
            Self::DuplicateOf(job) => format!("job {job} has the same unique or idempotency key"),
            Self::Discarded { lock, holder } => format!("{lock} was held by {holder}"),
            Self::Replaced(job) => format!("job {job} had the same unique key, and took this payload"),
            Self::Overlapped { holder } => format!("{holder} was still running at the end of the jitter"),
            Self::TooLate(setting) => format!("it did not start in time ({setting})"),
            Self::Upstream(None) => {
                "it waited for a job that did not succeed, and has been pruned".to_owned()
            }
            Self::Upstream(Some(Blocker { id, job_type, state })) => {
                let fate = match state {
                    Some(State::Failed) => "failed".to_owned(),
                    Some(state) => format!("was {state}"),
                    None => "was deleted".to_owned(),
                };
                format!("it waited for job {id} ({job_type}), which {fate}")
            }
        };
        Some(printable(&detail))
    }
}
