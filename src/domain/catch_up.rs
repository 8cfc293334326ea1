//! Which of a schedule's due ticks run, and which are recorded as missed.

use super::schedule::Schedule;
use super::time::{Time, brief};
use super::words::word_enum;
use std::time::Duration;

/// Keeps one transaction short under `catch_up = "all"`; the rest follows at once.
const MOST_AT_ONCE: usize = 500;
const LATE_UNDER_NONE: Duration = Duration::from_millis(59_999);

word_enum! { CatchUp { Latest = "latest", All = "all", None = "none" } }

#[derive(Clone, Copy, Debug)]
pub struct CatchUpRule {
    pub mode: CatchUp,
    pub window: Duration,
    pub start_within: Option<Duration>,
}

/// Consecutive ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: Time,
    pub count: i64,
}

impl Span {
    /// The ticks after `after`, up to and including `until`.
    pub fn of(schedule: &Schedule, after: Time, until: Time) -> Option<Self> {
        let first = schedule.next(after).filter(|first| *first <= until)?;
        Some(Self { first, count: schedule.count(after, until) })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    pub missed: Option<Span>,
    pub run: Vec<Time>,
    /// Every tick up to here is in the plan.
    pub until: Time,
}

impl CatchUpRule {
    /// The greatest lateness at which a tick still runs, and the setting that says so.
    fn patience(&self) -> (Duration, &'static str) {
        let none = (self.mode == CatchUp::None).then_some((LATE_UNDER_NONE, "catch_up = \"none\""));
        let start_within = self.start_within.map(|limit| (limit, "start_within"));
        [none, start_within].into_iter().flatten().fold((self.window, "catch_up_window"), Ord::min)
    }

    /// Plans the ticks in `(after, until]`, as seen at `now`.
    pub fn plan(&self, schedule: &Schedule, after: Time, until: Time, now: Time) -> Plan {
        let from = after.max(now - self.patience().0 - Duration::from_millis(1));
        let run: Vec<Time> = match self.mode {
            CatchUp::All => {
                schedule.ticks(from).take_while(|tick| *tick <= until).take(MOST_AT_ONCE).collect()
            }
            CatchUp::Latest | CatchUp::None => schedule.latest(from, until).into_iter().collect(),
        };
        let missed_until = run.first().map_or(until, |first| Time(first.0 - 1));
        let until = run.get(MOST_AT_ONCE - 1).copied().unwrap_or(until);
        Plan { missed: Span::of(schedule, after, missed_until), run, until }
    }

    pub fn why_missed(&self, plan: &Plan) -> String {
        if self.mode == CatchUp::All || plan.run.is_empty() {
            let (limit, setting) = self.patience();
            format!("no node fired it within {} ({setting})", brief(limit + Duration::from_millis(1)))
        } else {
            format!("no node fired it before a later tick was due (catch_up = \"{}\")", self.mode)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::tz::TimeZone;

    const DAY: i64 = 86_400;

    fn plan(expression: &str, mode: CatchUp, after: i64, now: i64) -> Plan {
        let rule = CatchUpRule { mode, window: Duration::from_secs(DAY as u64), start_within: None };
        let now = Time::from_seconds(now);
        rule.plan(&Schedule::parse(expression, TimeZone::UTC).unwrap(), Time::from_seconds(after), now, now)
    }

    #[test]
    fn a_month_of_seconds_is_one_record_and_one_run() {
        let plan = plan("* * * * * *", CatchUp::Latest, 0, 30 * DAY);
        assert_eq!(plan.missed, Some(Span { first: Time(1000), count: 30 * DAY - 1 }));
        assert_eq!(plan.run, [Time::from_seconds(30 * DAY)]);
    }

    #[test]
    fn all_runs_the_window_in_bounded_steps() {
        let plan = plan("* * * * * *", CatchUp::All, 0, 30 * DAY);
        assert_eq!(plan.missed.unwrap().count, 29 * DAY - 1);
        assert_eq!((plan.run[0], plan.run.len()), (Time::from_seconds(29 * DAY), MOST_AT_ONCE));
        assert_eq!(Some(&plan.until), plan.run.last());
    }

    #[test]
    fn none_runs_only_under_a_minute_late() {
        assert_eq!(plan("0 * * * *", CatchUp::None, 0, 7259).run, [Time::from_seconds(7200)]);
        let late = plan("0 * * * *", CatchUp::None, 0, 7260);
        assert_eq!((late.run.len(), late.missed.unwrap().count), (0, 2));
    }

    #[test]
    fn nothing_older_than_the_window_runs() {
        let plan = plan("@monthly", CatchUp::Latest, 0, 33 * DAY);
        assert_eq!((plan.run.len(), plan.missed.unwrap().count), (0, 1));
    }
}
