//! How large a flow may grow, so that a job which enqueues itself without end is stopped.

use crate::domain::ids::{FlowId, JobId};

const MOST_JOBS: i64 = 100_000;
pub const MOST_WAITS: i64 = 250_000;
const MOST_DEPTH: i64 = 10_000;

/// Why jobs cannot join a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlowRefusal {
    #[error("`after` names job {0}, but there is no such job; it may have been pruned")]
    UnknownJob(JobId),
    #[error("flow {0} would grow past the limit of 100,000 jobs")]
    TooManyJobs(FlowId),
    #[error("flow {0} would grow past the limit of 250,000 waits of one job for another")]
    TooManyWaits(FlowId),
    #[error("flow {0} would grow past the limit of 10,000 generations of jobs that enqueue jobs")]
    TooDeep(FlowId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowSize {
    pub jobs: i64,
    pub waits: i64,
}

impl FlowSize {
    /// The size of `flow` with `more`, whose jobs are at `depth`.
    pub fn grown(self, flow: FlowId, more: Self, depth: i64) -> Result<Self, FlowRefusal> {
        let grown = Self { jobs: self.jobs + more.jobs, waits: self.waits + more.waits };
        if depth > MOST_DEPTH {
            Err(FlowRefusal::TooDeep(flow))
        } else if grown.jobs > MOST_JOBS {
            Err(FlowRefusal::TooManyJobs(flow))
        } else if grown.waits > MOST_WAITS {
            Err(FlowRefusal::TooManyWaits(flow))
        } else {
            Ok(grown)
        }
    }
}
