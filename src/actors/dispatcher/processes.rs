//! Keeps the claims for a worker's jobs to its ready processes, and finds out when it needs more.

use crate::domain::job::job_type::JobType;
use crate::domain::job::state::Stage;
use crate::domain::job::worker::{Capacity, FreeProcesses};
use crate::domain::queue::head::{Head, TypedHead};
use std::collections::HashMap;

/// By the worker's name.
#[derive(Default)]
pub struct Processes(HashMap<String, OneWorker>);

#[derive(Default)]
struct OneWorker {
    capacity: Capacity,
    /// By running jobs, and by gated claims on their way.
    taken: usize,
    /// The best head of each type and stage that found no process free.
    waiting: HashMap<(String, Stage), TypedHead>,
    /// Whether the jobs at those heads, or the processes, may have changed since the jobs were last counted.
    is_count_stale: bool,
}

impl OneWorker {
    fn free(&self) -> usize {
        self.capacity.usable.saturating_sub(self.taken)
    }

    fn keep_waiting(&mut self, typed: TypedHead) {
        let key = (typed.head.job_type.clone(), typed.head.stage);
        let known = self.waiting.entry(key).or_insert_with(|| typed.clone());
        known.head.rank = known.head.rank.min(typed.head.rank);
    }

    fn needs_count(&self) -> bool {
        self.is_count_stale && self.capacity.can_grow && !self.waiting.is_empty()
    }
}

impl Processes {
    pub fn set_capacity(&mut self, worker: String, capacity: Capacity) {
        let worker = self.0.entry(worker).or_default();
        worker.capacity = capacity;
        worker.is_count_stale = true;
    }

    pub fn free(&self) -> FreeProcesses {
        self.0.iter().map(|(name, worker)| (name.clone(), worker.free())).collect()
    }

    /// Does nothing for a type that has no worker. Nor does [`Self::give_back`].
    pub fn take(&mut self, job_type: &JobType) {
        if let Some(worker) = self.of(job_type) {
            worker.taken += 1;
        }
    }

    pub fn give_back(&mut self, job_type: &JobType) {
        if let Some(worker) = self.of(job_type) {
            worker.taken -= 1;
        }
    }

    /// Keeps the heads whose workers have no process free.
    pub fn hold_back(&mut self, heads: &mut Vec<TypedHead>) {
        heads.retain(|typed| match self.of(&typed.job_type).filter(|worker| worker.free() == 0) {
            Some(worker) => {
                worker.keep_waiting(typed.clone());
                worker.is_count_stale = true;
                false
            }
            None => true,
        });
    }

    /// Gives up the heads whose workers have a process free again.
    pub fn take_freed(&mut self) -> Vec<Head> {
        let freed = self.0.values_mut().filter(|worker| worker.free() > 0);
        freed.flat_map(|worker| worker.waiting.drain()).map(|(_, typed)| typed.head).collect()
    }

    /// For a reload, after which the heads' types are out of date.
    pub fn forget_heads(&mut self) {
        for worker in self.0.values_mut() {
            worker.waiting.clear();
        }
    }

    pub fn needs_count(&self) -> bool {
        self.0.values().any(OneWorker::needs_count)
    }

    /// Gives up the heads of a worker that could start more processes. A head may have no job left, and no process
    /// should be started for that.
    pub fn take_to_count(&mut self) -> Vec<TypedHead> {
        let Some(worker) = self.0.values_mut().find(|worker| worker.needs_count()) else { return Vec::new() };
        worker.is_count_stale = false;
        worker.waiting.drain().map(|(_, typed)| typed).collect()
    }

    /// For a head at which jobs were counted.
    pub fn keep_waiting(&mut self, typed: TypedHead) {
        if let Some(worker) = self.of(&typed.job_type) {
            worker.keep_waiting(typed);
        }
    }

    /// Whether jobs wait for a process that is likely to come.
    pub fn has_hopeful_jobs(&self) -> bool {
        self.0.values().any(|worker| !worker.waiting.is_empty() && worker.capacity.failure.is_none())
    }

    /// A worker that jobs wait for and that cannot start, with the cause.
    pub fn failing_worker(&self) -> Option<(&String, &String)> {
        let wanted = self.0.iter().filter(|(_, worker)| !worker.waiting.is_empty());
        wanted.filter_map(|(name, worker)| Some((name, worker.capacity.failure.as_ref()?))).next()
    }

    fn of(&mut self, job_type: &JobType) -> Option<&mut OneWorker> {
        Some(self.0.entry(job_type.worker()?.name.clone()).or_default())
    }
}
