//! The CPU time and memory that attempts of commands used.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A job may snooze any number of times.
const MOST_ATTEMPTS_KEPT: usize = 1000;

/// Of a command and all its descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub struct Usage {
    pub cpu_ms: u64,
    /// In bytes.
    pub peak_memory: u64,
}

/// By the attempt's number. It is stored on the job's row, because older nodes allow `job_attempts` no new column.
#[derive(Default)]
pub struct UsageByAttempt(BTreeMap<i64, Usage>);

impl From<[u64; 2]> for Usage {
    fn from([cpu_ms, peak_memory]: [u64; 2]) -> Self {
        Self { cpu_ms, peak_memory }
    }
}

impl From<Usage> for [u64; 2] {
    fn from(usage: Usage) -> Self {
        [usage.cpu_ms, usage.peak_memory]
    }
}

impl UsageByAttempt {
    pub fn from_stored(json: Option<&str>) -> Self {
        Self(json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
    }

    pub fn of(&self, attempt: i64) -> Option<Usage> {
        self.0.get(&attempt).copied()
    }

    /// The stored form, with one more attempt.
    pub fn stored_with(mut self, attempt: i64, usage: Usage) -> Option<String> {
        self.0.insert(attempt, usage);
        if self.0.len() > MOST_ATTEMPTS_KEPT {
            self.0.pop_first();
        }
        serde_json::to_string(&self.0).ok()
    }
}
