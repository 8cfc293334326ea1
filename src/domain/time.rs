//! Instants on the store's clock, and times and durations as people type them.

use super::{digest::Digest, words::suggestion};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, civil};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{fmt, ops, time::Duration};

/// Long enough for any use, and short enough that sums of times cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Unix milliseconds, read from the store's clock and never from a node's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime, description = "RFC 3339, in UTC")]
pub struct Time(pub i64);

impl Time {
    pub fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(if self.0 < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        })
    }

    /// The start of its span, if time is cut into spans of `width` from the Unix epoch on.
    pub fn rounded_down(self, width: Duration) -> Self {
        Self(self.0 - self.0.rem_euclid(millis(width).max(1)))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// `2026-01-31 04:00:00 CET`.
    pub fn local(self, zone: &TimeZone) -> String {
        self.timestamp().to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    }

    /// `in 5m 3s` or `2h 10m ago`.
    pub fn relative_to(self, now: Self) -> String {
        if self > now {
            format!("in {}", brief(self.since(now)))
        } else {
            format!("{} ago", brief(now.since(self)))
        }
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl ops::Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Always three digits or none, which every RFC 3339 parser reads.
        write!(f, "{:.*}", if self.0 % 1000 == 0 { 0 } else { 3 }, self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(Self::from)
    }
}

/// The earlier of two times, either of which may be absent.
pub fn earliest(a: Option<Time>, b: Option<Time>) -> Option<Time> {
    a.into_iter().chain(b).min()
}

pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// A duration in its two largest units.
pub fn brief(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |large: u64, unit: &str, small: u64, subunit: &str| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit} {small}{subunit}"),
    };
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        3600..86_400 => pair(seconds / 3600, "h", seconds % 3600 / 60, "m"),
        _ => pair(seconds / 86_400, "d", seconds % 86_400 / 3600, "h"),
    }
}

/// Reads `500ms`, `1h30m`, `2 days`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let trimmed = text.trim();
    // To humantime `5M` is five months; to most people it is five minutes.
    if trimmed.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("{text:?} could mean minutes or months; write `m` or `months`"));
    }
    let duration = match trimmed.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&trimmed.to_lowercase()).ok(),
    };
    match duration {
        Some(duration) if duration > LONGEST => {
            Err(format!("{text:?} is longer than the limit of 100 years"))
        }
        Some(duration) => Ok(duration),
        None => Err(format!("{text:?} is not a duration; write it like 500ms, 90s, 1h30m or 2 days")),
    }
}

/// Uses the zone data that is built in and never the host's, so that all hosts agree on when a tick is.
pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    let zones = TimeZoneDatabase::bundled();
    zones.get(name.trim()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<String> = zones.available().map(|zone| zone.to_string()).collect();
        let city = format!("/{}", name.trim().replace(' ', "_").to_lowercase());
        let hint = match known.iter().find(|zone| zone.to_lowercase().ends_with(&city)) {
            Some(zone) => format!("; did you mean `{zone}`?"),
            None if name.contains(['+', '-']) && !name.contains('/') => {
                "; an offset is not enough, so name a city".to_owned()
            }
            None => suggestion(name, &known),
        };
        format!("{name:?} is not an IANA time zone such as Europe/Berlin{hint}")
    })
}

/// Differs between two builds whose zone data would put a tick at different instants.
pub fn zone_digest(zone: &TimeZone) -> Digest {
    // The years 2025 to 2099. The span is fixed, so that the digest does not depend on when a node starts.
    let [from, until] = [1_735_689_600, 4_102_444_800].map(|seconds| Time::from_seconds(seconds).timestamp());
    let changes = zone.following(from).take_while(|change| change.timestamp() < until);
    let changes: Vec<_> =
        changes.map(|change| (change.timestamp().as_second(), change.offset().seconds())).collect();
    Digest::of(&serde_json::json!([zone.to_offset(from).seconds(), changes]).to_string())
}

pub fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("UTC")
}

/// Reads RFC 3339, Unix seconds, or a date and time in `zone`. What could mean two instants is refused.
pub fn parse_time(text: &str, zone: &TimeZone) -> Result<Time, String> {
    let unreadable = || {
        format!(
            "{text:?} is not a time; write it year first, like \"2026-01-31 03:00\" or 2026-01-31T03:00:00Z"
        )
    };
    let trimmed = text.trim();
    if let Ok(seconds) = trimmed.trim_start_matches('@').parse::<f64>() {
        return match seconds {
            1e8..1e11 => Ok(Time((seconds * 1000.0).round() as i64)),
            1e12..1e13 => Err(format!("{text:?} is not a time in Unix seconds; it looks like milliseconds")),
            _ => Err(format!("{text:?} is not a time in Unix seconds; for a date, write it like 2026-01-31")),
        };
    }
    let normal = normalize(trimmed).ok_or_else(unreadable)?;
    if let Ok(instant) = normal.parse::<Timestamp>() {
        return Ok(instant.into());
    }
    let pieces = jiff::fmt::temporal::Pieces::parse(&normal).map_err(|_| unreadable())?;
    let zone = &pieces
        .to_time_zone_with(&TimeZoneDatabase::bundled())
        .map_err(|_| unreadable())?
        .unwrap_or_else(|| zone.clone());
    let local: civil::DateTime = normal.parse().map_err(|_| unreadable())?;
    zone.to_ambiguous_timestamp(local).unambiguous().map(Time::from).map_err(|_| {
        format!(
            "{text:?} is skipped or repeated by a clock change in {}; add its UTC offset, like +01:00",
            zone_name(zone)
        )
    })
}

/// Rewrites the likes of `2026/1/31  3:00 UTC` as ISO 8601.
fn normalize(text: &str) -> Option<String> {
    let (date, rest) =
        text.split_once(|c: char| c.is_whitespace() || c == 'T' || c == 't').unwrap_or((text, ""));
    let [year, month, day] = date.split(['-', '/', '.']).collect::<Vec<_>>().try_into().ok()?;
    let mut normal = format!("{year}-{month:0>2}-{day:0>2}");
    let clock: String = rest.split_whitespace().collect::<String>().to_uppercase();
    if !clock.is_empty() {
        let (hour, rest) = clock.split_once(':')?;
        let rest = match rest.strip_suffix("UTC").or(rest.strip_suffix("GMT")) {
            Some(clock) => format!("{clock}Z"),
            None => rest.to_owned(),
        };
        normal += &format!("T{hour:0>2}:{rest}");
    }
    (year.len() == 4).then_some(normal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, ms) in [
            ("500ms", 500),
            ("90", 90_000),
            (" 1h30m ", 5_400_000),
            ("2 Days", 172_800_000),
            ("0.5", 500),
            ("10S", 10_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "-1", "soon", "5M", "NaN", "inf", "1000 years"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_read_as_people_type_them() {
        let berlin = parse_zone(" europe/BERLIN ").unwrap();
        for text in [
            "2026-01-31T03:00:00Z",
            "2026-01-31t03:00:00z",
            " 2026-01-31 04:00 ",
            "2026/1/31  4:00",
            "2026-01-31 03:00:00 UTC",
            "2026-01-31 11:00:00 +0800",
            "2026-01-31T11:00[Asia/Shanghai]",
            "1769828400",
        ] {
            assert_eq!(
                parse_time(text, &berlin).map(|t| t.to_string()).as_deref(),
                Ok("2026-01-31T03:00:00Z"),
                "{text}"
            );
        }
    }

    #[test]
    fn times_with_two_readings_are_refused() {
        let berlin = parse_zone("Europe/Berlin").unwrap();
        for text in [
            "01/02/2026",
            "2026-03-29 02:30",
            "2026-10-25 02:30",
            "20260131",
            "1769828400000",
            "2026-01-31 4:00 PM",
        ] {
            assert!(parse_time(text, &berlin).is_err(), "{text}");
        }
    }

    #[test]
    fn a_city_suggests_its_zone() {
        assert!(parse_zone("new york").unwrap_err().contains("America/New_York"));
    }
}
