//! What the Dispatcher knows of the queue, sorted by what it has to do about it.

use crate::domain::clock::Clock;
use crate::domain::cluster::Identity;
use crate::domain::frontier::{Frontier, Head};
use crate::domain::job_type::{JobType, JobTypes};
use crate::domain::{state::Stage, time::Time};
use std::{collections::HashSet, sync::Arc};

pub struct Outlook {
    node: Arc<Identity>,
    pub types: Arc<JobTypes>,
    pub paused: HashSet<String>,
    pub clock: Clock,
    pub inserted: Frontier,
    pub delayed: Frontier,
    pub next_gate: Option<Time>,
    plain: Frontier,
    gated: Frontier,
}

impl Outlook {
    pub fn new(node: Arc<Identity>) -> Self {
        Self {
            node,
            types: Arc::default(),
            paused: HashSet::new(),
            clock: Clock::default(),
            inserted: Frontier::default(),
            delayed: Frontier::default(),
            next_gate: None,
            plain: Frontier::default(),
            gated: Frontier::default(),
        }
    }

    /// The next survey fills in the rest.
    pub fn load(&mut self, types: Arc<JobTypes>) {
        *self = Self { types, clock: self.clock, ..Self::new(self.node.clone()) };
    }

    /// Any node that defines a type admits and promotes its jobs; only one that runs it claims them.
    pub fn offer(&mut self, heads: impl IntoIterator<Item = Head>) {
        for head in heads {
            match (head.stage, self.types.get(&head.job_type)) {
                (Stage::Parked, _) => {
                    self.next_gate = self.next_gate.into_iter().chain([Time(head.rank.place)]).min()
                }
                (Stage::New, Some(_)) => self.inserted.offer(head),
                (Stage::Delayed, Some(_)) => self.delayed.offer(head),
                (Stage::Ready | Stage::Gated, Some(it))
                    if self.node.runs(it) && !self.paused.contains(&it.name) =>
                {
                    if head.is_gated(it) { &mut self.gated } else { &mut self.plain }.offer(head);
                }
                _ => {}
            }
        }
    }

    pub fn has_claimable(&self, with_gated: bool) -> bool {
        !self.plain.is_empty() || (with_gated && !self.gated.is_empty())
    }

    /// Removes the best heads. What a round does not use up, it offers again.
    pub fn take_claimable(&mut self, count: usize, with_gated: bool) -> Vec<(Head, Arc<JobType>)> {
        let best = || match (self.plain.best(), self.gated.best().filter(|_| with_gated)) {
            (plain, Some(gated)) if plain.is_none_or(|plain| gated < plain) => self.gated.take(1).pop(),
            _ => self.plain.take(1).pop(),
        };
        let heads = std::iter::from_fn(best).take(count);
        heads
            .filter_map(|head| self.types.get(&head.job_type).map(|job_type| (head, job_type.clone())))
            .collect()
    }

    pub fn next_promotion(&self) -> Option<Time> {
        self.delayed.best().map(|rank| Time(rank.place))
    }

    pub fn has_work_now(&self) -> bool {
        let is_due = |at: Option<Time>| at.is_some_and(|at| at <= self.clock.now());
        self.has_claimable(true)
            || !self.inserted.is_empty()
            || is_due(self.next_promotion())
            || is_due(self.next_gate)
    }
}
