//! The part of a schedule that nodes store and compare: when it ticks.

use super::timetable::Timetable;
use crate::domain::time::{Time, parse_zone};
use serde::{Deserialize, Serialize};
use std::fmt;

const PER_HOST: &str = " per host";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum ScheduleSpec {
    /// There is no schedule, or it is disabled.
    #[default]
    Off,
    On {
        expression: String,
        zone: String,
        per_host: bool,
    },
}

/// A spec as some node loaded it. When live nodes disagree on a schedule, the newest version is in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleVersion {
    #[serde(rename = "definition")]
    pub spec: ScheduleSpec,
    /// When a node first loaded the spec, among the nodes that have held it without a break.
    pub loaded_at: Time,
}

impl ScheduleSpec {
    pub fn is_off(&self) -> bool {
        *self == Self::Off
    }

    pub fn is_per_host(&self) -> bool {
        matches!(self, Self::On { per_host: true, .. })
    }

    /// `None` if it is off, or if this release cannot read what another node stored.
    pub fn timetable(&self) -> Option<Timetable> {
        let Self::On { expression, zone, .. } = self else { return None };
        Timetable::parse(expression, parse_zone(zone).ok()?).ok()
    }

    /// The form in the database and in Redis: `0 3 * * * in UTC`, or nothing if it is off.
    pub fn stored(&self) -> String {
        if self.is_off() { String::new() } else { self.to_string() }
    }
}

impl ScheduleVersion {
    /// Higher for a newer version. The spec breaks a tie, so that all nodes agree.
    pub fn recency(&self) -> impl Ord + use<> {
        (self.loaded_at, self.spec.stored())
    }
}

impl From<String> for ScheduleSpec {
    fn from(stored: String) -> Self {
        match stored.trim_end_matches(PER_HOST).rsplit_once(" in ") {
            Some((expression, zone)) => Self::On {
                expression: expression.to_owned(),
                zone: zone.to_owned(),
                per_host: stored.ends_with(PER_HOST),
            },
            None => Self::Off,
        }
    }
}

impl From<ScheduleSpec> for String {
    fn from(spec: ScheduleSpec) -> Self {
        spec.stored()
    }
}

impl fmt::Display for ScheduleSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("no schedule"),
            Self::On { expression, zone, per_host } => {
                write!(f, "{expression} in {zone}{}", if *per_host { PER_HOST } else { "" })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_spec_is_written_back_unchanged() {
        for stored in ["", "0 3 * * * in Europe/Berlin", "@every 90s in UTC per host"] {
            let spec = ScheduleSpec::from(stored.to_owned());
            assert_eq!(spec.stored(), stored);
            assert_eq!(spec.timetable().is_some(), !stored.is_empty());
            assert_eq!(spec.is_per_host(), stored.starts_with('@'));
        }
    }
}
