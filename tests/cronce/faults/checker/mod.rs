//! Judges a run by its evidence.

mod flows;
mod history;
pub mod rate_limit;
mod skip_reasons;
pub mod standstills;
mod tests;
pub mod ticks;
pub mod updates;

use super::evidence::Evidence;

/// Each list is empty after a good run.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Violations {
    /// Promised jobs that never ran to their end.
    pub lost: Vec<String>,
    /// Jobs that started although their transaction was rolled back.
    pub unexpected: Vec<String>,
    pub overlaps: Vec<String>,
    /// Updates that started after a later one of their key had.
    pub out_of_order: Vec<String>,
    /// Steps of flows that started before what they wait for was over, or although that had failed.
    pub early_steps: Vec<String>,
    pub doubled_steps: Vec<String>,
    pub fences_not_rising: Vec<String>,
    pub beyond_max_attempts: Vec<String>,
    pub missed_or_doubled_hooks: usize,
    pub doubled_ticks: Vec<String>,
    /// Ticks that neither ran nor have a skip record.
    pub unaccounted_ticks: Vec<String>,
    /// Ticks whose skip reason the schedule's config or the evidence rules out.
    pub false_skip_reasons: Vec<String>,
    /// Starts for which the rate limit had no room.
    pub beyond_rate_limit: Vec<String>,
    /// Starts that a job saw, and that no stored attempt accounts for.
    pub unrecorded_starts: Vec<String>,
    /// Times when no work had been done for long, and no problem said so.
    pub unreported_standstills: Vec<String>,
}

pub fn check(evidence: &Evidence) -> Violations {
    let mut violations = Violations::default();
    history::check(evidence, &mut violations);
    updates::check(evidence, &mut violations);
    flows::check(evidence, &mut violations);
    ticks::check(evidence, &mut violations);
    skip_reasons::check(evidence, &mut violations);
    rate_limit::check(evidence, &mut violations);
    standstills::check(evidence, &mut violations);
    violations
}
