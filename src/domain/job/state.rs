//! The states of a job.

use crate::domain::words::word_enum;
use entity::Status;

pub use entity::Stage;

word_enum! {
    /// Where a job stands.
    State {
        Pending = "pending",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        Skipped = "skipped",
    }
}

impl State {
    pub fn of(stage: Stage) -> Self {
        match stage.status() {
            Status::Pending => Self::Pending,
            Status::Running => Self::Running,
            Status::Succeeded => Self::Succeeded,
            Status::Failed => Self::Failed,
            Status::Cancelled => Self::Cancelled,
            Status::Skipped => Self::Skipped,
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

word_enum! {
    /// Why a job waits or did not run.
    Reason {
        Overlap = "overlap",
        Missed = "missed",
        Paused = "paused",
        Elsewhere = "elsewhere",
        Duplicate = "duplicate",
        Locked = "locked",
        Limited = "limited",
        Invalid = "invalid",
        NoNode = "no_node",
        Snoozed = "snoozed",
        Held = "held",
        Waiting = "waiting",
    }
}

word_enum! {
    /// How an attempt ended.
    Outcome {
        Succeeded = "succeeded",
        Failed = "failed",
        TimedOut = "timed_out",
        Lost = "lost",
        Interrupted = "interrupted",
        Cancelled = "cancelled",
        Snoozed = "snoozed",
    }
}
