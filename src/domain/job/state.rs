//! The states of a job.

use crate::domain::words::word_enum;
use entity::Status;
use serde::Serialize;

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
        Self::of_status(stage.status())
    }

    pub fn of_status(status: Status) -> Self {
        match status {
            Status::Pending => Self::Pending,
            Status::Running => Self::Running,
            Status::Succeeded => Self::Succeeded,
            Status::Failed => Self::Failed,
            Status::Cancelled => Self::Cancelled,
            Status::Skipped => Self::Skipped,
        }
    }

    pub fn status(self) -> Status {
        match self {
            Self::Pending => Status::Pending,
            Self::Running => Status::Running,
            Self::Succeeded => Status::Succeeded,
            Self::Failed => Status::Failed,
            Self::Cancelled => Status::Cancelled,
            Self::Skipped => Status::Skipped,
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }

    /// Whether the job has ended without success.
    pub fn is_unsuccessful(self) -> bool {
        self.is_final() && self != Self::Succeeded
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub struct Counts {
    pub pending: i64,
    pub running: i64,
    pub succeeded: i64,
    pub failed: i64,
    pub cancelled: i64,
    pub skipped: i64,
}

impl Counts {
    /// In the order of [`State::ALL`].
    pub fn by_state(mut self) -> impl Iterator<Item = (State, i64)> {
        State::ALL.iter().map(move |state| (*state, *self.of(*state)))
    }

    pub fn total(self) -> i64 {
        self.by_state().map(|(_, count)| count).sum()
    }

    pub fn of(&mut self, state: State) -> &mut i64 {
        match state {
            State::Pending => &mut self.pending,
            State::Running => &mut self.running,
            State::Succeeded => &mut self.succeeded,
            State::Failed => &mut self.failed,
            State::Cancelled => &mut self.cancelled,
            State::Skipped => &mut self.skipped,
        }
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
        Upstream = "upstream",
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
