//! Shares a node's free slots among the best jobs of several types.

use super::fair::{Lane, MOST_FAIR_JOBS_AT_ONCE};
use super::head::{Head, TypedHead};
use super::rank::Rank;
use crate::domain::gate::{check::Candidate, name::GateName};
use crate::domain::job::{job_type::GateKeys, job_type::JobType, worker::FreeProcesses};
use crate::domain::{ids::JobId, time::Time};
use std::{collections::HashMap, sync::Arc};

/// A claim takes no further job once its payloads reach this size, so that it is quick even on a slow link.
pub const CLAIM_BYTES: usize = 2 << 20;

/// Each head is a part of the plan's query, unless the types all run one job at a time.
pub const MOST_HEADS_READ_APART: usize = 32;

/// How many jobs a claim may take.
#[derive(Clone, Default)]
pub struct Vacancies {
    pub slots: usize,
    /// A worker's job needs one of these as well as a slot.
    pub processes: FreeProcesses,
    /// The free slots of each queue that `queue_concurrency` caps.
    pub queues: HashMap<String, usize>,
}

impl Vacancies {
    pub fn for_type(&self, job_type: &JobType) -> usize {
        let of_queue = job_type.capping_queue().and_then(|queue| self.queues.get(queue));
        let slots = of_queue.map_or(self.slots, |free| self.slots.min(*free));
        match job_type.worker() {
            Some(worker) => slots.min(self.processes.get(&worker.name).copied().unwrap_or(0)),
            None => slots,
        }
    }

    /// Returns whether there was room for one more job of the type.
    pub fn fill_one(&mut self, job_type: &JobType) -> bool {
        if self.for_type(job_type) == 0 {
            return false;
        }
        self.slots -= 1;
        if let Some(free) = job_type.capping_queue().and_then(|queue| self.queues.get_mut(queue)) {
            *free -= 1;
        }
        if let Some(free) = job_type.worker().and_then(|worker| self.processes.get_mut(&worker.name)) {
            *free -= 1;
        }
        true
    }
}

/// A plan locks nothing, so other nodes may take its jobs first.
#[derive(Default)]
pub struct ClaimPlan {
    pub plain: Vec<PlainClaim>,
    /// The gated jobs that get a slot.
    pub candidates: Vec<Candidate>,
    /// Gated jobs that get no slot. They are parked too if a candidate finds their gate closed.
    pub runners_up: Vec<Candidate>,
    /// The new heads of the types that have jobs left, apart from those in a plain claim.
    pub next_heads: Vec<Head>,
    /// The position of each head that gets slots, with the priority of its jobs, in the order in which they get them.
    pub served: Vec<(usize, i64)>,
}

/// Asks for up to `count` ready jobs of one type that has no gates.
pub struct PlainClaim {
    pub job_type: Arc<JobType>,
    pub from: Rank,
    pub count: usize,
    /// Whether more jobs may be ready behind those.
    pub may_have_more: bool,
}

/// One of the first jobs at a head.
pub struct QueuedJob {
    /// The position of its head among those that the plan is made for.
    pub head: usize,
    pub id: JobId,
    /// By which it competes for a slot. For a job of a fair type, this stands for its turn.
    pub rank: Rank,
    pub ready_at: Time,
    pub lane: Lane,
    pub payload_bytes: usize,
    pub keys: GateKeys,
}

/// How many jobs of a type one claim may take, however many slots are free.
pub fn most_in_one_claim(job_type: &JobType) -> usize {
    if job_type.policy.is_fair { MOST_FAIR_JOBS_AT_ONCE.min(job_type.most_at_once()) } else { usize::MAX }
}

/// What one head gets of the slots.
#[derive(Clone, Default)]
struct Portion {
    slots: usize,
    first_left_out: Option<Rank>,
}

impl ClaimPlan {
    /// The plan, if there is nothing to share out and so no need to read any jobs.
    pub fn without_reading(heads: &[TypedHead], vacancies: &Vacancies) -> Option<Self> {
        match heads {
            [] => Some(Self::default()),
            [only] if !only.needs_gated_claim() => {
                let claim = PlainClaim {
                    job_type: only.job_type.clone(),
                    from: only.head.rank,
                    count: vacancies.for_type(&only.job_type),
                    may_have_more: true,
                };
                Some(Self { plain: vec![claim], ..Self::default() })
            }
            _ => None,
        }
    }

    /// `jobs` must hold at each head one job more than there are vacancies for its type, or all that it has.
    pub fn share_slots(
        heads: &[TypedHead],
        mut jobs: Vec<QueuedJob>,
        mut vacancies: Vacancies,
        host: &str,
    ) -> Self {
        let mut plan = Self::default();
        let mut portions = vec![Portion::default(); heads.len()];
        jobs.sort_unstable_by_key(|job| job.rank);
        let mut bytes = 0;
        for job in jobs {
            let (head, portion) = (&heads[job.head], &mut portions[job.head]);
            let gets_slot = bytes < CLAIM_BYTES
                && portion.slots < most_in_one_claim(&head.job_type)
                && vacancies.fill_one(&head.job_type);
            if gets_slot {
                bytes += job.payload_bytes;
                portion.slots += 1;
                plan.served.push((job.head, job.rank.priority()));
            } else {
                portion.first_left_out.get_or_insert(job.rank);
            }
            if head.needs_gated_claim() {
                let list = if gets_slot { &mut plan.candidates } else { &mut plan.runners_up };
                list.push(Candidate {
                    id: job.id,
                    job_type: head.job_type.clone(),
                    ready_at: job.ready_at,
                    lane: job.lane,
                    gates: head.job_type.gates(host, job.keys),
                });
            }
        }
        plan.served.dedup();
        for (typed, portion) in heads.iter().zip(portions) {
            if portion.slots > 0 && !typed.needs_gated_claim() {
                plan.plain.push(PlainClaim {
                    job_type: typed.job_type.clone(),
                    from: typed.head.rank,
                    count: portion.slots,
                    may_have_more: portion.first_left_out.is_some(),
                });
            } else if let Some(rank) = portion.first_left_out {
                plan.next_heads.push(Head { rank, ..typed.head.clone() });
            }
        }
        // A lock key goes to its oldest job, whatever the priorities. That job must ask Redis for the key first.
        // But the jobs of a fair type keep the order of their turns.
        plan.candidates.sort_by_key(|candidate| {
            let has_lock_key = candidate.gates.iter().any(GateName::is_lock_key);
            (has_lock_key && !candidate.job_type.policy.is_fair).then_some((candidate.ready_at, candidate.id))
        });
        plan
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::job::state::Stage;
    use crate::testing::config;

    /// `jobs` gives each job's head and place. A job's id is its place.
    fn plan(types: &str, jobs: &[(usize, i64)], slots: usize) -> ClaimPlan {
        let types = config(types).types;
        let typed = |job_type: &Arc<JobType>| TypedHead {
            head: Head { rank: Rank::FIRST, job_type: job_type.name.clone(), stage: Stage::Ready },
            job_type: job_type.clone(),
            freed_lock: None,
        };
        let heads: Vec<TypedHead> = types.values().map(typed).collect();
        let job = |&(head, place): &(usize, i64)| QueuedJob {
            head,
            id: JobId(place),
            rank: Rank { place, id: JobId(place) },
            // The better a job's place, the younger it is, as when it has a higher priority.
            ready_at: Time(-place),
            lane: Lane::of(0, None, false),
            payload_bytes: 1,
            keys: GateKeys {
                lock: heads[head].job_type.lock_key.as_ref().map(|_| GateName::Lock("k".into())),
                ..GateKeys::default()
            },
        };
        let vacancies = Vacancies {
            slots,
            processes: [("app".to_owned(), 2)].into(),
            queues: [("video".to_owned(), 1)].into(),
        };
        ClaimPlan::share_slots(&heads, jobs.iter().map(job).collect(), vacancies, "host")
    }

    fn ids(candidates: &[Candidate]) -> Vec<i64> {
        candidates.iter().map(|candidate| candidate.id.0).collect()
    }

    #[test]
    fn the_best_jobs_of_all_types_get_the_slots() {
        let jobs = [(0, 1), (0, 4), (0, 7), (1, 3), (1, 5), (2, 6), (3, 2)];
        let plan = plan("a\nb max_running = 9\nc\nd", &jobs, 4);
        let plain: Vec<_> =
            plan.plain.iter().map(|it| (&*it.job_type.name, it.count, it.may_have_more)).collect();
        assert_eq!(plain, [("a", 2, true), ("d", 1, false)]);
        assert_eq!((ids(&plan.candidates), ids(&plan.runners_up)), (vec![3], vec![5]));
        let next: Vec<_> = plan.next_heads.iter().map(|head| (&*head.job_type, head.rank.place)).collect();
        assert_eq!(next, [("b", 5), ("c", 6)]);
    }

    #[test]
    fn types_share_their_workers_free_processes_and_leave_the_other_slots_to_the_rest() {
        let jobs = [(0, 1), (1, 2), (0, 3), (1, 4), (2, 5), (2, 6), (2, 7)];
        let plan = plan("a worker = 'app'\nb worker = 'app'\nc", &jobs, 4);
        let plain: Vec<_> =
            plan.plain.iter().map(|it| (&*it.job_type.name, it.count, it.may_have_more)).collect();
        assert_eq!(plain, [("a", 1, true), ("b", 1, true), ("c", 2, true)]);
    }

    #[test]
    fn the_types_of_a_capped_queue_share_its_slots() {
        let plan =
            plan("a queue = 'video'\nb queue = 'video'\nc", &[(0, 1), (1, 2), (0, 3), (2, 4), (2, 5)], 4);
        let plain: Vec<_> = plan.plain.iter().map(|it| (&*it.job_type.name, it.count)).collect();
        assert_eq!(plain, [("a", 1), ("c", 2)]);
    }

    #[test]
    fn candidates_with_a_lock_key_ask_oldest_first() {
        assert_eq!(ids(&plan("a lock_key = 'k'", &[(0, 1), (0, 2), (0, 3)], 3).candidates), [3, 2, 1]);
    }
}
