//! The tasks of upkeep, and where each stands.

use crate::domain::{ids::JobId, uptime::Uptime};
use crate::telemetry::{Outage, Troubles};
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Task {
    ReleaseUnconfirmed,
    Poll,
    Admit,
    Promote,
    Unpark,
    CountForWorker,
}

pub const TASKS: [Task; 6] =
    [Task::ReleaseUnconfirmed, Task::Poll, Task::Admit, Task::Promote, Task::Unpark, Task::CountForWorker];

pub struct Upkeep {
    pub is_busy: bool,
    /// One for each of [`TASKS`], so that a task that works does not hide one that fails.
    pub outages: [Outage; TASKS.len()],
    /// The task that goes first when several are due. It rotates, so that none starves the others.
    pub turn: usize,
    /// The oldest inserted row that this node could admit, and since when polls have found it.
    pub oldest_unadmitted: Option<(JobId, Uptime)>,
}

impl Upkeep {
    pub fn new(troubles: &Troubles) -> Self {
        let activity = |task| match task {
            Task::ReleaseUnconfirmed => "give back jobs that it did not start",
            Task::Poll => "read the queue",
            Task::Admit => "admit inserted rows",
            Task::Promote => "queue delayed jobs",
            Task::Unpark => "queue jobs that waited for a lock or limit",
            Task::CountForWorker => "count the jobs that wait for a worker",
        };
        let outages = TASKS.map(|task| Outage::new(activity(task), troubles));
        Self { is_busy: false, outages, turn: 0, oldest_unadmitted: None }
    }

    /// How long the task that has failed for longest has done so. It is zero if none fails.
    pub fn longest_outage(&self) -> Duration {
        self.outages.iter().map(Outage::length).max().unwrap_or_default()
    }
}
