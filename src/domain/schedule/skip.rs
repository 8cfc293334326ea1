//! Why a tick did not become a job, with the words that users see for it.

use crate::domain::ids::JobId;
use crate::domain::job::state::{Reason, Stage};
use crate::domain::{time::brief, words::printable};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SkipReason {
    Paused,
    TurnedOff,
    Edited,
    /// No node fired it before the next one was due. It may name the `catch_up` mode that applied.
    LaterTickDue(Option<&'static str>),
    /// No node fired it within `limit`, which `setting` gives.
    TooOld {
        limit: Duration,
        setting: &'static str,
    },
    /// Where hosts share only Redis, that had no cursor for the schedule.
    UnknownToRedis,
    /// Where hosts share only Redis, the named host fired it.
    WonBy(String),
    StillRunning {
        job: JobId,
        node: String,
    },
    StillWaiting(JobId),
    /// The run of a declared flow that this job began.
    FlowStillOpen(JobId),
    RunningOnAnotherHost,
    UniqueKeyHeldBy(JobId),
    /// The run-time schedule was paused, or deleted.
    KeyPaused,
    Deleted,
    /// The payload of a run-time schedule no longer fits its type, for the reason that the text gives.
    Invalid(String),
}

impl SkipReason {
    /// Of the tick's record. An invalid one is a failure, since someone must act on it.
    pub fn stage(&self) -> Stage {
        if matches!(self, Self::Invalid(_)) { Stage::Failed } else { Stage::Skipped }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Paused | Self::KeyPaused => Reason::Paused,
            Self::Invalid(_) => Reason::Invalid,
            Self::TurnedOff
            | Self::Edited
            | Self::Deleted
            | Self::LaterTickDue(_)
            | Self::TooOld { .. }
            | Self::UnknownToRedis => Reason::Missed,
            Self::WonBy(_) => Reason::Elsewhere,
            Self::StillRunning { .. }
            | Self::StillWaiting(_)
            | Self::FlowStillOpen(_)
            | Self::RunningOnAnotherHost => Reason::Overlap,
            Self::UniqueKeyHeldBy(_) => Reason::Duplicate,
        }
    }

    pub fn detail(&self, job_type: &str) -> String {
        match self {
            Self::Paused => format!("{job_type} was paused"),
            Self::KeyPaused => "the schedule was paused".to_owned(),
            Self::Deleted => "the schedule was deleted before a node fired it".to_owned(),
            Self::Invalid(cause) => printable(cause),
            Self::TurnedOff => "the schedule was turned off before a node fired it".to_owned(),
            Self::Edited => "the schedule was changed before a node fired it".to_owned(),
            Self::LaterTickDue(mode) => {
                let setting = mode.map(|mode| format!(" (catch_up = \"{mode}\")")).unwrap_or_default();
                format!("no node fired it before a later tick was due{setting}")
            }
            Self::TooOld { limit, setting } => {
                format!("no node fired it within {} ({setting})", brief(*limit))
            }
            Self::UnknownToRedis => "Redis had no record of this schedule then".to_owned(),
            Self::WonBy(host) => format!("{host} won it"),
            Self::StillRunning { job, node } => format!("job {job} was still running on {node}"),
            Self::StillWaiting(job) => format!("job {job} was still waiting to start"),
            Self::FlowStillOpen(root) => format!("the flow of job {root} had not ended"),
            Self::RunningOnAnotherHost => "a job of this type was still running on another host".to_owned(),
            Self::UniqueKeyHeldBy(job) => format!("job {job} had the unique key"),
        }
    }
}
