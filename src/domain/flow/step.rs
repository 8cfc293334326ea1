//! One job's part in its flow, and what its flow keeps count of.

use super::limits::FlowSize;
use super::{links::RunsWhen, run::Run};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::state::State;
use std::{collections::BTreeMap, ops::AddAssign, time::Duration};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub job: JobId,
    pub flow: FlowId,
    pub job_type: String,
    /// The job's state as its waiters have counted it: `Pending` until the job has ended.
    pub state: State,
    /// The job whose reply made this one, and how many such replies lead to it.
    pub parent: Option<JobId>,
    pub depth: i64,
    pub has_children: bool,
    pub when: RunsWhen,
    pub is_unsettled: bool,
    pub run: Option<Run>,
    /// How long after its wait the job may still have its first start.
    pub start_within: Option<Duration>,
    pub awaited: AwaitedCounts,
}

/// How the jobs stand that one step waits for, or a change in that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AwaitedCounts {
    pub all: i64,
    pub open: i64,
    pub unsuccessful: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub size: FlowSize,
    pub open_jobs: i64,
    pub failed_jobs: i64,
}

pub type Flows = BTreeMap<FlowId, Flow>;

impl Step {
    /// The step of a job that waits for nothing.
    pub fn new(job: JobId, flow: FlowId, job_type: &str, state: State) -> Self {
        Self {
            job,
            flow,
            job_type: job_type.to_owned(),
            state: if state.is_final() { state } else { State::Pending },
            parent: None,
            depth: 0,
            has_children: false,
            when: RunsWhen::Succeeded,
            is_unsettled: false,
            run: None,
            start_within: None,
            awaited: AwaitedCounts::default(),
        }
    }

    /// Whether its job cannot run unless another is retried.
    pub fn is_blocked(&self) -> bool {
        self.when == RunsWhen::Succeeded && self.awaited.unsuccessful > 0
    }

    /// What it adds to the counts of its waiters. A job is skipped at the first failure, but counts as open until the
    /// others that it waits for have ended. Otherwise a clean-up step after it could start while those still run.
    pub fn as_awaited(&self) -> AwaitedCounts {
        let is_open = !self.state.is_final() || (self.state == State::Skipped && self.awaited.open > 0);
        AwaitedCounts { all: 1, open: is_open.into(), unsuccessful: self.state.is_unsuccessful().into() }
    }

    pub fn must_wait(&self) -> bool {
        self.awaited.open > 0 && !self.is_blocked()
    }
}

impl AwaitedCounts {
    pub fn change(from: Self, to: Self) -> Self {
        Self { all: 0, open: to.open - from.open, unsuccessful: to.unsuccessful - from.unsuccessful }
    }
}

impl AddAssign for AwaitedCounts {
    fn add_assign(&mut self, more: Self) {
        self.all += more.all;
        self.open += more.open;
        self.unsuccessful += more.unsuccessful;
    }
}

impl Flow {
    /// Counts `jobs` more jobs in this state, or fewer if that is negative.
    pub fn count(&mut self, state: State, jobs: i64) {
        self.open_jobs += jobs * i64::from(!state.is_final());
        self.failed_jobs += jobs * i64::from(state == State::Failed);
    }
}
