//! Gates: the locks and limits that a job must pass to start.

use super::state::Reason;
use super::time::{Time, millis, parse_duration};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::Duration};

/// Names a `cron_locks` row and, behind the prefix, a Redis key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GateName(String);

impl GateName {
    pub fn lock(key: &str) -> Self {
        Self(format!("lock:{key}"))
    }

    pub fn overlap(job_type: &str, host: Option<&str>) -> Self {
        Self(host.map_or_else(|| format!("overlap:{job_type}"), |host| format!("overlap:{job_type}@{host}")))
    }

    pub fn limit(job_type: &str, key: Option<&str>) -> Self {
        Self(key.map_or_else(|| format!("limit:{job_type}"), |key| format!("limit:{job_type}/{key}")))
    }

    pub fn reaper() -> Self {
        Self("reaper".to_owned())
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The key, if this is a user's lock.
    pub fn lock_key(&self) -> Option<&str> {
        self.0.strip_prefix("lock:")
    }

    /// Why a job parked here waits.
    pub fn reason(&self) -> Reason {
        match self.0.split_once(':') {
            Some(("overlap", _)) => Reason::Overlap,
            Some(("limit", _)) => Reason::Limited,
            _ => Reason::Locked,
        }
    }

    /// Locks have one holder; limits count many.
    pub fn is_lock(&self) -> bool {
        self.reason() != Reason::Limited
    }

    /// Whether Redis holds it too. The Reaper must keep working while Redis is down.
    pub fn is_in_redis(&self) -> bool {
        self.is_lock() && self.0.contains(':')
    }
}

impl fmt::Display for GateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.split_once(':') {
            Some(("lock", key)) => write!(f, "lock {key:?}"),
            Some((kind, rest)) => {
                write!(
                    f,
                    "the {} of {}",
                    kind.replace("overlap", "overlap lock"),
                    super::words::printable(rest)
                )
            }
            None => write!(f, "the {} lock", self.0),
        }
    }
}

/// What Redis said to a request for a job's locks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    /// Where hosts share only Redis, it carries the fence; otherwise zero.
    Granted(super::ids::Fence),
    Busy {
        gate: GateName,
        /// `None` if it is a node of this cluster, whose hold the database knows better.
        holder: Option<String>,
    },
    /// Redis did not answer.
    Unknown,
}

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
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StartLog(Vec<(i64, u32)>);

impl StartLog {
    /// How many jobs may start now.
    pub fn room(&mut self, limit: RateLimit, now: Time) -> u32 {
        self.0.retain(|(at, _)| Time(*at) + limit.span > now);
        limit.starts.saturating_sub(self.0.iter().map(|(_, count)| count).sum())
    }

    pub fn opens_at(&self, limit: RateLimit) -> Option<Time> {
        self.0.first().map(|(at, _)| Time(*at) + limit.span)
    }

    /// Returns when the log will be empty again.
    pub fn record(&mut self, limit: RateLimit, now: Time) -> Time {
        let grain = (millis(limit.span) / 256).max(1);
        // A job really starts a moment after its claim, and not each after the same moment.
        let lag = (millis(limit.span) / 50).min(100);
        let at = ((now.0 + lag) / grain + 1) * grain;
        match self.0.last_mut() {
            Some((last, count)) if *last >= at => *count += 1,
            _ => self.0.push((at, 1)),
        }
        Time(at) + limit.span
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
            if log.room(limit, now) > 0 {
                log.record(limit, now);
                starts.push(now.0);
            }
        }
        assert!(starts.windows(11).all(|run| run[10] - run[0] >= 1000));
        assert!(starts.len() >= 195, "{}", starts.len());
    }
}
