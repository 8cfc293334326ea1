//! Where the jobs of one type and stage begin.

use super::rank::Rank;
use crate::domain::gate::name::GateName;
use crate::domain::job::{job_type::JobType, state::Stage};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// No job of this type and stage ranks before `rank`. The job at `rank` may have moved on.
///
/// PostgreSQL and MySQL keep the index entries of moved rows until they clean up. A read that starts at `rank`
/// need not scan those.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Head {
    pub rank: Rank,
    pub job_type: String,
    pub stage: Stage,
}

/// A head of a type that this node's config defines.
#[derive(Clone, Debug)]
pub struct TypedHead {
    pub head: Head,
    pub job_type: Arc<JobType>,
    /// Set for a handover. The head then has only the job that is next at this lock key, if that is of its type.
    pub freed_lock: Option<GateName>,
}

impl TypedHead {
    /// A fair type has one head for all its due jobs, since those of both stages take turns together.
    pub fn new(head: Head, job_type: Arc<JobType>) -> Self {
        let stage =
            if head.stage == Stage::Ready && job_type.policy.is_fair { Stage::Gated } else { head.stage };
        Self { head: Head { stage, ..head }, job_type, freed_lock: None }
    }

    pub fn for_handover(job_type: Arc<JobType>, lock: GateName) -> Self {
        let head = Head { rank: Rank::FIRST, job_type: job_type.name.clone(), stage: Stage::Gated };
        Self { head, job_type, freed_lock: Some(lock) }
    }

    /// Whether it is that of a usual schedule, which seldom has more than one job.
    pub fn is_one_at_a_time(&self) -> bool {
        let policy = &self.job_type.policy;
        policy.one_at_a_time
            && !policy.is_fair
            && !self.job_type.has_runtime_schedules()
            && self.freed_lock.is_none()
    }

    /// Whether its jobs must pass gates. If not they are *plain*, and one statement claims many.
    pub fn needs_gated_claim(&self) -> bool {
        self.head.stage == Stage::Gated || self.job_type.has_gates()
    }
}
