//! Timetables: the instants at which a cron expression is due in a time zone.

mod calendar;
mod syntax;
#[cfg(test)]
mod tests;

use crate::domain::time::{Time, parse_duration};
use crate::domain::words::counted;
use calendar::Calendar;
use jiff::{Timestamp, tz::TimeZone};

#[derive(Clone, Debug)]
pub struct Timetable {
    expression: String,
    zone: TimeZone,
    rule: Rule,
}

#[derive(Clone, Debug)]
enum Rule {
    /// Seconds, counted from the Unix epoch so that all nodes agree.
    Every(i64),
    Calendar(Box<Calendar>),
}

/// A stretch of time with one UTC offset, in Unix seconds.
struct Stretch {
    /// The first second at which a wall-clock match counts.
    start: i64,
    end: i64,
    offset: i64,
    /// Whether `start` is a tick in place of one that a clock change skipped.
    makes_up: bool,
}

impl Timetable {
    pub fn parse(expression: &str, zone: TimeZone) -> Result<Self, String> {
        let timetable = Self::parse_even_if_it_never_fires(expression, zone)?;
        if !timetable.ever_fires() {
            return Err("it never fires: no date matches its day and month fields; to switch a job off, set enabled = false".to_owned());
        }
        Ok(timetable)
    }

    /// For a schedule that is switched off. Crontabs do that with a date such as February 31.
    pub fn parse_even_if_it_never_fires(expression: &str, zone: TimeZone) -> Result<Self, String> {
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let rule = match expression.strip_prefix("@every") {
            Some(interval) => {
                let interval = parse_duration(interval).map_err(|error| format!("after @every, {error}"))?;
                if interval.is_zero() || interval.subsec_nanos() != 0 {
                    return Err("@every needs a whole number of seconds, 1s or more".to_owned());
                }
                Rule::Every(interval.as_secs() as i64)
            }
            None => Rule::Calendar(Box::new(syntax::parse(&expression)?)),
        };
        Ok(Self { expression, zone, rule })
    }

    pub fn ever_fires(&self) -> bool {
        match &self.rule {
            Rule::Every(_) => true,
            Rule::Calendar(calendar) => calendar.ever_fires(),
        }
    }

    /// The expression with its spacing and letter case made uniform.
    pub fn expression(&self) -> &str {
        &self.expression
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn describe(&self) -> String {
        match &self.rule {
            Rule::Every(seconds) => {
                let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
                let (length, unit) =
                    units.into_iter().find(|(length, _)| seconds % length == 0).unwrap_or((1, "second"));
                format!("Every {}", counted(seconds / length, unit).trim_start_matches("1 "))
            }
            Rule::Calendar(calendar) => calendar.describe(),
        }
    }

    /// Likely mistakes in a valid expression.
    pub fn warnings(&self) -> Vec<String> {
        syntax::warnings(&self.expression)
    }

    /// The first tick after `after`.
    pub fn next(&self, after: Time) -> Option<Time> {
        let mut from = after.seconds() + 1;
        let calendar = match &self.rule {
            Rule::Every(seconds) => {
                return Some(Time::from_seconds((after.seconds().div_euclid(*seconds) + 1) * seconds));
            }
            Rule::Calendar(calendar) => calendar,
        };
        // Two hundred years of clock changes: a schedule that only ever falls in their gaps has no tick.
        for _ in 0..400 {
            let stretch = self.stretch(calendar, from)?;
            if stretch.makes_up {
                return Some(Time::from_seconds(stretch.start));
            }
            if let Some(local) = calendar.first(stretch.start + stretch.offset, stretch.end + stretch.offset)
            {
                return Some(Time::from_seconds(local - stretch.offset));
            }
            from = stretch.end;
        }
        None
    }

    pub fn ticks(&self, after: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.next(after), |tick| self.next(*tick))
    }

    /// How many ticks lie in `(after, until]`. It costs a step a day, not a step a tick.
    pub fn count(&self, after: Time, until: Time) -> i64 {
        let calendar = match &self.rule {
            Rule::Every(seconds) => {
                return (until.seconds().div_euclid(*seconds) - after.seconds().div_euclid(*seconds)).max(0);
            }
            Rule::Calendar(calendar) => calendar,
        };
        let (mut from, end, mut count) = (after.seconds() + 1, until.seconds() + 1, 0);
        while let Some(stretch) = self.stretch(calendar, from).filter(|_| from < end) {
            let extra = i64::from(stretch.makes_up);
            count += extra
                + calendar
                    .count(stretch.start + extra + stretch.offset, stretch.end.min(end) + stretch.offset);
            from = stretch.end;
        }
        count
    }

    /// The last tick in `(after, until]`.
    pub fn latest(&self, after: Time, until: Time) -> Option<Time> {
        let due_after = |time| self.next(time).filter(|tick| *tick <= until);
        let (mut latest, mut none_after) = (due_after(after)?, until);
        while due_after(latest).is_some() {
            let middle = Time(latest.0.midpoint(none_after.0));
            match due_after(middle) {
                Some(tick) => latest = tick,
                None => none_after = middle,
            }
        }
        Some(latest)
    }

    /// Says so if a clock change moved this tick, or repeats its time of day.
    pub fn clock_change_note(&self, tick: Time) -> Option<&'static str> {
        let Rule::Calendar(calendar) = &self.rule else { return None };
        if self.stretch(calendar, tick.seconds())?.makes_up {
            return Some("moved: a clock change skips its usual time");
        }
        let repeated =
            self.zone.to_ambiguous_timestamp(self.zone.to_datetime(tick.timestamp())).is_ambiguous();
        repeated.then_some(match calendar.is_fixed_time {
            true => "a clock change repeats this time; it runs at the first pass only",
            false => "a clock change repeats this time; it runs at both passes",
        })
    }

    /// The stretch from second `from` to the next clock change, with the rule for fixed times applied:
    /// once at the end of a gap, and only at the first pass of a fold.
    fn stretch(&self, calendar: &Calendar, from: i64) -> Option<Stretch> {
        let instant = |second| Timestamp::from_second(second).ok();
        let offset_at = |second| Some(i64::from(self.zone.to_offset(instant(second)?).seconds()));
        let offset = offset_at(from)?;
        let next_change = self
            .zone
            .following(instant(from)?)
            .map(|change| change.timestamp().as_second())
            .find(|at| *at > from);
        let end = next_change.unwrap_or(Timestamp::MAX.as_second() + 1);
        let mut stretch = Stretch { start: from, end, offset, makes_up: false };
        if calendar.is_fixed_time
            && let Some(change) = self.zone.preceding(instant(from + 1)?).next()
        {
            let at = change.timestamp().as_second();
            let before = offset_at(at - 1)?;
            stretch.start = from.max(at + before - offset);
            stretch.makes_up = from == at && calendar.first(at + before, at + offset).is_some();
        }
        Some(stretch)
    }
}
