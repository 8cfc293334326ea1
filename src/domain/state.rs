//! The states of a job.

use super::words::word_enum;

word_enum! {
    /// The public state. Its position is the `status` column.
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
    pub fn is_final(self) -> bool {
        self > Self::Running
    }

    pub fn stages(self) -> impl Iterator<Item = Stage> {
        Stage::ALL.iter().copied().filter(move |stage| stage.state() == self)
    }
}

word_enum! {
    /// The state, with "pending" split by what the job waits for, so that a claim reads past nothing.
    /// Its position is the `stage` column.
    Stage {
        /// Inserted by an application or a hook, and not yet admitted.
        New = "new",
        /// Not due yet.
        Delayed = "delayed",
        /// Due, with no condition of its own.
        Ready = "ready",
        /// Due, but its lock key or deadline must be checked.
        Gated = "gated",
        /// Due, and set aside until a lock or limit opens.
        Parked = "parked",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        Skipped = "skipped",
    }
}

impl Stage {
    pub fn from_code(code: i64) -> Option<Self> {
        Self::ALL.get(usize::try_from(code).ok()?).copied()
    }

    pub fn state(self) -> State {
        match self {
            Self::New | Self::Delayed | Self::Ready | Self::Gated | Self::Parked => State::Pending,
            Self::Running => State::Running,
            Self::Succeeded => State::Succeeded,
            Self::Failed => State::Failed,
            Self::Cancelled => State::Cancelled,
            Self::Skipped => State::Skipped,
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
    }
}
