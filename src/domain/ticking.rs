//! Moves a schedule's cursor: what becomes of each tick between where it stands and now.

use super::catch_up::{CatchUp, Span};
use super::cluster::{Cluster, Definition, Edition};
use super::job_type::JobType;
use super::schedule::Schedule;
use super::state::Reason;
use super::time::Time;
use std::sync::Arc;

/// This node's view of one stored cursor. A type has a shared one, and one for each host.
#[derive(Clone, Debug)]
pub struct Cursor {
    pub name: String,
    pub type_name: String,
    /// `None` once a reload has removed the type.
    pub job_type: Option<Arc<JobType>>,
    pub host: String,
    pub is_per_host: bool,
    /// Off if the type's ticks belong to its other cursor.
    pub definition: Definition,
    pub edition: Edition,
    /// Where hosts share only Redis: what that granted this host.
    pub share: Option<Share>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    /// Ticks after `from`, up to `until`, are this host's. Earlier ones are not.
    pub from: Time,
    pub until: Time,
    pub now: Time,
    /// Why the ticks up to `from` do not run here.
    pub excuse: (Reason, String),
    /// Whether Redis's cursor was following this same definition.
    pub is_continued: bool,
    /// Whether some host holds the type's overlap lock.
    pub is_running: bool,
}

/// Where a stored cursor stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub definition: Definition,
    pub loaded_at: Time,
    pub handled_until: Time,
}

/// What firing did for a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handled {
    Until(Time),
    /// Ticks of the definition before this one are still to come.
    Partly,
    /// Another node's newer definition is in force.
    Yielded,
}

/// A type's latest pause, by the database's clock.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub began: Time,
    pub ended: Option<Time>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Run(Time),
    Skip { span: Span, reason: Reason, detail: String },
}

impl Step {
    pub fn skip_runs(steps: &mut [Self], detail: &str) {
        for step in steps {
            if let Self::Run(first) = *step {
                *step = Self::Skip {
                    span: Span { first, count: 1 },
                    reason: Reason::Overlap,
                    detail: detail.to_owned(),
                };
            }
        }
    }
}

impl Cursor {
    /// Both cursors of a type.
    pub fn pair(name: &str, job_type: Option<&Arc<JobType>>, edition: &Edition, host: &str) -> [Self; 2] {
        [false, true].map(|is_per_host| Self {
            name: if is_per_host { format!("{name}@{host}") } else { name.to_owned() },
            type_name: name.to_owned(),
            job_type: job_type.cloned(),
            host: host.to_owned(),
            is_per_host,
            definition: Some(edition.definition.clone())
                .filter(|it| it.is_per_host() == is_per_host)
                .unwrap_or_default(),
            edition: edition.clone(),
            share: None,
        })
    }

    pub fn host_scope(&self) -> Option<&str> {
        self.is_per_host.then_some(&self.host)
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        let timing = self.job_type.as_ref()?.timing.as_ref()?;
        (!self.definition.is_off()).then_some(&timing.schedule)
    }

    /// A node that dropped a type leaves its schedule to any node that still has it.
    pub fn is_in_force(&self, cluster: &Cluster) -> bool {
        match self.job_type {
            Some(_) => cluster.is_in_force(&self.type_name, &self.host, &self.edition),
            None => {
                !cluster.holders(&self.type_name).any(|(node, _)| !self.is_per_host || node.host == self.host)
            }
        }
    }

    /// The time by which ticks are judged, given the database's.
    pub fn clock(&self, now: Time) -> Time {
        self.share.as_ref().map_or(now, |share| share.now)
    }

    /// Whether Redis has granted less than up to now.
    pub fn is_held_back(&self) -> bool {
        self.share.as_ref().is_some_and(|share| share.until < share.now)
    }

    /// Where a cursor that has never been stored starts.
    pub fn beginning(&self) -> Time {
        let inherited = self.share.as_ref().filter(|share| share.is_continued && share.from < share.until);
        inherited.map_or(self.edition.loaded_at, |share| share.from.min(self.edition.loaded_at))
    }

    pub fn advance(&self, stored: &Position, pause: Option<Pause>, now: Time) -> (Vec<Step>, Position) {
        let until = self.share.as_ref().map_or(now, |share| share.until);
        let (mut steps, mut position) = (Vec::new(), stored.clone());
        if stored.definition != self.definition {
            // An edit counts from its loading. An older definition that is back in force counts from now.
            let loaded_at = self.edition.loaded_at;
            let switch = if loaded_at > stored.loaded_at { loaded_at.min(until) } else { until };
            let handled = match stored.definition.schedule() {
                Some(old) => self.settle(&old, stored.handled_until..switch, pause, now, &mut steps),
                None => switch.max(stored.handled_until),
            };
            if handled < switch || (self.is_held_back() && until < loaded_at) {
                return (steps, Position { handled_until: handled, ..position });
            }
            position = Position { definition: self.definition.clone(), loaded_at, handled_until: handled };
        }
        if let Some(schedule) = self.schedule() {
            position.handled_until =
                self.settle(schedule, position.handled_until..until, pause, now, &mut steps);
        }
        (steps, position)
    }

    /// Accounts for the ticks after the start of `range`, up to its end or as far as one step goes.
    fn settle(
        &self,
        schedule: &Schedule,
        range: std::ops::Range<Time>,
        pause: Option<Pause>,
        now: Time,
        steps: &mut Vec<Step>,
    ) -> Time {
        let (mut from, until) = (range.start, range.end.max(range.start));
        let timing =
            self.job_type.as_ref().and_then(|job_type| job_type.timing.as_ref()).filter(|it| it.enabled);
        let shared = self.share.as_ref().map(|share| (share.from, Some(share.excuse.clone())));
        let on_clock = |at: Time| self.clock(now) - now.since(at);
        let paused = pause.into_iter().flat_map(|Pause { began, ended }| {
            let why = (Reason::Paused, format!("{} was paused", self.type_name));
            [(on_clock(began), None), (ended.map_or(until, on_clock), Some(why))]
        });
        // Each stretch has its end, and the reason why its ticks do not run, if there is one.
        for (to, excuse) in shared.into_iter().chain(paused).chain([(until, None)]) {
            let to = to.clamp(from, until);
            let is_superseded = timing.is_some_and(|timing| timing.catch_up.mode != CatchUp::All)
                && schedule.next(to).is_some_and(|later| later <= until);
            let superseded = || (Reason::Missed, "no node fired it before a later tick was due".to_owned());
            let excuse = excuse.or(is_superseded.then(superseded));
            if let (Some(timing), None) = (timing, &excuse) {
                let plan = timing.catch_up.plan(schedule, from, to, self.clock(now));
                let missed = |span| Step::Skip {
                    span,
                    reason: Reason::Missed,
                    detail: timing.catch_up.why_missed(&plan),
                };
                steps.extend(plan.missed.map(missed));
                steps.extend(plan.run.iter().copied().map(Step::Run));
                if plan.until < to {
                    return plan.until;
                }
            } else {
                let off =
                    || (Reason::Missed, "the schedule was turned off before a node fired it".to_owned());
                let (reason, detail) = excuse.unwrap_or_else(off);
                steps.extend(Span::of(schedule, from, to).map(|span| Step::Skip { span, reason, detail }));
            }
            from = to;
        }
        until
    }
}
