//! Matches a cron pattern against wall-clock time, which is counted in seconds since 1970 and has no zone.

use croner::Cron;
use jiff::{Timestamp, tz::Offset};

const DAY: i64 = 86_400;

#[derive(Clone, Debug)]
pub struct Calendar {
    cron: Cron,
    /// The matching hours, minutes and seconds, as bit sets.
    clock: [u64; 3],
    /// Neither the minute nor the hour begins with `*`.
    pub is_fixed_time: bool,
}

impl Calendar {
    pub fn new(cron: Cron, is_fixed_time: bool) -> Self {
        let pattern = &cron.pattern;
        let clock = [&pattern.hours, &pattern.minutes, &pattern.seconds]
            .map(|field| field.values().iter().fold(0, |set, value| set | 1u64 << value));
        Self { cron, clock, is_fixed_time }
    }

    pub fn describe(&self) -> String {
        self.cron
            .describe()
            .trim_end_matches('.')
            .replace("At every", "Every")
            .replace(", of hour", " of hour")
    }

    /// Any 28 years without a skipped leap day hold every possible calendar.
    pub fn ever_fires(&self) -> bool {
        self.first(0, 28 * 366 * DAY).is_some()
    }

    /// The first match in `[from, end)`.
    pub fn first(&self, from: i64, end: i64) -> Option<i64> {
        self.days(from, end).find_map(|(midnight, earlier, later)| {
            (earlier < later).then(|| midnight + self.nth_of_day(earlier))
        })
    }

    /// The number of matches in `[from, end)`.
    pub fn count(&self, from: i64, end: i64) -> i64 {
        self.days(from, end).map(|(_, earlier, later)| (later - earlier).max(0)).sum()
    }

    /// Each matching day's midnight, and how many of its matches come before `from` and before `end`.
    fn days(&self, from: i64, end: i64) -> impl Iterator<Item = (i64, i64, i64)> {
        let midnights = (from.div_euclid(DAY)..=(end - 1).div_euclid(DAY)).map(|day| day * DAY);
        midnights.filter(|midnight| self.matches_day(*midnight)).map(move |midnight| {
            let before = |time: i64| self.matches_before((time - midnight).clamp(0, DAY));
            (midnight, before(from), before(end))
        })
    }

    fn matches_day(&self, midnight: i64) -> bool {
        Timestamp::from_second(midnight + self.nth_of_day(0))
            .is_ok_and(|first| self.cron.is_time_matching(&Offset::UTC.to_datetime(first)).unwrap_or(false))
    }

    fn matches_before(&self, second_of_day: i64) -> i64 {
        let digits = [second_of_day / 3600, second_of_day / 60 % 60, second_of_day % 60];
        let (mut count, mut on_match) = (0, true);
        for (set, digit) in self.clock.into_iter().zip(digits) {
            let below = if on_match { (set & ((1 << digit) - 1)).count_ones() } else { 0 };
            count = count * set.count_ones() + below;
            on_match &= set >> digit & 1 == 1;
        }
        count.into()
    }

    /// The second of the day of its match number `n`, from 0.
    fn nth_of_day(&self, mut n: i64) -> i64 {
        let mut second = 0;
        for (set, unit) in self.clock.into_iter().rev().zip([1, 60, 3600]) {
            let size = i64::from(set.count_ones()).max(1);
            let from_nth = (0..n % size).fold(set, |set, _| set & (set - 1));
            second += i64::from(from_nth.trailing_zeros()) * unit;
            n /= size;
        }
        second
    }
}
