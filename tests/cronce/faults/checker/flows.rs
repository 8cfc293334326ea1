//! Checks that no step of a flow starts before what it waits for has ended, is made twice, or is left waiting, and that
//! declared flows do not overlap.

use super::{Violations, history::starts_by_name};
use crate::faults::evidence::{Evidence, Flow};
use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

const SPLIT_AND_CHILDREN: &[&str] = &["split", "part1", "part2", "part3"];
/// Each step, with those that must be over before it starts.
pub const STEPS: [(&str, &[&str]); 9] = [
    ("split", &[]),
    ("part1", &["split"]),
    ("part2", &["split"]),
    ("part3", &["part1"]),
    ("left", SPLIT_AND_CHILDREN),
    ("right", SPLIT_AND_CHILDREN),
    ("join", &["left", "right"]),
    ("last", &["left", "right", "join"]),
    ("late", SPLIT_AND_CHILDREN),
];

/// Where in the history one step wrote.
struct Trace {
    lines: RangeInclusive<usize>,
    has_ended: bool,
}

pub fn check(evidence: &Evidence, violations: &mut Violations) {
    let mut traces = HashMap::<&str, Trace>::new();
    for (position, line) in evidence.history.iter().enumerate() {
        let name = line.split(' ').nth(1).unwrap();
        let first = traces.get(name).map_or(position, |trace| *trace.lines.start());
        traces.insert(name, Trace { lines: first..=position, has_ended: line.starts_with("end") });
    }
    let (starts, mut spans) = (starts_by_name(&evidence.history), Vec::new());
    for flow in &evidence.flows {
        let name = |step: &str| format!("{}.{step}", flow.name);
        let trace = |step: &str| traces.get(&*name(step));
        let is_over = |step: &str, before: usize| match trace(step) {
            Some(trace) => *trace.lines.end() < before && (trace.has_ended || fails(flow, step)),
            None => is_skipped(flow, step),
        };
        for (step, awaited) in STEPS {
            let start = trace(step).map(|trace| *trace.lines.start());
            if start
                .is_some_and(|start| is_skipped(flow, step) || !awaited.iter().all(|it| is_over(it, start)))
            {
                violations.early_steps.push(name(step));
            }
            if starts.get(&*name(step)).is_some_and(|jobs| BTreeSet::from_iter(jobs).len() > 1) {
                violations.doubled_steps.push(name(step));
            }
            let is_promised = if step == "late" { flow.has_late_job } else { flow.is_acknowledged };
            if is_promised && !is_over(step, usize::MAX) {
                violations.lost.push(name(step));
            }
        }
        // `overlap` does not cover a job that a request adds.
        let covered = || STEPS.iter().filter(|(step, _)| *step != "late").filter_map(|(step, _)| trace(step));
        let span = covered().map(|it| *it.lines.start()).min().zip(covered().map(|it| *it.lines.end()).max());
        spans.extend(
            span.filter(|_| flow.is_declared).map(|(first, last)| (flow.database, first, last, &flow.name)),
        );
    }
    spans.sort_unstable();
    for pair in spans.windows(2) {
        let ((database, _, last, earlier), (next_database, first, _, later)) = (pair[0], pair[1]);
        if database == next_database && first < last {
            violations.overlaps.push(format!("{earlier} and {later}"));
        }
    }
}

fn fails(flow: &Flow, step: &str) -> bool {
    flow.is_doomed && step == "left"
}

fn is_skipped(flow: &Flow, step: &str) -> bool {
    flow.is_doomed && step == "join"
}
