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
    EndWaits,
    CountForWorker,
}

pub const TASKS: [Task; 7] = [
    Task::ReleaseUnconfirmed,
    Task::Poll,
    Task::Admit,
    Task::Promote,
    Task::Unpark,
    Task::EndWaits,
    Task::CountForWorker,
];

/// By then, any look at a lock key that began before a change has committed.
const LOOKS_END_WITHIN: Duration = Duration::from_secs(2);

pub struct Upkeep {
    pub is_busy: bool,
    /// One for each of [`TASKS`], so that a task that works does not hide one that fails.
    pub outages: [Outage; TASKS.len()],
    /// When to end the waits of lock keys, after a change in which types can start.
    pub end_waits_at: Option<Uptime>,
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
            Task::EndWaits => "look at lock keys whose jobs no node could start",
            Task::CountForWorker => "count the jobs that wait for a worker",
        };
        let outages = TASKS.map(|task| Outage::new(activity(task), troubles));
        Self { is_busy: false, outages, end_waits_at: None, turn: 0, oldest_unadmitted: None }
    }

    pub fn note_new_startable_types(&mut self) {
        self.end_waits_at = Some(Uptime::now() + LOOKS_END_WITHIN);
    }

    /// How long the task that has failed for longest has done so. It is zero if none fails.
    pub fn longest_outage(&self) -> Duration {
        self.outages.iter().map(Outage::length).max().unwrap_or_default()
    }
}
