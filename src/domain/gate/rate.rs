//! Rate limits, and the log of starts by which they are counted.

use crate::domain::time::{Time, millis, parse_duration};
use serde::{Deserialize, Serialize};
use std::{str::FromStr, time::Duration};

/// At most `starts` in any `span`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateLimit {
    pub starts: u32,
    pub span: Duration,
}

impl FromStr for RateLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once('/').and_then(|(starts, span)| {
            let span = parse_duration(span).or_else(|_| parse_duration(&format!("1{}", span.trim()))).ok()?;
            Some(Self { starts: starts.trim().parse().ok()?, span })
        });
        parsed
            .filter(|limit| limit.starts > 0 && limit.span >= Duration::from_millis(1))
            .ok_or_else(|| format!("{text:?} is not a rate; write it like \"100/1m\""))
    }
}

/// Recent starts, as (time, count), oldest first. Times are rounded up to a 256th of the span, which keeps
/// the log small for any limit and errs on the side of waiting.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StartLog(Vec<(i64, u32)>);

impl StartLog {
    /// How many starts count against the limit now.
    pub fn count(&self, limit: RateLimit, now: Time) -> usize {
        self.recent(limit, now).iter().map(|(_, count)| *count as usize).sum()
    }

    /// If the limit is spent, when its oldest start stops counting.
    pub fn full_until(&self, limit: RateLimit, now: Time) -> Option<Time> {
        let (oldest, _) = self.recent(limit, now).first()?;
        (self.count(limit, now) >= limit.starts as usize).then(|| Time(*oldest) + limit.span)
    }

    /// Logs one start. Returns when the log will be empty again.
    pub fn record(&mut self, limit: RateLimit, now: Time) -> Time {
        self.0.drain(..self.0.len() - self.recent(limit, now).len());
        let grain = (millis(limit.span) / 256).max(1);
        // A job starts a little after its claim, and by varying amounts. Logging it late keeps real starts apart.
        let lag = (millis(limit.span) / 50).min(100);
        let at = ((now.0 + lag) / grain + 1) * grain;
        match self.0.last_mut() {
            Some((last, count)) if *last >= at => *count += 1,
            _ => self.0.push((at, 1)),
        }
        Time(at) + limit.span
    }

    /// Counts the starts that were logged as later than `now` from `now`, for a clock that was set back.
    pub fn rewind(&mut self, now: Time) {
        self.0.iter_mut().for_each(|(at, _)| *at = now.0.min(*at));
    }

    fn recent(&self, limit: RateLimit, now: Time) -> &[(i64, u32)] {
        &self.0[self.0.partition_point(|(at, _)| Time(*at) + limit.span <= now)..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_span_holds_more_starts_than_the_limit() {
        let limit: RateLimit = "10/s".parse().unwrap();
        let mut log = StartLog::default();
        let mut starts = Vec::new();
        for now in (0..20_000).step_by(7).map(Time) {
            if log.full_until(limit, now).is_none() {
                log.record(limit, now);
                starts.push(now.0);
            }
        }
        assert!(starts.windows(11).all(|run| run[10] - run[0] >= 1000));
        assert!(starts.len() >= 195, "{}", starts.len());
    }
}
