//! What a node knows of the queue between two polls: the next job of each type, sorted by what must be done
//! about it. It is only a cache. An entry that is stale costs a query, and one that is missing waits for a scan.

use super::claim_plan::MOST_HEADS_READ_APART;
use super::head::{Head, TypedHead};
use super::rank::Rank;
use crate::domain::cluster::Identity;
use crate::domain::gate::name::GateName;
use crate::domain::job::{job_type::JobType, job_type::JobTypes, state::Stage};
use crate::domain::time::{Time, earliest};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub struct QueueIndex {
    node: Arc<Identity>,
    types: Arc<JobTypes>,
    paused: HashSet<String>,
    to_admit: Heads,
    to_promote: Heads,
    to_claim: DueHeads,
    /// Those of the types that send alerts, which have slots of their own.
    alerts: DueHeads,
    gate_due: Option<Time>,
    /// One for each lock key that this node has freed, and whose next job it may start without unparking it.
    handovers: Vec<TypedHead>,
    /// The locks that this node has freed, and whose next jobs it must unpark.
    to_unpark: BTreeSet<GateName>,
    /// The fair types that found a gate closed to all their jobs.
    at_closed_gates: HashSet<String>,
}

/// Which heads a claim may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claimable {
    All,
    PlainOnly,
}

impl QueueIndex {
    pub fn new(node: Arc<Identity>, types: Arc<JobTypes>) -> Self {
        Self {
            node,
            types,
            paused: HashSet::new(),
            to_admit: Heads::default(),
            to_promote: Heads::default(),
            to_claim: DueHeads::default(),
            alerts: DueHeads::default(),
            gate_due: None,
            handovers: Vec::new(),
            to_unpark: BTreeSet::new(),
            at_closed_gates: HashSet::new(),
        }
    }

    pub fn defines(&self, job_type: &str) -> bool {
        self.types.contains_key(job_type)
    }

    pub fn types(&self) -> Arc<JobTypes> {
        self.types.clone()
    }

    /// Returns whether a type that was paused no longer is.
    pub fn set_paused(&mut self, paused: HashSet<String>) -> bool {
        !std::mem::replace(&mut self.paused, paused).is_subset(&self.paused)
    }

    /// Any node that defines a type admits and promotes its jobs; only one that runs it claims them.
    pub fn add_heads(&mut self, heads: impl IntoIterator<Item = Head>) {
        for head in heads {
            let Some(job_type) = self.types.get(&head.job_type) else { continue };
            let may_claim = self.claimable_type(&head.job_type).is_some();
            let typed = TypedHead::new(head, job_type.clone());
            match typed.head.stage {
                Stage::New => self.to_admit.add(typed.head),
                Stage::Delayed => self.to_promote.add(typed.head),
                _ if may_claim && job_type.sends_alerts => self.alerts.add(typed),
                _ if may_claim => self.to_claim.add(typed),
                _ => {}
            }
        }
    }

    /// The type, if this node runs it and it is not paused.
    pub fn claimable_type(&self, name: &str) -> Option<&Arc<JobType>> {
        self.types.get(name).filter(|job_type| self.node.runs(job_type) && !self.paused.contains(name))
    }

    /// For a lock at which jobs are parked. The next is most likely of its last holder's type.
    pub fn note_freed(&mut self, lock: GateName, holders_type: &str) {
        match self.claimable_type(holders_type) {
            // The jobs of a fair type and those that send alerts get their slots in ways of their own.
            Some(job_type) if lock.is_lock_key() && !job_type.policy.is_fair && !job_type.sends_alerts => {
                self.handovers.push(TypedHead::for_handover(job_type.clone(), lock));
            }
            _ => self.unpark_at([lock]),
        }
    }

    pub fn take_handovers(&mut self, count: usize) -> Vec<TypedHead> {
        self.handovers.drain(..count.min(self.handovers.len())).collect()
    }

    /// For a node with no free slot, so that another can start the jobs.
    pub fn give_up_handovers(&mut self) {
        self.to_unpark.extend(self.handovers.drain(..).filter_map(|typed| typed.freed_lock));
    }

    pub fn unpark_at(&mut self, freed: impl IntoIterator<Item = GateName>) {
        self.to_unpark.extend(freed);
    }

    pub fn note_closed_gate(&mut self, fair_type: String) {
        self.at_closed_gates.insert(fair_type);
    }

    /// For when a gate has come due. No job was parked there, so no wake tells of the types that waited for it.
    pub fn try_closed_gates_again(&mut self) {
        for fair_type in std::mem::take(&mut self.at_closed_gates) {
            self.try_fair_type_again(fair_type);
        }
    }

    pub fn try_fair_type_again(&mut self, job_type: String) {
        self.add_heads([Head { rank: Rank::FIRST, job_type, stage: Stage::Gated }]);
    }

    pub fn note_gate_due(&mut self, due: Option<Time>) {
        self.gate_due = earliest(self.gate_due, due);
    }

    pub fn has_rows_to_admit(&self) -> bool {
        self.to_admit.best().is_some()
    }

    pub fn has_claimable(&self, which: Claimable) -> bool {
        self.to_claim.has_any(which) || (which == Claimable::All && !self.handovers.is_empty())
    }

    pub fn has_alerts(&self, which: Claimable) -> bool {
        self.alerts.has_any(which)
    }

    /// When the next delayed job is due.
    pub fn promotion_due(&self) -> Option<Time> {
        self.to_promote.best().map(|rank| Time(rank.place))
    }

    /// When the next gate is due to unpark a job.
    pub fn gate_due(&self) -> Option<Time> {
        if self.to_unpark.is_empty() { self.gate_due } else { Some(Time(0)) }
    }

    pub fn has_work_at(&self, now: Time) -> bool {
        let next_due = earliest(self.promotion_due(), self.gate_due());
        self.has_claimable(Claimable::All)
            || self.has_alerts(Claimable::All)
            || self.has_rows_to_admit()
            || next_due.is_some_and(|due| due <= now)
    }

    /// Removes the best `count` heads, which are the only ones that the best `count` jobs can come from, or as many as
    /// one plan can read. The caller adds back what it does not use up.
    pub fn take_claimable(&mut self, count: usize, which: Claimable) -> Vec<TypedHead> {
        let (mut heads, mut are_all_one_at_a_time) = (Vec::new(), true);
        while heads.len() < count
            && let Some(typed) = self.to_claim.take_best(which, &self.types)
        {
            are_all_one_at_a_time &= typed.is_one_at_a_time();
            if heads.len() >= MOST_HEADS_READ_APART && !are_all_one_at_a_time {
                self.to_claim.add(typed);
                break;
            }
            heads.push(typed);
        }
        heads
    }

    pub fn take_alerts(&mut self, count: usize, which: Claimable) -> Vec<TypedHead> {
        std::iter::from_fn(|| self.alerts.take_best(which, &self.types)).take(count).collect()
    }

    pub fn take_to_admit(&mut self, count: usize) -> Vec<TypedHead> {
        std::iter::from_fn(|| self.to_admit.take_best(&self.types)).take(count).collect()
    }

    pub fn take_to_promote(&mut self) -> Option<TypedHead> {
        self.to_promote.take_best(&self.types)
    }

    /// Forgets when a gate is due. Returns the freed locks, which are not due by their rows.
    pub fn take_to_unpark(&mut self) -> BTreeSet<GateName> {
        self.gate_due = None;
        std::mem::take(&mut self.to_unpark)
    }
}

/// The heads of jobs that can be claimed, by the kind of claim that they need.
#[derive(Default)]
struct DueHeads {
    plain: Heads,
    gated: Heads,
}

impl DueHeads {
    fn add(&mut self, typed: TypedHead) {
        match typed.head.stage {
            Stage::Ready | Stage::Gated if typed.needs_gated_claim() => self.gated.add(typed.head),
            Stage::Ready => self.plain.add(typed.head),
            _ => {}
        }
    }

    fn has_any(&self, which: Claimable) -> bool {
        self.plain.best().is_some() || (which == Claimable::All && self.gated.best().is_some())
    }

    fn take_best(&mut self, which: Claimable, types: &JobTypes) -> Option<TypedHead> {
        let gated = self.gated.best().filter(|_| which == Claimable::All);
        let is_gated_first = gated.is_some_and(|gated| self.plain.best().is_none_or(|plain| gated < plain));
        if is_gated_first { self.gated.take_best(types) } else { self.plain.take_best(types) }
    }
}

/// The best known head of each type and stage, best first.
#[derive(Default)]
struct Heads {
    ordered: BTreeSet<Head>,
    ranks: HashMap<(String, Stage), Rank>,
}

impl Heads {
    fn add(&mut self, head: Head) {
        let key = (head.job_type.clone(), head.stage);
        if let Some(&known) = self.ranks.get(&key) {
            if known <= head.rank {
                return;
            }
            self.ordered.remove(&Head { rank: known, ..head.clone() });
        }
        self.ranks.insert(key, head.rank);
        self.ordered.insert(head);
    }

    fn best(&self) -> Option<Rank> {
        self.ordered.first().map(|head| head.rank)
    }

    fn take_best(&mut self, types: &JobTypes) -> Option<TypedHead> {
        let head = self.ordered.pop_first()?;
        self.ranks.remove(&(head.job_type.clone(), head.stage));
        Some(TypedHead { job_type: types.get(&head.job_type)?.clone(), head, freed_lock: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::ids::JobId;
    use crate::testing::{config, identity};

    fn head(name: &str, place: i64) -> Head {
        Head { rank: Rank { place, id: JobId(1) }, job_type: name.into(), stage: Stage::Ready }
    }

    fn index(jobs: &str) -> QueueIndex {
        QueueIndex::new(identity(1), config(jobs).types)
    }

    fn take(index: &mut QueueIndex, count: usize, which: Claimable) -> Vec<Head> {
        index.take_claimable(count, which).into_iter().map(|typed| typed.head).collect()
    }

    #[test]
    fn a_type_keeps_its_best_head_until_that_is_taken() {
        let mut index = index("a\nb");
        index.add_heads([head("a", 5), head("b", 4), head("a", 3), head("b", 9)]);
        assert_eq!(take(&mut index, 1, Claimable::All), [head("a", 3)]);
        index.add_heads([head("a", 7)]);
        assert_eq!(take(&mut index, 9, Claimable::All), [head("b", 4), head("a", 7)]);
    }

    #[test]
    fn plain_and_gated_heads_share_one_order() {
        let mut index = index("a\nb max_running = 1\nc");
        let heads = [head("a", 1), head("b", 2), head("c", 3)];
        index.add_heads(heads.clone());
        assert_eq!(take(&mut index, 9, Claimable::PlainOnly), [head("a", 1), head("c", 3)]);
        index.add_heads(heads.clone());
        assert_eq!(take(&mut index, 9, Claimable::All), heads);
    }

    #[test]
    fn a_type_that_is_paused_or_runs_elsewhere_is_promoted_but_not_claimed() {
        let mut index = index("paused\nfar hosts = ['other']");
        index.set_paused(["paused".to_owned()].into());
        index.add_heads(["paused", "far", "undefined"].map(|name| head(name, 1)));
        assert!(!index.has_work_at(Time(9)));
        index.add_heads([Head { stage: Stage::Delayed, ..head("far", 9) }]);
        assert!(!index.has_work_at(Time(8)) && index.has_work_at(Time(9)));
    }
}
