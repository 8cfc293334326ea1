//! Which of a schedule's due ticks run, and which are recorded as missed.

use super::skip::SkipReason;
use super::timetable::Timetable;
use crate::domain::{time::Time, words::word_enum};
use std::time::Duration;

/// The most ticks that one firing runs, which keeps its transaction short. The next firing follows at once.
const MOST_AT_ONCE: usize = 500;
/// Under `catch_up = "none"`, a tick still runs if it is less than a minute late.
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
pub struct TickSpan {
    pub first: Time,
    pub count: i64,
}

impl TickSpan {
    pub fn single(tick: Time) -> Self {
        Self { first: tick, count: 1 }
    }

    /// The ticks after `after`, up to and including `until`.
    pub fn of(timetable: &Timetable, after: Time, until: Time) -> Option<Self> {
        let first = timetable.next(after).filter(|first| *first <= until)?;
        Some(Self { first, count: timetable.count(after, until) })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct CatchUpPlan {
    pub missed: Option<TickSpan>,
    pub run: Vec<Time>,
    /// Every tick up to here is in the plan.
    pub until: Time,
}

impl CatchUpRule {
    /// The greatest lateness at which a tick still runs, and the setting that says so.
    fn greatest_lateness(&self) -> (Duration, &'static str) {
        let none = (self.mode == CatchUp::None).then_some((LATE_UNDER_NONE, "catch_up = \"none\""));
        let start_within = self.start_within.map(|limit| (limit, "start_within"));
        [none, start_within].into_iter().flatten().fold((self.window, "catch_up_window"), Ord::min)
    }

    /// Plans the ticks in `(after, until]`, as seen at `now`.
    pub fn plan(&self, timetable: &Timetable, after: Time, until: Time, now: Time) -> CatchUpPlan {
        let from = after.max(now - self.greatest_lateness().0 - Duration::from_millis(1));
        let run: Vec<Time> = match self.mode {
            CatchUp::All => {
                timetable.ticks(from).take_while(|tick| *tick <= until).take(MOST_AT_ONCE).collect()
            }
            CatchUp::Latest | CatchUp::None => timetable.latest(from, until).into_iter().collect(),
        };
        let missed_until = run.first().map_or(until, |first| Time(first.0 - 1));
        let until = run.get(MOST_AT_ONCE - 1).copied().unwrap_or(until);
        CatchUpPlan { missed: TickSpan::of(timetable, after, missed_until), run, until }
    }

    pub fn why_missed(&self, plan: &CatchUpPlan) -> SkipReason {
        if self.mode == CatchUp::All || plan.run.is_empty() {
            let (limit, setting) = self.greatest_lateness();
            SkipReason::TooOld { limit: limit + Duration::from_millis(1), setting }
        } else {
            SkipReason::LaterTickDue(Some(self.mode.as_str()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::tz::TimeZone;

    const DAY: i64 = 86_400;

    fn plan(expression: &str, mode: CatchUp, after: i64, now: i64) -> CatchUpPlan {
        let rule = CatchUpRule { mode, window: Duration::from_secs(DAY as u64), start_within: None };
        let now = Time::from_seconds(now);
        rule.plan(&Timetable::parse(expression, TimeZone::UTC).unwrap(), Time::from_seconds(after), now, now)
    }

    #[test]
    fn a_month_of_seconds_is_one_record_and_one_run() {
        let plan = plan("* * * * * *", CatchUp::Latest, 0, 30 * DAY);
        assert_eq!(plan.missed, Some(TickSpan { first: Time(1000), count: 30 * DAY - 1 }));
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
