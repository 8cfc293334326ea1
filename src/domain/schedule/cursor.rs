//! Cursors: how each tick happens once, with no leader among the nodes.
//!
//! # Model
//!
//! A schedule has a stored cursor, whose `handled_until` says how far its ticks have been dealt with. To
//! *fire*, a node locks the cursor's row, gives each tick between there and now a [`TickAction`], writes the
//! jobs and skip records, and moves the cursor, all in one transaction. A lock alone would not do: a quick job
//! would free it before a slower node arrived.
//!
//! ```text
//!   ──┬────┬────┬────┬────┬────┬────┬──▶ ticks
//!          ▲    skip skip run  ▲
//!    handled_until            now
//! ```
//!
//! A run-time schedule keeps its cursor in its own row. Under `per_host`, each host has a cursor of its own.
//! Where hosts share only Redis, each has its cursors in
//! its own database, and first asks a cursor in Redis which ticks it has won: see [`WonTicks`].
//!
//! # Invariants
//!
//! 1. A cursor only moves forward, so a clock that is set back repeats no tick. Only `cronce rewind` moves it back.
//! 2. Each tick that it passes becomes one job, or is counted in one skip record.
//! 3. A cursor follows one version of its schedule. The version *in force* is the newest that a live node
//!    holds. Only such a node switches the cursor to it, and only after the old version's ticks up to the
//!    edit are handled. So an edit never fires for the past.

use super::catch_up::{CatchUp, CatchUpRule, TickSpan};
use super::configured::Schedule;
use super::skip::SkipReason;
use super::spec::{ScheduleSpec, ScheduleVersion};
use super::timetable::Timetable;
use crate::domain::cluster::{Cluster, scoped_name};
use crate::domain::job::new_job::{NewJob, Tick};
use crate::domain::time::Time;
use std::{ops::Range, sync::Arc};

/// One stored cursor, as this node wants to move it.
#[derive(Clone, Debug)]
pub struct Cursor {
    /// The schedule's name, with `@HOST` if the cursor is this host's own.
    pub name: String,
    pub type_name: String,
    /// The host, if the cursor is this host's own.
    pub host: Option<String>,
    /// Set for a run-time schedule.
    pub key: Option<String>,
    pub ends_at: Option<Time>,
    /// `None` if this node's config gives the type no schedule.
    pub schedule: Option<Arc<Schedule>>,
    /// The version that this node loaded.
    pub version: ScheduleVersion,
    /// Whether a reload has removed the whole type from this node.
    pub is_type_removed: bool,
    /// Set for one firing, where hosts share only Redis.
    pub won: Option<WonTicks>,
}

/// The ticks that Redis has given this host: those after `from`, up to and including `until`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WonTicks {
    pub from: Time,
    pub until: Time,
    /// Redis's clock, by which those hosts judge all ticks.
    pub now: Time,
    /// Why the ticks up to `from` do not run on this host.
    pub skip_reason: SkipReason,
    /// Whether the cursor in Redis was already following this node's spec.
    pub is_same_spec: bool,
    /// Whether some host holds the type's overlap lock.
    pub is_running: bool,
}

/// What a cursor's row says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CursorState {
    pub version: ScheduleVersion,
    pub handled_until: Time,
}

impl CursorState {
    /// The first tick that is not handled yet. There is none if the schedule is off.
    pub fn next_tick(&self) -> Option<Time> {
        self.version.spec.timetable()?.next(self.handled_until)
    }
}

/// How far one firing took a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CursorProgress {
    HandledUntil(Time),
    /// Ticks of the version before an edit remain, so it must be fired again at once.
    BehindEdit,
    /// Another node's newer version is in force.
    Yielded,
    /// The database refused this cursor's firing, though it may have taken others.
    Refused,
}

/// A type's latest pause, by the database's clock.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub began: Time,
    pub ended: Option<Time>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum TickAction {
    Run(Time),
    Skip(TickSpan, SkipReason),
}

/// What one firing is to write.
pub struct CursorMove {
    /// In the order of their ticks.
    pub actions: Vec<TickAction>,
    pub state: CursorState,
}

impl Cursor {
    /// The cursor of a schedule that all hosts share.
    pub fn shared(type_name: &str, schedule: Option<Arc<Schedule>>, version: ScheduleVersion) -> Self {
        Self {
            name: schedule.as_ref().map_or(type_name, |schedule| &schedule.name).to_owned(),
            type_name: type_name.to_owned(),
            host: None,
            key: None,
            ends_at: None,
            schedule,
            version,
            is_type_removed: false,
            won: None,
        }
    }

    /// The same schedule's cursor for one host. A node moves both, since an edit may change `per_host`.
    pub fn for_host(&self, host: &str) -> Self {
        Self { name: scoped_name(&self.name, Some(host)), host: Some(host.to_owned()), ..self.clone() }
    }

    /// The spec that this cursor is to follow. It is off if the ticks belong to the schedule's other cursor.
    pub fn spec(&self) -> &ScheduleSpec {
        if self.version.spec.is_per_host() == self.host.is_some() {
            &self.version.spec
        } else {
            &ScheduleSpec::Off
        }
    }

    pub fn timetable(&self) -> Option<&Timetable> {
        self.schedule.as_ref().filter(|_| !self.spec().is_off()).map(|schedule| &schedule.timetable)
    }

    /// Whether the node on `host` may switch the cursor to its own version.
    pub fn is_in_force(&self, cluster: &Cluster, host: &str) -> bool {
        if !self.is_type_removed {
            return cluster.is_in_force(&self.type_name, host, &self.version);
        }
        // A node that has dropped a type leaves its schedule to any node that still has it.
        !cluster.firing_nodes(&self.type_name).any(|(node, _)| self.host.is_none() || node.host == host)
    }

    /// The time by which ticks are judged, when the database's clock says `now`.
    pub fn tick_clock(&self, now: Time) -> Time {
        self.won.as_ref().map_or(now, |won| won.now)
    }

    /// The job for a tick, or why there is none.
    pub fn job_for(&self, tick: Time, now: Time) -> Result<NewJob, SkipReason> {
        let schedule = self.schedule.as_ref().ok_or(SkipReason::TurnedOff)?;
        let at = now - self.tick_clock(now).since(tick);
        let tick = Tick { at: tick, schedule_key: self.key.clone(), is_backfill: false };
        schedule
            .job_for(tick, at, self.host.as_deref())
            .map_err(|invalid| SkipReason::Invalid(invalid.to_string()))
    }

    /// The type's rule, with `start_within` counted from the end of this cursor's jitter.
    fn catch_up(&self) -> Option<CatchUpRule> {
        let job_type = &self.schedule.as_ref().filter(|schedule| schedule.enabled)?.job_type;
        let share = job_type.jitter_share(self.key.as_deref(), self.host.as_deref());
        let start_within = job_type.catch_up.start_within.map(|within| within + share);
        Some(CatchUpRule { start_within, ..job_type.catch_up })
    }

    /// The state of a cursor that is stored for the first time.
    pub fn first_state(&self) -> CursorState {
        let loaded_at = self.version.loaded_at;
        // A new host may win ticks from before it loaded the schedule, if other hosts had it then.
        let inherited = self.won.as_ref().filter(|won| won.is_same_spec && won.from < won.until);
        CursorState {
            version: self.followed_version(),
            handled_until: inherited.map_or(loaded_at, |won| won.from.min(loaded_at)),
        }
    }

    pub fn is_edit_of(&self, stored: &CursorState) -> bool {
        stored.version.spec != *self.spec()
    }

    /// Decides what happens to each due tick, and where the cursor then stands.
    pub fn advance(&self, stored: &CursorState, pause: Option<Pause>, now: Time) -> CursorMove {
        let until = self.won.as_ref().map_or(now, |won| won.until);
        let until = self.ends_at.map_or(until, |end| end.min(until));
        let mut firing = Firing { cursor: self, pause, now, actions: Vec::new() };
        let mut state = stored.clone();
        if self.is_edit_of(stored) {
            // A newer version takes over at the time when it was loaded. An older one, back in force because the
            // newer one's nodes have left, takes over now.
            let loaded_at = self.version.loaded_at;
            let switch_at = if loaded_at > stored.version.loaded_at { loaded_at.min(until) } else { until };
            state.handled_until = match stored.version.spec.timetable() {
                Some(old) => firing.handle(&old, stored.handled_until..switch_at),
                None => switch_at.max(stored.handled_until),
            };
            if state.handled_until < switch_at || (self.redis_follows_newer_version() && until < loaded_at) {
                return CursorMove { actions: firing.actions, state };
            }
            state.version = self.followed_version();
        }
        if let Some(timetable) = self.timetable() {
            state.handled_until = firing.handle(timetable, state.handled_until..until);
        }
        CursorMove { actions: firing.actions, state }
    }

    pub fn progress(&self, after: &CursorState) -> CursorProgress {
        if self.redis_follows_newer_version() {
            CursorProgress::Yielded
        } else if self.is_edit_of(after) {
            CursorProgress::BehindEdit
        } else {
            CursorProgress::HandledUntil(after.handled_until)
        }
    }

    fn followed_version(&self) -> ScheduleVersion {
        ScheduleVersion { spec: self.spec().clone(), loaded_at: self.version.loaded_at }
    }

    /// Redis gives a span that ends before now only while its cursor follows another host's newer version.
    fn redis_follows_newer_version(&self) -> bool {
        self.won.as_ref().is_some_and(|won| won.until < won.now)
    }
}

/// Collects the actions of one firing of one cursor.
struct Firing<'a> {
    cursor: &'a Cursor,
    pause: Option<Pause>,
    now: Time,
    actions: Vec<TickAction>,
}

/// A stretch of time that begins where the one before it ends, and whose ticks are all treated alike.
struct Period {
    end: Time,
    skip_reason: Option<SkipReason>,
}

impl Firing<'_> {
    /// Handles the ticks after the start of `range`, up to and including its end. Returns how far it got,
    /// which is less if there were too many ticks to run at once.
    fn handle(&mut self, timetable: &Timetable, range: Range<Time>) -> Time {
        let until = range.end.max(range.start);
        let catch_up = self.cursor.catch_up();
        let mut from = range.start;
        for period in self.periods(until) {
            let end = period.end.clamp(from, until);
            let has_later_tick = timetable.next(end).is_some_and(|later| later <= until);
            match (period.skip_reason, catch_up) {
                (Some(reason), _) => self.skip(TickSpan::of(timetable, from, end), reason),
                (None, None) => self.skip(TickSpan::of(timetable, from, end), SkipReason::TurnedOff),
                (None, Some(rule)) if rule.mode != CatchUp::All && has_later_tick => {
                    self.skip(TickSpan::of(timetable, from, end), SkipReason::LaterTickDue(None));
                }
                (None, Some(rule)) => {
                    let plan = rule.plan(timetable, from, end, self.cursor.tick_clock(self.now));
                    self.skip(plan.missed, rule.why_missed(&plan));
                    self.actions.extend(plan.run.into_iter().map(TickAction::Run));
                    if plan.until < end {
                        return plan.until;
                    }
                }
            }
            from = end;
        }
        until
    }

    /// Splits the time up to `until` into what other hosts won, the time before a pause, the pause, and the rest.
    fn periods(&self, until: Time) -> Vec<Period> {
        let mut periods = Vec::new();
        if let Some(won) = &self.cursor.won {
            periods.push(Period { end: won.from, skip_reason: Some(won.skip_reason.clone()) });
        }
        if let Some(Pause { began, ended }) = self.pause {
            let on_tick_clock = |at: Time| self.cursor.tick_clock(self.now) - self.now.since(at);
            periods.push(Period { end: on_tick_clock(began), skip_reason: None });
            periods.push(Period {
                end: ended.map_or(until, on_tick_clock),
                skip_reason: Some(SkipReason::Paused),
            });
        }
        periods.push(Period { end: until, skip_reason: None });
        periods
    }

    fn skip(&mut self, ticks: Option<TickSpan>, reason: SkipReason) {
        if let Some(ticks) = ticks {
            self.actions.push(TickAction::Skip(ticks, reason));
        }
    }
}
