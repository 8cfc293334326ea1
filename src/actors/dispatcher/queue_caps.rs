//! Keeps the jobs of each queue to the slots that `queue_concurrency` gives it.

use crate::domain::job::{job_type::JobType, state::Stage};
use crate::domain::queue::head::{Head, TypedHead};
use std::collections::{BTreeMap, HashMap};

/// By the queue's name. A queue with no cap is not here.
pub struct QueueCaps(HashMap<String, CappedQueue>);

struct CappedQueue {
    slots: usize,
    /// By running jobs, and by gated claims on their way.
    taken: usize,
    /// The best head of each type and stage that found none of those slots free.
    waiting: HashMap<(String, Stage), Head>,
}

impl CappedQueue {
    fn free(&self) -> usize {
        self.slots.saturating_sub(self.taken)
    }

    fn keep_waiting(&mut self, head: &Head) {
        let known = self.waiting.entry((head.job_type.clone(), head.stage)).or_insert_with(|| head.clone());
        known.rank = known.rank.min(head.rank);
    }
}

impl QueueCaps {
    pub fn new(caps: &BTreeMap<String, usize>) -> Self {
        let queue = |slots: &usize| CappedQueue { slots: *slots, taken: 0, waiting: HashMap::new() };
        Self(caps.iter().map(|(name, slots)| (name.clone(), queue(slots))).collect())
    }

    pub fn free(&self) -> HashMap<String, usize> {
        self.0.iter().map(|(name, queue)| (name.clone(), queue.free())).collect()
    }

    fn of(&mut self, job_type: &JobType) -> Option<&mut CappedQueue> {
        self.0.get_mut(job_type.capping_queue()?)
    }

    pub fn take(&mut self, job_type: &JobType) {
        if let Some(queue) = self.of(job_type) {
            queue.taken += 1;
        }
    }

    pub fn give_back(&mut self, job_type: &JobType) {
        if let Some(queue) = self.of(job_type) {
            queue.taken -= 1;
        }
    }

    /// Keeps the heads whose queues are full.
    pub fn hold_back(&mut self, heads: &mut Vec<TypedHead>) {
        heads.retain(|typed| match self.of(&typed.job_type).filter(|queue| queue.free() == 0) {
            Some(queue) => {
                queue.keep_waiting(&typed.head);
                false
            }
            None => true,
        });
    }

    /// Gives up the heads whose queues have a slot free again.
    pub fn take_freed(&mut self) -> Vec<Head> {
        let freed = self.0.values_mut().filter(|queue| queue.free() > 0);
        freed.flat_map(|queue| queue.waiting.drain()).map(|(_, head)| head).collect()
    }
}
