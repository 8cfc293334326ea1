//! Fair keys, which take turns.
//!
//! The queued jobs of one type, priority and fair key form a *lane*. A node goes round the lanes in the order of
//! their keys, and takes one job from each. It remembers only where it stopped, so nothing about a key is stored, and
//! producers never wait for each other.

use super::rank::place;
use crate::domain::{digest::hash, ids::JobId, job::job_type::JobType, time::Time};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

/// Finding each lane may take a query, so one claim takes no more of a fair type than this.
pub const MOST_FAIR_JOBS_AT_ONCE: usize = 64;
/// Producers choose the priorities, so the places that a node remembers must be bounded.
const MOST_PLACES_KEPT: usize = 10_000;

/// A hash of the key. In the order of the keys themselves, a stream of ever higher ones would keep a round from ending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FairKey(pub i64);

impl FairKey {
    /// Stands for the jobs that were queued in no lane, as before their type had a `fair_key`.
    pub const NONE: Self = Self(0);

    pub fn of(key: &str) -> Self {
        Self((hash(key) >> 1).max(1) as i64)
    }

    /// The stored name of a lane. Those of one type and priority sort as their keys do.
    pub fn lane(self, job_type: &str, priority: i64) -> String {
        format!("lane:{job_type}/{priority}/{:016x}", self.0)
    }
}

/// A job's lane within its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    pub priority: i64,
    pub key: FairKey,
}

impl Lane {
    /// A job that an older node has queued was given no lane's name, and counts as having no key.
    pub fn of(priority: i64, key: Option<FairKey>, is_named: bool) -> Self {
        Self { priority, key: key.filter(|_| is_named).unwrap_or(FairKey::NONE) }
    }
}

/// Where this node stands in its rounds.
#[derive(Default)]
pub struct Turns {
    /// By type and priority.
    last_started: HashMap<(String, i64), FairKey>,
    /// By priority, the fair types that got slots and have not yet given way to a type that is not fair, the latest last.
    served: HashMap<i64, Vec<String>>,
    /// Jobs whose rows were locked. Each would otherwise use up every turn of its lane.
    passed_over: BTreeSet<JobId>,
}

impl Turns {
    pub fn last_started(&self, job_type: &str, priority: i64) -> FairKey {
        self.last_started.get(&(job_type.to_owned(), priority)).copied().unwrap_or_default()
    }

    pub fn note_start(&mut self, job_type: &str, lane: Lane) {
        if self.last_started.len() >= MOST_PLACES_KEPT {
            self.last_started.clear();
        }
        self.last_started.insert((job_type.to_owned(), lane.priority), lane.key);
    }

    /// Set if the type has had its turn, and so competes from the very back of its priority. Other types would otherwise
    /// wait for its whole backlog, which is older.
    pub fn place_when_giving_way(&self, job_type: &str, priority: i64) -> Option<i64> {
        let served_since = self.served.get(&priority)?.iter().rev().position(|name| name == job_type)?;
        Some(place(priority, Time(i64::MAX)) - served_since as i64)
    }

    /// `rivals` are the fair types that had room for a job, and `served` the types and priorities that got slots.
    pub fn note_plan(&mut self, rivals: &[&String], served: &[(&JobType, i64)]) {
        if self.served.len() >= MOST_PLACES_KEPT {
            self.served.clear();
        }
        for (_, priority) in served.iter().filter(|(job_type, _)| !job_type.policy.is_fair) {
            self.served.entry(*priority).and_modify(|names| names.retain(|name| !rivals.contains(&name)));
        }
        for (job_type, priority) in served.iter().filter(|(job_type, _)| job_type.policy.is_fair) {
            let names = self.served.entry(*priority).or_default();
            names.retain(|name| *name != job_type.name);
            names.push(job_type.name.clone());
        }
    }

    pub fn passed_over(&self) -> Vec<JobId> {
        self.passed_over.iter().copied().collect()
    }

    pub fn pass_over(&mut self, job: JobId) {
        self.passed_over.insert(job);
    }

    pub fn try_all_again(&mut self) {
        self.passed_over.clear();
    }

    /// Puts one type's jobs in the order of their turns. Those of each lane must come oldest first.
    pub fn deal<T>(&self, job_type: &str, jobs: Vec<T>, lane_of: impl Fn(&T) -> Lane) -> Vec<T> {
        let mut dealt_from = HashMap::<Lane, usize>::new();
        let with_turn = |job: T| {
            let lane = lane_of(&job);
            let round = *dealt_from.entry(lane).and_modify(|count| *count += 1).or_default();
            let has_had_turn = lane.key <= self.last_started(job_type, lane.priority);
            ((-lane.priority, round, has_had_turn, lane.key), job)
        };
        let mut dealt: Vec<_> = jobs.into_iter().map(with_turn).collect();
        dealt.sort_by_key(|(turn, _)| *turn);
        dealt.into_iter().map(|(_, job)| job).collect()
    }
}

/// The keys in the order of one round that begins after `last`. Each range leaves out its start and has its end.
pub fn round_after(last: FairKey) -> [Range<FairKey>; 2] {
    [last..FairKey(i64::MAX), FairKey::NONE..last]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_goes_on_after_the_last_key_and_priority_comes_first() {
        let lane = |priority, key| Lane { priority, key: FairKey(key) };
        let mut turns = Turns::default();
        turns.note_start("a", lane(0, 2));
        let jobs = vec![(0, 1), (0, 1), (0, 1), (0, 2), (0, 2), (0, 3), (5, 2)];
        let dealt = turns.deal("a", jobs, |(priority, key)| lane(*priority, *key));
        assert_eq!(dealt, [(5, 2), (0, 3), (0, 1), (0, 2), (0, 1), (0, 2), (0, 1)]);
    }

    #[test]
    fn lanes_sort_as_their_keys_do() {
        assert!([0, 9, 10, 1 << 40, i64::MAX].map(|key| FairKey(key).lane("a", -1)).is_sorted());
    }
}
