//! Where the due jobs begin: what a node knows of the queue between two looks at it.

use super::ids::JobId;
use super::job_type::JobType;
use super::state::Stage;
use super::time::Time;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};

pub const MAX_PRIORITY: i64 = 1_000_000;
/// The low bits of a place hold the due time, up to the year 2248.
pub const PLACES_PER_PRIORITY: i64 = 1 << 43;

/// Higher priority first, then oldest first, as one number that every database can index.
pub fn place(priority: i64, ready_at: Time) -> i64 {
    ready_at.0.clamp(0, PLACES_PER_PRIORITY - 1) - priority * PLACES_PER_PRIORITY
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub place: i64,
    pub id: JobId,
}

impl Rank {
    pub const fn at(place: i64) -> Self {
        Self { place, id: JobId(0) }
    }
}

/// No job of this type and stage ranks before `rank`. Reading from there skips the dead index entries
/// of jobs already taken.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Head {
    pub rank: Rank,
    pub job_type: String,
    pub stage: Stage,
}

impl Head {
    /// Whether its jobs must pass gates, rather than being claimed straight away.
    pub fn is_gated(&self, job_type: &JobType) -> bool {
        self.stage == Stage::Gated || job_type.is_gated()
    }
}

/// Tells nodes that there is work; a head of stage `Parked` says when a gate is due.
/// Losing one costs a poll, never a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wake {
    pub heads: Vec<Head>,
    /// Something else changed: look at the whole queue.
    pub survey: bool,
}

impl Wake {
    const MOST_SENT: usize = 16;
    pub fn survey() -> Self {
        Self { heads: Vec::new(), survey: true }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty() && !self.survey
    }

    /// Keeps one head for a run of jobs of a few types.
    pub fn add(&mut self, head: Head) {
        let mut recent = self.heads.iter_mut().rev().take(Self::MOST_SENT);
        match recent.find(|known| known.stage == head.stage && known.job_type == head.job_type) {
            Some(known) => known.rank = known.rank.min(head.rank),
            None => self.heads.push(head),
        }
    }

    /// Small enough to send to other nodes.
    pub fn abridged(&self) -> Self {
        if self.heads.len() > Self::MOST_SENT { Self::survey() } else { self.clone() }
    }
}

/// The best known head of each type, best first.
#[derive(Debug, Default)]
pub struct Frontier {
    ordered: BTreeSet<Head>,
    ranks: HashMap<(String, Stage), Rank>,
}

impl Frontier {
    pub fn is_empty(&self) -> bool {
        self.ordered.is_empty()
    }

    pub fn offer(&mut self, head: Head) {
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

    /// Removes the best heads. The best `count` jobs can only come from those.
    pub fn take(&mut self, count: usize) -> Vec<Head> {
        let heads: Vec<Head> = std::iter::from_fn(|| self.ordered.pop_first()).take(count).collect();
        for head in &heads {
            self.ranks.remove(&(head.job_type.clone(), head.stage));
        }
        heads
    }

    pub fn best(&self) -> Option<Rank> {
        self.ordered.first().map(|head| head.rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priority_outranks_any_age() {
        assert!(place(1, Time(i64::MAX)) < place(0, Time(0)));
        assert!(place(MAX_PRIORITY, Time(-5)) < place(-MAX_PRIORITY, Time(i64::MAX)));
    }

    #[test]
    fn a_head_only_moves_back_until_it_is_taken() {
        let head =
            |name: &str, place| Head { rank: Rank::at(place), job_type: name.into(), stage: Stage::Ready };
        let mut frontier = Frontier::default();
        [head("a", 5), head("b", 4), head("a", 3), head("b", 9)]
            .into_iter()
            .for_each(|head| frontier.offer(head));
        assert_eq!(frontier.take(1), [head("a", 3)]);
        frontier.offer(head("a", 7));
        assert_eq!(frontier.take(9), [head("b", 4), head("a", 7)]);
    }
}
