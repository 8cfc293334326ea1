//! Checks that while due work makes no progress, `problems` is not empty.

use super::Violations;
use crate::faults::evidence::{Evidence, Standstill};
use std::time::Duration;

/// A node that has died counts as live for ten seconds, and a tick is reported after five.
pub const LONGEST_UNREPORTED: Duration = Duration::from_secs(10);
/// Some of the workload's jobs fail by design, so the kinds that speak of results are nearly always listed.
const KINDS_THAT_EXPLAIN: [&str; 3] = ["no_node", "node", "stalled"];

pub fn judged(evidence: &Evidence) -> impl Iterator<Item = &Standstill> {
    evidence.standstills.iter().filter(|standstill| standstill.lasted > LONGEST_UNREPORTED)
}

pub fn explain_a_standstill(problems: &[String]) -> bool {
    problems.iter().any(|kind| KINDS_THAT_EXPLAIN.contains(&kind.as_str()))
}

pub fn check(evidence: &Evidence, violations: &mut Violations) {
    for Standstill { lasted, problems } in judged(evidence) {
        if !explain_a_standstill(problems) {
            violations.unreported_standstills.push(format!("after {}s: {problems:?}", lasted.as_secs()));
        }
    }
}
