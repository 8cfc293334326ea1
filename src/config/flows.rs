//! Reads the keys for flows, and gives the root of each declared flow its steps.

use super::table::{NamedTables, Table};
use super::{error::ConfigError, job_keys::JobKeys};
use crate::domain::flow::graph::{BadGraph, find_flows};
use crate::domain::flow::links::RunsWhen;
use crate::domain::job::job_type::{DeclaredStep, FlowRules, JobType, JobTypes};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

/// The keys that a type with `after` cannot have in its own table, and why.
const NOT_FOR_STEPS: [(&str, &str); 3] = [
    ("schedule", "its jobs are made by the root of its flow; move this to that type"),
    ("runtime_schedules", "its jobs are made by the root of its flow; move this to that type"),
    ("unique_key", "a duplicate would leave a hole in its flow; move this to the root, or use `lock_key`"),
];

pub fn rules(table: &Table, keys: &JobKeys) -> Result<FlowRules, ConfigError> {
    let (mut after, mut seen) = (keys.after.clone().unwrap_or_default(), HashSet::new());
    after.retain(|name| seen.insert(name.clone()));
    if let Some((key, why)) = NOT_FOR_STEPS.iter().find(|(key, _)| table.has(key) && !after.is_empty()) {
        return Err(table.error(key, &format!("the type has `after`, so {why}")));
    }
    let takes_other_text =
        (keys.url.is_some() && keys.body.is_some()) || (keys.command.is_some() && keys.stdin.is_some());
    if keys.inputs == Some(true) && table.has("inputs") && takes_other_text {
        return Err(
            table.error("inputs", "it has no effect with `body` or `stdin`, which are sent in its place")
        );
    }
    Ok(FlowRules {
        after,
        when: keys.when.unwrap_or(RunsWhen::Succeeded),
        takes_inputs: keys.inputs == Some(true) && !takes_other_text,
        // A server is less trusted than a program on this host.
        may_enqueue: keys.may_enqueue.clone().or_else(|| keys.url.as_ref().map(|_| Vec::new())),
        steps: Vec::new(),
    })
}

pub fn give_roots_their_steps(
    mut built: BTreeMap<String, JobType>,
    jobs: &NamedTables,
) -> Result<JobTypes, ConfigError> {
    let after =
        built.iter().map(|(name, job_type)| (name.as_str(), job_type.flow.after.as_slice())).collect();
    let flows: Vec<Vec<String>> = match find_flows(&after) {
        Ok(flows) => flows.iter().map(|names| names.iter().map(|name| name.to_string()).collect()).collect(),
        Err(BadGraph { job_type, problem }) => return Err(jobs.table(&job_type)?.error("after", &problem)),
    };
    let mut types = JobTypes::new();
    for names in &flows {
        let positions: HashMap<&String, usize> = names.iter().zip(0..).collect();
        let mut members = names.iter().filter_map(|name| built.remove(name));
        let Some(mut root) = members.next() else { continue };
        if root.replaces() {
            let problem =
                "the root of a flow cannot be replaced, since its steps have been made with its payload";
            return Err(jobs.table(&root.name)?.error("on_duplicate", problem));
        }
        for job_type in members.map(Arc::new) {
            let after = job_type.flow.after.iter().filter_map(|name| positions.get(name).copied()).collect();
            types.insert(job_type.name.clone(), job_type.clone());
            root.flow.steps.push(DeclaredStep { job_type, after });
        }
        types.insert(root.name.clone(), Arc::new(root));
    }
    types.extend(built.into_iter().map(|(name, job_type)| (name, Arc::new(job_type))));
    Ok(types)
}
