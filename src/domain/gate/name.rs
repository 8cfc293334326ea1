//! The names of gates.

use crate::domain::job::template::MAX_KEY_BYTES;
use crate::domain::{cluster::scoped_name, words::printable};
use std::fmt;

/// The variants stand in the order of their stored names, which is the order in which rows are locked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GateName {
    /// Closed until its row expires, for `TYPE` or for `TYPE/KEY`. No job passes or owns it.
    Hold(String),
    /// `max_running` and `rate_limit`, for `TYPE` or for `TYPE/KEY`.
    Limit(String),
    /// A key that users chose, in `lock_key` or `cronce lock`.
    Lock(String),
    /// The lock that keeps the jobs of `TYPE`, `TYPE@HOST` or the run-time schedule `TYPE/KEY` from overlapping.
    Overlap(String),
    /// The lock under which one Reaper works at a time.
    Reaper,
    /// A kind that a later release added, under its stored name. A job's line or lane is read as this too.
    Unknown(String),
}

impl GateName {
    pub fn overlap(job_type: &str, host: Option<&str>) -> Self {
        Self::Overlap(scoped_name(job_type, host))
    }

    pub fn overlap_of_key(job_type: &str, schedule_key: &str) -> Self {
        Self::Overlap(format!("{job_type}/{schedule_key}"))
    }

    pub fn limit(job_type: &str, key: Option<&str>) -> Self {
        Self::Limit(key.map_or_else(|| job_type.to_owned(), |key| format!("{job_type}/{key}")))
    }

    /// A hold covers the same jobs as their limit, or else their whole type.
    pub fn hold(job_type: &str, limit: Option<&Self>) -> Self {
        match limit {
            Some(Self::Limit(subject)) => Self::Hold(subject.clone()),
            _ => Self::Hold(job_type.to_owned()),
        }
    }

    /// The name of its `cron_locks` row and, behind the prefix, of its Redis key.
    pub fn stored(&self) -> String {
        match self {
            Self::Hold(subject) => format!("hold:{subject}"),
            Self::Limit(subject) => format!("limit:{subject}"),
            Self::Lock(key) => format!("lock:{key}"),
            Self::Overlap(subject) => format!("overlap:{subject}"),
            Self::Reaper => "reaper".to_owned(),
            Self::Unknown(name) => name.clone(),
        }
    }

    pub fn from_stored(name: &str) -> Self {
        match name.split_once(':') {
            Some(("hold", subject)) => Self::Hold(subject.to_owned()),
            Some(("limit", subject)) => Self::Limit(subject.to_owned()),
            Some(("lock", key)) => Self::Lock(key.to_owned()),
            Some(("overlap", subject)) => Self::Overlap(subject.to_owned()),
            None if name == "reaper" => Self::Reaper,
            _ => Self::Unknown(name.to_owned()),
        }
    }

    /// Whether it has one holder at a time. A limit counts many.
    pub fn is_lock(&self) -> bool {
        !matches!(self, Self::Limit(_) | Self::Hold(_))
    }

    pub fn is_hold(&self) -> bool {
        matches!(self, Self::Hold(_))
    }

    pub fn is_lock_key(&self) -> bool {
        matches!(self, Self::Lock(_))
    }
}

impl fmt::Display for GateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hold(subject) => write!(f, "the hold on {}", printable(subject)),
            Self::Limit(subject) => write!(f, "the limit of {}", printable(subject)),
            Self::Lock(key) => write!(f, "lock {key:?}"),
            Self::Overlap(subject) => write!(f, "the overlap lock of {}", printable(subject)),
            Self::Reaper | Self::Unknown(_) => write!(f, "the {} lock", printable(&self.stored())),
        }
    }
}

/// For the key of `cronce lock` and `cronce unlock`.
pub fn check_lock_key(key: &str) -> Result<(), String> {
    match key.len() {
        1..=MAX_KEY_BYTES => Ok(()),
        _ => Err("a lock key is not empty, and within the limit of 1 KiB".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_as_their_stored_forms_do_and_read_back() {
        let stored = [
            "hold:a",
            "limit:a-b",
            "limit:a/k",
            "lock:",
            "lock:limit:a",
            "overlap:a:b@h",
            "reaper",
            "turn:a",
        ];
        let names = stored.map(GateName::from_stored);
        assert!(stored.is_sorted() && names.is_sorted());
        assert_eq!(names.each_ref().map(GateName::stored), stored);
        assert_eq!(names[2], GateName::limit("a", Some("k")));
        assert_eq!(names[5], GateName::overlap("a:b", Some("h")));
    }
}
