//! Checks that each due tick has exactly one job or one skip record.

use super::{Violations, history::starts_by_name};
use crate::faults::evidence::{Evidence, SkipRecord};
use std::collections::BTreeSet;

/// The name under which a tick's job writes its history.
pub fn tick_name(job_type: &str, tick: i64) -> String {
    format!("{job_type}@{}", jiff::Timestamp::from_second(tick).unwrap())
}

/// Records go on while the run settles, and those later ticks are not judged.
pub fn due_ticks_of(record: &SkipRecord, evidence: &Evidence) -> impl Iterator<Item = i64> {
    record.ticks.clone().filter(|tick| evidence.due_ticks.contains(tick))
}

/// The names of the due ticks that did not run, once for each skip record that says so.
pub fn skipped(evidence: &Evidence) -> Vec<String> {
    let starts = starts_by_name(&evidence.history);
    let mut names = Vec::new();
    // `elsewhere` says only that another host answers for the tick.
    for record in evidence.skip_records.iter().filter(|record| record.reason != "elsewhere") {
        for tick in due_ticks_of(record, evidence) {
            let name = tick_name(&record.job_type, tick);
            // A job that gave way to the next tick may have started first.
            if !(record.gave_way && starts.contains_key(name.as_str())) {
                names.push(name);
            }
        }
    }
    names
}

pub fn check(evidence: &Evidence, violations: &mut Violations) {
    let (starts, skipped) = (starts_by_name(&evidence.history), skipped(evidence));
    for schedule in &evidence.schedules {
        for tick in evidence.due_ticks.clone() {
            let name = tick_name(&schedule.job_type, tick);
            let jobs: BTreeSet<_> = starts.get(name.as_str()).into_iter().flatten().collect();
            let records = skipped.iter().filter(|skipped| **skipped == name).count();
            match jobs.len() + records {
                0 => violations.unaccounted_ticks.push(name),
                1 => {}
                _ => violations.doubled_ticks.push(name),
            }
        }
    }
}
