//! Runs: what the `overlap` of a declared flow keeps apart.
//!
//! A run is one job of a root, the jobs that the config adds to it, and all that their replies enqueue. A job that joins
//! the flow by a request is no part of it, and a root among the replies begins a run of its own. The runs of one root
//! stand in a [line](crate::domain::queue::line), and only the jobs of the run at its front get to the queue.

use crate::domain::digest::hash;
use crate::domain::ids::{FlowId, JobId};

/// Puts nested runs before all others in their line.
const HEAD_START: i64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub root: JobId,
    pub scope: OverlapScope,
    /// Whether its root is in a flow that another job began, so that another run may be waiting for it.
    pub is_nested: bool,
}

/// Names the runs that must not overlap each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OverlapScope(pub i64);

/// How a run stands that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// One of its jobs waits for no other.
    Busy,
    /// All its open jobs wait, in the end for a run that one of its replies has begun.
    AwaitsNestedRun,
    /// All its open jobs wait, and so does its root, for a job that has been retried.
    AwaitsAnyJob,
}

impl OverlapScope {
    pub fn new(root_type: &str, schedule_key: Option<&str>, host: Option<&str>) -> Self {
        Self(hash(&[root_type, schedule_key.unwrap_or_default(), host.unwrap_or_default()].join("\0")) as i64)
    }
}

impl Run {
    pub fn new(root: JobId, scope: OverlapScope, flow: FlowId) -> Self {
        Self { root, scope, is_nested: flow.first_job() != root }
    }

    pub fn from_stored(
        root: Option<JobId>,
        scope: Option<OverlapScope>,
        flow: Option<FlowId>,
    ) -> Option<Self> {
        Some(Self::new(root?, scope?, flow?))
    }

    /// The `place` of its jobs while they are behind in its line.
    pub fn place(self) -> i64 {
        self.root.0 - if self.is_nested { HEAD_START } else { 0 }
    }
}

impl Activity {
    /// Whether a run at the front gives way to the one behind it. It does only if it may be waiting for that one, perhaps
    /// by way of a second line, since both would then wait for ever.
    pub fn gives_way_to(self, next: Run) -> bool {
        match self {
            Self::Busy => false,
            Self::AwaitsNestedRun => next.is_nested,
            Self::AwaitsAnyJob => true,
        }
    }
}
