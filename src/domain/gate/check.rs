//! The decisions of a claim through gates: which jobs start, which are parked, and what the gates become.
//!
//! The store locks the gates' rows, reads the [`GateFacts`], asks for a [`Decision`] on each job in turn,
//! and writes down the answers.

use super::grant::RedisGrant;
use super::lease::Holding;
use super::name::GateName;
use super::rate::RateLimit;
use super::state::{Gate, Gates, Holder, WAIT_AFTER_UNPARKING};
use crate::domain::cluster::{Claimer, Identity};
use crate::domain::ids::{ClaimId, Fence, JobId};
use crate::domain::job::end::JobEnd;
use crate::domain::job::job_type::{JobType, OnLocked, Overlap};
use crate::domain::{queue::fair::Lane, time::Time};
use std::{collections::HashMap, sync::Arc, time::Duration};

/// Application code tells nobody when it lets go of a Redis key, so such a key is polled this often.
const WAIT_FOR_REDIS_HOLDER: Duration = Duration::from_millis(200);
/// The wait when another claim or a release is under way, or another job is about to take its turn.
const WAIT_AFTER_RACE: Duration = Duration::from_millis(50);
/// The wait at a full `max_running`. It is only a safety net, since the end of an attempt unparks a job.
const WAIT_AT_FULL_LIMIT: Duration = Duration::from_secs(5);

/// A due job that must pass its gates before it is claimed.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: JobId,
    pub job_type: Arc<JobType>,
    pub ready_at: Time,
    pub lane: Lane,
    /// Locks first, then the limit.
    pub gates: Vec<GateName>,
}

impl Candidate {
    /// What the job will hold if `claim` starts it.
    pub fn holding(&self, claim: ClaimId) -> Holding {
        Holding::of_job(self.id, claim.token(self.id), &self.gates, self.job_type.lease)
    }

    pub fn hold(&self) -> GateName {
        self.job_type.hold_gate(&self.gates)
    }

    pub fn limit(&self) -> Option<&GateName> {
        self.gates.last().filter(|gate| !gate.is_lock())
    }

    /// Whether one free lock is all that it may need: it has no limit, stands in no line, and lacks no key. The jobs of
    /// a fair type must start in the order of their turns, so none of them may need even that.
    pub fn may_start_directly(&self) -> bool {
        if self.job_type.policy.is_fair
            && (self.job_type.lock_key.is_some() || self.job_type.has_overlap_locks())
        {
            return false;
        }
        let has_its_key = !self.job_type.needs_lock_key() || self.gates.iter().any(GateName::is_lock_key);
        self.gates.len() <= 1 && self.limit().is_none() && !self.job_type.is_ordered && has_its_key
    }

    /// How a lock describes it, once `node` has started it.
    pub fn as_holder(&self, node: &Identity) -> String {
        format!("job {} ({}) on {}", self.id, self.job_type.name, node.name)
    }
}

/// What a candidate's locked row says.
#[derive(Clone, Copy, Debug, Default)]
pub struct JobFacts {
    pub attempts: i64,
    pub fence: Fence,
    pub start_by: Option<Time>,
    pub has_lock_key: bool,
    pub has_limit_key: bool,
    pub is_ordered: bool,
    /// Whether the Scheduler made it for a tick.
    pub is_scheduled: bool,
}

/// What the store read once the gates were locked.
#[derive(Debug, Default)]
pub struct GateFacts {
    pub now: Time,
    /// Every gate of every candidate, and those of their holds that have a row.
    pub gates: Gates,
    /// How many jobs run under each limit that has a `max_running`.
    pub running: HashMap<GateName, usize>,
    /// The job whose turn it is, for each free lock that jobs wait for.
    pub turns: HashMap<GateName, JobId>,
    /// The highest fence of any lock whose row was pruned.
    pub fence_floor: Fence,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Start(Fence),
    Park(GateName),
    /// A gate is closed to all jobs of a fair type, and they keep their turns in the queue.
    Stay,
    End(JobEnd),
    /// The job was admitted before its type had a key or was ordered, so its keys must be worked out again.
    Readmit,
}

/// A gate as it is to be saved.
pub struct CheckedGate {
    pub gate: Gate,
    /// How many of the jobs parked at it to put back in the queue.
    pub unpark: usize,
}

pub struct GateCheck<'a> {
    facts: GateFacts,
    claimer: Claimer<'a>,
    limits: HashMap<GateName, LimitUse>,
    /// The gates that this check has found closed to a job, and the earliest time at which each may open.
    closed_until: HashMap<GateName, Time>,
}

/// A gate that a job cannot pass now.
struct ClosedGate {
    name: GateName,
    until: Time,
    /// Who holds it, if it is a lock that really is held.
    holder: Option<String>,
}

/// How much of one limit is in use.
struct LimitUse {
    max_running: Option<u32>,
    rate_limit: Option<RateLimit>,
    running: usize,
    /// The starts of this check that are not in the gate's log yet.
    unlogged: usize,
}

impl<'a> GateCheck<'a> {
    pub fn new<'c>(
        facts: GateFacts,
        candidates: impl Iterator<Item = &'c Candidate>,
        claimer: Claimer<'a>,
    ) -> Self {
        let mut limits = HashMap::new();
        for candidate in candidates {
            if let Some(name) = candidate.limit() {
                limits.entry(name.clone()).or_insert(LimitUse {
                    max_running: candidate.job_type.policy.max_running,
                    rate_limit: candidate.job_type.policy.rate_limit,
                    running: facts.running.get(name).copied().unwrap_or(0),
                    unlogged: 0,
                });
            }
        }
        Self { facts, claimer, limits, closed_until: HashMap::new() }
    }

    /// A job that starts takes its gates, so each decision bears on the later ones.
    pub fn decide(&mut self, candidate: &Candidate, job: JobFacts, grant: &RedisGrant) -> Decision {
        let job_type = &candidate.job_type;
        if job.attempts == 0 && job.start_by.is_some_and(|start_by| start_by < self.facts.now) {
            return Decision::End(JobEnd::too_late(job.is_scheduled));
        }
        if (job_type.needs_lock_key() && !job.has_lock_key)
            || (job_type.needs_limit_key() && !job.has_limit_key)
            || (job_type.is_ordered && job.has_lock_key && !job.is_ordered)
        {
            return Decision::Readmit;
        }
        let first_closed = self
            .hold_in_force(candidate)
            .or_else(|| candidate.gates.iter().find_map(|name| self.closed_gate(name, candidate, grant)));
        let closed = match (first_closed, grant) {
            (Some(closed), _) => closed,
            (None, RedisGrant::Busy { lock, holder }) => self.busy_in_redis(lock, holder),
            (None, RedisGrant::Granted(redis_fence)) => {
                return Decision::Start(self.take_gates(candidate, job, *redis_fence));
            }
        };
        // Jitter puts off the moment at which a tick would overlap, so that is judged here.
        let skips_overlap = job.is_scheduled
            && job.attempts == 0
            && job_type.jitter.is_some()
            && job_type.overlap == Overlap::Skip;
        match closed.holder {
            Some(holder) if skips_overlap && matches!(closed.name, GateName::Overlap(_)) => {
                Decision::End(JobEnd::Overlapped { holder })
            }
            Some(holder) if job_type.on_locked == OnLocked::Discard && closed.name.is_lock_key() => {
                Decision::End(JobEnd::Discarded { lock: closed.name, holder })
            }
            _ => {
                let until = self.closed_until.entry(closed.name.clone()).or_insert(closed.until);
                *until = closed.until.min(*until);
                if job_type.waits_in_queue_at(&closed.name) {
                    Decision::Stay
                } else {
                    Decision::Park(closed.name)
                }
            }
        }
    }

    /// The gate at which to park a job that was not tried itself, because another job found that gate closed.
    pub fn known_closed_gate(&self, candidate: &Candidate) -> Option<GateName> {
        let hold = candidate.hold();
        let gates = candidate.gates.iter().filter(|_| candidate.job_type.on_locked != OnLocked::Discard);
        let closed = [&hold].into_iter().chain(gates).find(|gate| self.closed_until.contains_key(gate));
        closed.filter(|gate| !candidate.job_type.waits_in_queue_at(gate)).cloned()
    }

    pub fn has_limits(&self) -> bool {
        !self.limits.is_empty()
    }

    /// Logs the starts as of `now`, and sets the time at which each gate next unparks a job.
    pub fn finish(mut self, now: Time) -> Vec<CheckedGate> {
        let mut checked = Vec::new();
        for (name, mut gate) in self.facts.gates {
            let closed_until = self.closed_until.get(&name).copied();
            let unpark = match self.limits.remove(&name) {
                Some(limit) => limit.finish(&mut gate, closed_until.is_some(), now),
                None => {
                    gate.unpark_at = closed_until.or_else(|| next_unpark_at_lock(&gate, now));
                    0
                }
            };
            checked.push(CheckedGate { gate, unpark });
        }
        checked
    }

    fn hold_in_force(&self, candidate: &Candidate) -> Option<ClosedGate> {
        let hold = self.facts.gates.get(&candidate.hold()).filter(|hold| hold.is_held(self.facts.now))?;
        Some(ClosedGate { name: hold.name.clone(), until: hold.expires_at, holder: None })
    }

    fn closed_gate(&self, name: &GateName, candidate: &Candidate, grant: &RedisGrant) -> Option<ClosedGate> {
        let now = self.facts.now;
        let gate = self.facts.gates.get(name)?;
        let closed = |until, holder| ClosedGate { name: name.clone(), until, holder };
        if let Some(limit) = self.limits.get(name) {
            return (limit.room(gate, now) == 0).then(|| closed(limit.opens_at(gate, now), None));
        }
        if let Some(holder) = gate.holder_at(now) {
            return Some(closed(gate.next_look_while_held(now), Some(holder.description.clone())));
        }
        if let RedisGrant::Busy { lock, holder } = grant
            && lock == name
        {
            return Some(self.busy_in_redis(lock, holder));
        }
        let is_anothers_turn = self.facts.turns.get(name).is_some_and(|first| *first != candidate.id);
        is_anothers_turn.then(|| closed(now + WAIT_AFTER_RACE, None))
    }

    /// A node that has a lock's Redis key but not its row is in the middle of a claim or a release.
    fn busy_in_redis(&self, lock: &GateName, holder: &Option<String>) -> ClosedGate {
        let wait = if holder.is_some() { WAIT_FOR_REDIS_HOLDER } else { WAIT_AFTER_RACE };
        ClosedGate { name: lock.clone(), until: self.facts.now + wait, holder: holder.clone() }
    }

    /// Returns the attempt's fence, which is above the job's last one and that of each lock's last holder.
    fn take_gates(&mut self, candidate: &Candidate, job: JobFacts, redis_fence: Option<Fence>) -> Fence {
        let GateFacts { now, gates, fence_floor, .. } = &mut self.facts;
        let locks = candidate.gates.iter().filter(|name| name.is_lock()).filter_map(|name| gates.get(name));
        let lock_fences = locks.map(|lock| lock.fence.max(*fence_floor).for_next_holder(redis_fence, *now));
        let fence = lock_fences.fold(job.fence.next(), Fence::max);

        let (Candidate { id, job_type, .. }, node) = (candidate, self.claimer.node);
        for name in &candidate.gates {
            let Some(gate) = gates.get_mut(name) else { continue };
            if let Some(limit) = self.limits.get_mut(name) {
                limit.running += 1;
                limit.unlogged += 1;
                gate.expires_at = gate.expires_at.max(*now);
            } else {
                let holder = Holder {
                    token: self.claimer.claim.token(*id),
                    node: Some(node.id),
                    description: candidate.as_holder(node),
                };
                gate.give_to(holder, fence, job_type.lease.expiry(*now));
            }
        }
        fence
    }
}

/// For a lock at which this check parked nothing. `None` if no job was parked there before, either.
fn next_unpark_at_lock(lock: &Gate, now: Time) -> Option<Time> {
    let planned = lock.unpark_at?;
    Some(if lock.is_held(now) {
        lock.next_look_while_held(now)
    } else {
        planned.min(now + WAIT_AFTER_UNPARKING)
    })
}

impl LimitUse {
    /// How many more jobs may start now.
    fn room(&self, gate: &Gate, now: Time) -> usize {
        let by_count = self.max_running.map(|most| (most as usize).saturating_sub(self.running));
        let by_rate = self.rate_limit.map(|limit| {
            let logged = gate.starts.as_ref().map_or(0, |log| log.count(limit, now));
            (limit.starts as usize).saturating_sub(logged + self.unlogged)
        });
        by_count.into_iter().chain(by_rate).min().unwrap_or(usize::MAX)
    }

    /// When a limit that has no room may have some again.
    fn opens_at(&self, gate: &Gate, now: Time) -> Time {
        let by_rate =
            self.rate_limit.zip(gate.starts.as_ref()).and_then(|(limit, log)| log.full_until(limit, now));
        by_rate.unwrap_or(now + WAIT_AT_FULL_LIMIT)
    }

    /// Returns how many jobs to unpark.
    fn finish(mut self, gate: &mut Gate, has_parked_a_job: bool, now: Time) -> usize {
        let started = std::mem::take(&mut self.unlogged);
        if let Some(limit) = self.rate_limit {
            let log = gate.starts.get_or_insert_default();
            for _ in 0..started {
                gate.expires_at = log.record(limit, now);
            }
        }
        if !has_parked_a_job && gate.unpark_at.is_none() {
            return 0;
        }
        match self.room(gate, now) {
            0 => gate.unpark_at = Some(self.opens_at(gate, now)),
            // The limit has opened since the job was parked, so nothing else would unpark it.
            _ if has_parked_a_job => gate.unpark_at = Some(now),
            // Unparking about twice as many jobs as have started fills a large limit in a few claims, and never
            // unparks far more than the nodes have slots for.
            room => return room.min(2 * started + 1),
        }
        0
    }
}
