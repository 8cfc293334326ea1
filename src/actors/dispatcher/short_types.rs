//! Holds back the types whose jobs this node cannot start, hold in memory or finish, so that they leave the others alone.
//!
//! A shortage is judged by type, because it may be one type's alone: a limit on its user's processes does not touch
//! other commands, and a limit on the node's does not touch `url` jobs. A job that a worker declines counts as
//! a shortage too, so that the worker's other types get their turn.

use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::queue::head::{Head, TypedHead};
use crate::domain::uptime::Uptime;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

/// By then the allowance has doubled past any concurrency.
const SHORTAGE_FORGOTTEN_AFTER: Duration = Duration::from_secs(20);
/// A type with this many results that cannot be saved, or one for each slot, would only add more.
const MOST_UNSAVED: usize = 64;
/// While the payloads of its running jobs come to this, a node claims no more of the types that have [`HEAVY_FROM`] of it.
const MOST_PAYLOAD_BYTES: usize = 128 << 20;
const HEAVY_FROM: usize = 1 << 20;

/// The running jobs of one type.
#[derive(Clone, Copy, Default)]
struct Running {
    jobs: usize,
    payload_bytes: usize,
}

pub struct ShortTypes {
    most_unsaved: usize,
    running: HashMap<String, Running>,
    payload_bytes: usize,
    /// When an attempt of the type last could not start, and how many of it were running then.
    shortages: HashMap<String, (Uptime, usize)>,
    /// How many results of each type have missed their shared commit, and are still not saved.
    unsaved: HashMap<String, usize>,
    held_back: BTreeSet<Head>,
}

impl ShortTypes {
    pub fn new(concurrency: usize) -> Self {
        Self {
            most_unsaved: concurrency.max(MOST_UNSAVED),
            running: HashMap::new(),
            payload_bytes: 0,
            shortages: HashMap::new(),
            unsaved: HashMap::new(),
            held_back: BTreeSet::new(),
        }
    }

    pub fn start(&mut self, jobs: &[ClaimedJob]) {
        for alike in jobs.chunk_by(|a, b| a.job_type.name == b.job_type.name) {
            let bytes: usize = alike.iter().map(|job| job.payload_bytes).sum();
            let running = self.running.entry(alike[0].job_type.name.clone()).or_default();
            running.jobs += alike.len();
            running.payload_bytes += bytes;
            self.payload_bytes += bytes;
        }
    }

    pub fn end(&mut self, attempt: &FinishedAttempt) {
        let name = &attempt.job.job_type.name;
        let Some(running) = self.running.get_mut(name) else { return };
        running.jobs -= 1;
        running.payload_bytes -= attempt.job.payload_bytes;
        self.payload_bytes -= attempt.job.payload_bytes;
        if attempt.result.is_shortage() || attempt.result.is_declined() {
            self.shortages.insert(name.clone(), (Uptime::now(), running.jobs));
        }
    }

    /// A result counts from its first failure, since the tries that follow are slow and jobs would start meanwhile.
    pub fn note_unsaved(&mut self, results: &[FinishedAttempt]) {
        for attempt in results {
            *self.unsaved.entry(attempt.job.job_type.name.clone()).or_default() += 1;
        }
    }

    /// For a result that [`Self::note_unsaved`] has counted.
    pub fn note_saved(&mut self, attempt: &FinishedAttempt) {
        if let Some(count) = self.unsaved.get_mut(&attempt.job.job_type.name) {
            *count -= 1;
        }
    }

    /// Keeps the heads of the types that may start no job now. Returns how many jobs a claim at the rest may take.
    pub fn hold_back(&mut self, heads: &mut Vec<TypedHead>) -> usize {
        let held: Vec<TypedHead> =
            heads.extract_if(.., |typed| self.allowance(&typed.job_type.name) == 0).collect();
        self.held_back.extend(held.into_iter().map(|typed| typed.head));
        heads.iter().map(|typed| self.allowance(&typed.job_type.name)).min().unwrap_or(0)
    }

    /// Gives up the heads of the types that may start jobs again.
    pub fn take_freed(&mut self) -> Vec<Head> {
        self.shortages.retain(|_, (at, _)| at.elapsed() < SHORTAGE_FORGOTTEN_AFTER);
        let heads = std::mem::take(&mut self.held_back).into_iter();
        let (freed, held): (Vec<Head>, Vec<Head>) =
            heads.partition(|head| self.allowance(&head.job_type) > 0);
        self.held_back.extend(held);
        freed
    }

    pub fn why_payloads_hold_back(&self) -> Option<String> {
        let name = self.held_back.iter().map(|head| &head.job_type).find(|name| self.is_too_heavy(name))?;
        let limit = MOST_PAYLOAD_BYTES >> 20;
        Some(format!(
            "its running jobs have {limit} MiB of payloads, which is the limit, so jobs of {name} wait"
        ))
    }

    fn is_too_heavy(&self, job_type: &str) -> bool {
        self.payload_bytes >= MOST_PAYLOAD_BYTES && self.running_of(job_type).payload_bytes >= HEAVY_FROM
    }

    fn running_of(&self, job_type: &str) -> Running {
        self.running.get(job_type).copied().unwrap_or_default()
    }

    /// After a shortage a type keeps to the number of jobs that did run, and tries for more: 1, 3, 7 and so on.
    fn allowance(&self, job_type: &str) -> usize {
        let has_too_many_unsaved =
            self.unsaved.get(job_type).is_some_and(|count| *count >= self.most_unsaved);
        if has_too_many_unsaved || self.is_too_heavy(job_type) {
            return 0;
        }
        let Some((at, running_then)) = self.shortages.get(job_type) else { return usize::MAX };
        let allowed = running_then + (1 << at.elapsed().as_secs().min(30)) - 1;
        allowed.saturating_sub(self.running_of(job_type).jobs)
    }
}
