//! Checks that each key's updates ran in order: all of them under `ordered`, and at least the last under `replace`.

use super::Violations;
use crate::faults::evidence::{Evidence, Update};
use std::collections::{HashMap, HashSet};

pub fn check(evidence: &Evidence, violations: &mut Violations) {
    let by_name: HashMap<String, Update> =
        evidence.updates.iter().map(|update| (update.name(), *update)).collect();
    let (mut latest_start, mut ended) = (HashMap::new(), HashSet::new());
    for line in &evidence.history {
        let mut words = line.split(' ');
        let (is_start, name) = (words.next() == Some("start"), words.next().unwrap());
        // A request that was not acknowledged may have arrived at any later time.
        let Some(update) = by_name.get(name) else { continue };
        if !is_start {
            ended.insert(name);
        } else if latest_start.insert((update.job_type, update.key), update.number) > Some(update.number) {
            violations.out_of_order.push(name.to_owned());
        }
    }
    let last_of_keys: HashMap<_, _> =
        evidence.updates.iter().map(|it| ((it.job_type, it.key), it.number)).collect();
    for update in &evidence.updates {
        let is_done = match update.job_type {
            "ordered" => ended.contains(update.name().as_str()),
            _ => {
                update.number < last_of_keys[&(update.job_type, update.key)]
                    || it_or_a_later_one_ended(update, evidence)
            }
        };
        if !is_done {
            violations.lost.push(update.name());
        }
    }
}

/// A later request may have replaced it without being acknowledged.
fn it_or_a_later_one_ended(update: &Update, evidence: &Evidence) -> bool {
    let prefix = format!("end {}-{}-", update.job_type, update.key);
    let mut numbers = evidence
        .history
        .iter()
        .filter_map(|line| line.strip_prefix(&prefix)?.split(' ').next()?.parse().ok());
    numbers.any(|number: usize| number >= update.number)
}

/// How many acknowledged updates never ran, because a later one replaced them.
pub fn replaced(evidence: &Evidence) -> usize {
    let starts = super::history::starts_by_name(&evidence.history);
    evidence.updates.iter().filter(|update| !starts.contains_key(update.name().as_str())).count()
}
