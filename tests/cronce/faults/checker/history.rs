//! Checks what the jobs wrote against what their producers were promised.

use super::Violations;
use crate::faults::evidence::Evidence;
use std::collections::{BTreeMap, HashMap, HashSet};

/// One line that `job.sh` wrote.
struct Event<'a> {
    is_start: bool,
    /// The name that the producer gave the job, or the name of its tick.
    name: &'a str,
    /// The idempotency key, which tells two jobs of one name apart.
    job: &'a str,
    resource: &'a str,
    fence: u64,
    is_alone: bool,
}

impl<'a> Event<'a> {
    fn parse(line: &'a str) -> Self {
        let [event, name, job, resource, fence, company] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("the history has a bad line: {line}")
        };
        let fence = fence.parse().unwrap();
        Self { is_start: event == "start", name, job, resource, fence, is_alone: company == "alone" }
    }

    /// A fence rises within its job, and within its lock if it has one.
    fn fence_scopes(&self) -> Vec<&'a str> {
        if self.resource.starts_with("lock-") { vec![self.job, self.resource] } else { vec![self.job] }
    }
}

/// For each name, the job of each start.
pub fn starts_by_name(history: &[String]) -> BTreeMap<&str, Vec<&str>> {
    let mut starts = BTreeMap::<&str, Vec<&str>>::new();
    for event in history.iter().map(|line| Event::parse(line)).filter(|event| event.is_start) {
        starts.entry(event.name).or_default().push(event.job);
    }
    starts
}

pub fn check(evidence: &Evidence, violations: &mut Violations) {
    check_exclusion(&evidence.history, violations);
    let starts = starts_by_name(&evidence.history);
    let events = evidence.history.iter().map(|line| Event::parse(line));
    let ended: HashSet<&str> = events.filter(|event| !event.is_start).map(|event| event.name).collect();
    for name in &evidence.promised {
        if !ended.contains(name.as_str()) && !evidence.requests.contains(name) {
            violations.lost.push(name.clone());
        }
    }
    for name in &evidence.withdrawn {
        if starts.contains_key(name.as_str()) || evidence.requests.contains(name) {
            violations.unexpected.push(name.clone());
        }
    }
    violations.missed_or_doubled_hooks = evidence.failures.abs_diff(evidence.hooks);
    for (name, jobs) in starts {
        if evidence.max_attempts.get(name).is_some_and(|most| jobs.len() > *most) {
            violations.beyond_max_attempts.push(name.to_owned());
        }
    }
}

fn check_exclusion(history: &[String], violations: &mut Violations) {
    // This holds the fence and job of the last start in each scope.
    let mut latest = HashMap::<&str, (u64, &str)>::new();
    for line in history {
        let event = Event::parse(line);
        let (attempt, scopes) = ((event.fence, event.job), event.fence_scopes());
        if event.is_start {
            if !event.is_alone {
                violations.overlaps.push(line.clone());
            }
            if scopes.iter().any(|scope| latest.get(scope).is_some_and(|(fence, _)| *fence >= event.fence)) {
                violations.fences_not_rising.push(line.clone());
            }
            for scope in scopes {
                latest.insert(scope, attempt);
            }
        } else if scopes.iter().any(|scope| latest[scope] != attempt) {
            // Another attempt started before this one ended.
            violations.overlaps.push(line.clone());
        }
    }
}
