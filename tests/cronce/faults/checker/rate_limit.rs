//! Checks that no span holds more starts than `rate_limit` allows.
//!
//! A freeze or a slow link can delay a process after its claim, and so bunch up starts that were claimed far
//! enough apart. The limit is therefore judged by the attempts' `started_at`. What the jobs saw keeps those
//! honest: each process must belong to a stored attempt that began before it.

use super::Violations;
use crate::faults::evidence::{Evidence, StoredStart};
use crate::faults::workload::{RATE_SPAN_MS, RATE_STARTS};
use std::collections::BTreeMap;

pub fn check(evidence: &Evidence, violations: &mut Violations) {
    for starts in starts_by_database(evidence) {
        for run in starts.windows(RATE_STARTS + 1) {
            let (first, last) = (run[0], run[RATE_STARTS]);
            if last.at_ms - first.at_ms < RATE_SPAN_MS {
                violations.beyond_rate_limit.push(format!("{} attempt {}", last.name, last.attempt));
            }
        }
    }
    for seen in &evidence.seen_starts {
        let accounts_for_it = |stored: &StoredStart| {
            stored.name == seen.name && stored.attempt == seen.attempt && stored.at_ms <= seen.at_ms
        };
        if !evidence.stored_starts.iter().any(accounts_for_it) {
            violations.unrecorded_starts.push(format!("{} attempt {}", seen.name, seen.attempt));
        }
    }
}

/// How many jobs were waiting while the limit was spent. With none, the limit was never put to the test.
pub fn jobs_held_back(evidence: &Evidence) -> usize {
    let mut count = 0;
    for starts in starts_by_database(evidence) {
        for run in starts.windows(RATE_STARTS + 1) {
            let (reopens_at_ms, next) = (run[0].at_ms + RATE_SPAN_MS, run[RATE_STARTS]);
            let was_spent = run[RATE_STARTS - 1].at_ms < reopens_at_ms;
            if was_spent && next.attempt == 1 && next.enqueued_at_ms < reopens_at_ms {
                count += 1;
            }
        }
    }
    count
}

/// Each database counts its own starts, so hosts that share only Redis have a limit each. Oldest first.
fn starts_by_database(evidence: &Evidence) -> Vec<Vec<&StoredStart>> {
    let mut starts: Vec<&StoredStart> = evidence.stored_starts.iter().collect();
    starts.sort_by_key(|start| start.at_ms);
    let mut by_database = BTreeMap::<usize, Vec<&StoredStart>>::new();
    for start in starts {
        by_database.entry(start.database).or_default().push(start);
    }
    by_database.into_values().collect()
}
