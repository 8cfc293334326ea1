//! Schedules that applications make at run time, each under a key.
//!
//! Such a schedule is a row that holds its own [cursor](super::cursor), so nodes keep nothing of it in memory and never
//! disagree on it. Whoever changes its timing first deals with the ticks that the old timing owes, under the row's lock.

use super::catch_up::TickSpan;
use super::configured::Schedule;
use super::cursor::{Cursor, CursorMove, CursorState, Pause, TickAction};
use super::{skip::SkipReason, spec::ScheduleVersion, timetable::Timetable};
use crate::domain::job::job_type::{JobType, check_name};
use crate::domain::job::{payload::Payload, template::MAX_KEY_BYTES};
use crate::domain::time::{Time, parse_zone, zone_name};
use std::{fmt, sync::Arc};

const MAX_EXPRESSION_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduleId {
    pub job_type: String,
    pub key: String,
}

impl ScheduleId {
    /// The key travels in a URL, a header and an environment variable, and must arrive unchanged.
    pub fn new(job_type: &str, key: &str) -> Result<Self, String> {
        check_name(job_type)?;
        if key.len() > MAX_KEY_BYTES {
            Err("the schedule's key is past the limit of 1 KiB".to_owned())
        } else if matches!(key, "" | "." | "..") || key.trim() != key || key.chars().any(char::is_control) {
            Err("a schedule's key must not be empty, `.` or `..`, begin or end with a space, or contain control characters"
                .to_owned())
        } else {
            Ok(Self { job_type: job_type.to_owned(), key: key.to_owned() })
        }
    }

    /// No type's name has a slash.
    pub fn stored(&self) -> String {
        format!("{}/{}", self.job_type, self.key)
    }

    pub fn from_stored(name: &str) -> Self {
        let (job_type, key) = name.split_once('/').unwrap_or((name, ""));
        Self { job_type: job_type.to_owned(), key: key.to_owned() }
    }
}

impl fmt::Display for ScheduleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "schedule {:?} of {}", self.key, self.job_type)
    }
}

/// When a schedule ticks. A tick may fall on either end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timing {
    pub expression: String,
    pub zone: String,
    pub starts_at: Option<Time>,
    pub ends_at: Option<Time>,
}

impl Timing {
    /// The expression and zone get one spelling, so that a request in another is no change.
    pub fn new(expression: &str, zone: &str) -> Result<Self, String> {
        if expression.len() > MAX_EXPRESSION_BYTES || zone.len() > MAX_EXPRESSION_BYTES {
            return Err("`schedule` and `timezone` each have a limit of 1 KiB".to_owned());
        }
        let timetable = parse(expression, zone)?;
        let (expression, zone) = (timetable.expression().to_owned(), zone_name(timetable.zone()).to_owned());
        Ok(Self { expression, zone, starts_at: None, ends_at: None })
    }

    pub fn between(self, starts_at: Option<Time>, ends_at: Option<Time>) -> Result<Self, String> {
        if starts_at.zip(ends_at).is_some_and(|(start, end)| end < start) {
            return Err("`ends_at` is before `starts_at`".to_owned());
        }
        Ok(Self { starts_at, ends_at, ..self })
    }

    /// It fails for what a build with other zone data has stored.
    pub fn timetable(&self) -> Result<Timetable, String> {
        parse(&self.expression, &self.zone)
    }

    pub fn ticks(&self, timetable: &Timetable, after: Time) -> impl Iterator<Item = Time> {
        timetable
            .ticks(self.counting_from(after))
            .take_while(|tick| self.ends_at.is_none_or(|end| *tick <= end))
    }

    pub fn next_tick(&self, after: Time) -> Option<Time> {
        self.ticks(&self.timetable().ok()?, after).next()
    }

    fn counting_from(&self, handled_until: Time) -> Time {
        self.starts_at.map_or(handled_until, |start| handled_until.max(Time(start.0 - 1)))
    }
}

fn parse(expression: &str, zone: &str) -> Result<Timetable, String> {
    let zone = parse_zone(zone).map_err(|problem| format!("timezone: {problem}"))?;
    match Timetable::parse_even_if_it_never_fires(expression, zone) {
        Ok(timetable) if timetable.ever_fires() => Ok(timetable),
        Ok(_) => Err("schedule: it never fires, since no date matches its day and month fields".to_owned()),
        Err(problem) => Err(format!("schedule: {problem}")),
    }
}

#[derive(Clone, Debug)]
pub struct RuntimeSchedule {
    pub id: ScheduleId,
    pub timing: Timing,
    pub payload: Payload,
    pub is_paused: bool,
    /// Every tick up to here is accounted for.
    pub handled_until: Time,
}

impl RuntimeSchedule {
    pub fn is_same_as(&self, timing: &Timing, payload: &Payload) -> bool {
        self.timing == *timing && self.payload.as_str() == payload.as_str()
    }

    /// With no type, the cursor can only record skipped ticks.
    pub fn cursor(&self, job_type: Option<&Arc<JobType>>, timetable: Timetable) -> Cursor {
        let name = self.id.stored();
        let schedule = job_type.map(|job_type| {
            let (name, job_type, payload) = (name.clone(), job_type.clone(), self.payload.clone());
            Arc::new(Schedule { name, job_type, timetable, payload, enabled: true })
        });
        let spec = schedule.as_ref().map(|schedule| schedule.spec()).unwrap_or_default();
        let version = ScheduleVersion { spec, loaded_at: Time::default() };
        Cursor {
            name,
            key: Some(self.id.key.clone()),
            ends_at: self.timing.ends_at,
            ..Cursor::shared(&self.id.job_type, schedule, version)
        }
    }

    /// Decides what happens to each due tick. `cursor` is this schedule's, and `pause` its type's.
    pub fn advance(&self, cursor: &Cursor, pause: Option<Pause>, now: Time) -> (Vec<TickAction>, Time) {
        if let Some(timetable) = cursor.timetable().filter(|_| self.is_paused) {
            return (self.skip_due_ticks(timetable, SkipReason::KeyPaused, now), now.max(self.handled_until));
        }
        let from = self.timing.counting_from(self.handled_until);
        let stored = CursorState { version: cursor.version.clone(), handled_until: from };
        let CursorMove { actions, state } = cursor.advance(&stored, pause, now);
        // The time before `starts_at` is not handled yet, since a new timing may have ticks in it.
        (actions, state.handled_until.min(now).max(self.handled_until))
    }

    pub fn skip_due_ticks(&self, timetable: &Timetable, reason: SkipReason, now: Time) -> Vec<TickAction> {
        let until = self.timing.ends_at.map_or(now, |end| end.min(now));
        let due = TickSpan::of(timetable, self.timing.counting_from(self.handled_until), until);
        due.map(|ticks| TickAction::Skip(ticks, reason)).into_iter().collect()
    }
}
