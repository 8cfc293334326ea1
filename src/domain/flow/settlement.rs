//! Passes changes of state on through a flow, to the jobs that wait and to theirs.
//!
//! It works on the part of the flow that it has been given, and says what else it needs. So the end of one job in a
//! wide flow reads a few rows, and a long chain is still skipped or revived in memory.

use super::step::{AwaitedCounts, Step};
use crate::domain::ids::JobId;
use crate::domain::job::state::State;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Where a job stands, as far as its flow cares. A job moves among the first three as the jobs that it waits for change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Waiting,
    /// It is pending, and has not started since it was made or retried.
    Queued,
    SkippedUpstream,
    /// It runs, or is between two attempts.
    Started,
    Ended(State),
    /// It would have been revived, but this job has taken its unique key.
    DuplicateOf(JobId),
    Deleted,
    /// Its row is not locked by this transaction, so it can neither be judged nor moved.
    Unknown,
}

/// One step with its job, before and after.
#[derive(Debug)]
pub struct Change {
    pub step_before: Step,
    pub step: Step,
    pub from: Standing,
    pub to: Standing,
    unique_key: Option<Vec<u8>>,
    /// What its waiters have been told of it so far.
    passed_on: AwaitedCounts,
}

/// What a [`Settlement`] must be given before it can go on.
#[derive(Debug, Default)]
pub struct Needs {
    pub steps: BTreeSet<JobId>,
    pub waiters_of: BTreeSet<JobId>,
}

#[derive(Default)]
pub struct Settlement {
    /// Of the unique keys that skipped jobs would need back.
    pub key_owners: HashMap<Vec<u8>, JobId>,
    pub waiters: HashMap<JobId, Vec<JobId>>,
    changes: BTreeMap<JobId, Change>,
    /// The jobs to look at, each with the change that its counts are still owed.
    due: BTreeMap<JobId, AwaitedCounts>,
}

impl Standing {
    /// The state that its waiters should count, in place of `counted`.
    fn state(self, counted: State) -> State {
        match self {
            Self::Waiting | Self::Queued | Self::Started => State::Pending,
            Self::SkippedUpstream | Self::DuplicateOf(_) => State::Skipped,
            Self::Ended(state) => state,
            Self::Deleted if !counted.is_final() => State::Cancelled,
            Self::Deleted | Self::Unknown => counted,
        }
    }
}

impl Change {
    /// Whether the job stays skipped, but perhaps no longer for the job that it names.
    pub fn needs_new_cause(&self) -> bool {
        self.to == Standing::SkippedUpstream
            && (self.step_before.is_unsettled
                || self.step.awaited.unsuccessful < self.step_before.awaited.unsuccessful)
    }

    fn decide(&mut self, key_owners: &mut HashMap<Vec<u8>, JobId>) {
        self.step.is_unsettled = self.to == Standing::Unknown;
        if !matches!(self.to, Standing::Waiting | Standing::Queued | Standing::SkippedUpstream) {
            return;
        }
        if self.step.is_blocked() {
            self.to = Standing::SkippedUpstream;
            return;
        }
        let needed_key = self.unique_key.clone().filter(|_| self.from == Standing::SkippedUpstream);
        self.to = match needed_key.map(|key| *key_owners.entry(key).or_insert(self.step.job)) {
            Some(owner) if owner != self.step.job => Standing::DuplicateOf(owner),
            _ if self.step.must_wait() => Standing::Waiting,
            _ => Standing::Queued,
        };
    }
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.waiters_of.is_empty()
    }
}

impl Settlement {
    /// Begins with jobs whose state, or whose counts, have changed.
    pub fn of(jobs: impl IntoIterator<Item = JobId>) -> Self {
        Self { due: jobs.into_iter().map(|id| (id, AwaitedCounts::default())).collect(), ..Self::default() }
    }

    pub fn step(&self, id: JobId) -> Option<&Step> {
        self.changes.get(&id).map(|change| &change.step)
    }

    pub fn add_step(&mut self, step: Step, standing: Standing, unique_key: Option<Vec<u8>>) {
        let passed_on = step.as_awaited();
        let change =
            Change { step_before: step.clone(), step, passed_on, from: standing, to: standing, unique_key };
        self.changes.insert(change.step.job, change);
    }

    /// A step that was needed and not given has been pruned.
    pub fn leave_out_unless_given(&mut self, id: JobId) {
        if !self.changes.contains_key(&id) {
            self.due.remove(&id);
        }
    }

    /// Goes as far as it can. It is done when it needs nothing.
    pub fn advance(&mut self) -> Needs {
        let (mut needs, mut put_off) = (Needs::default(), BTreeMap::<JobId, AwaitedCounts>::new());
        while let Some((id, owed)) = self.due.pop_first() {
            let Some(change) = self.changes.get_mut(&id) else {
                needs.steps.insert(id);
                *put_off.entry(id).or_default() += owed;
                continue;
            };
            change.step.awaited += owed;
            change.decide(&mut self.key_owners);
            change.step.state = change.to.state(change.step.state);
            let news = AwaitedCounts::change(change.passed_on, change.step.as_awaited());
            if news == AwaitedCounts::default() {
                continue;
            }
            let Some(waiters) = self.waiters.get(&id) else {
                needs.waiters_of.insert(id);
                put_off.entry(id).or_default();
                continue;
            };
            change.passed_on = change.step.as_awaited();
            for waiter in waiters {
                *self.due.entry(*waiter).or_default() += news;
            }
        }
        self.due = put_off;
        needs
    }

    /// In the order of the jobs' ids.
    pub fn finish(self) -> Vec<Change> {
        self.changes.into_values().filter(|it| it.step != it.step_before || it.to != it.from).collect()
    }
}
