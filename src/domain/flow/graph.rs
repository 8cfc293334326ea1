//! Finds the flows that the config declares with `after`, and what is wrong with them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

const MOST_TYPES: usize = 1000;

/// What is wrong with the `after` of one type.
#[derive(Debug, PartialEq, Eq)]
pub struct BadGraph {
    pub job_type: String,
    pub problem: String,
}

/// The types of each flow: its root, and then each after those that it waits for. `after` has every type.
pub fn find_flows<'a>(after: &BTreeMap<&'a str, &'a [String]>) -> Result<Vec<Vec<&'a str>>, BadGraph> {
    let mut followers = HashMap::<&str, Vec<&str>>::new();
    for (name, awaited) in after {
        for awaited in *awaited {
            followers.entry(awaited).or_default().push(name);
        }
    }
    let mut unmet: BTreeMap<&str, usize> =
        after.iter().map(|(name, awaited)| (*name, awaited.len())).collect();
    let (mut flows, mut root_of) = (Vec::new(), HashMap::new());
    for root in after.keys().filter(|name| after[*name].is_empty() && followers.contains_key(*name)) {
        let (mut flow, mut done) = (vec![*root], 0);
        while let Some(name) = flow.get(done) {
            for follower in followers.get(name).into_iter().flatten() {
                if let Some(other) = root_of.insert(*follower, *root).filter(|other| other != root) {
                    return Err(bad(follower, two_roots(other, root)));
                }
                let left = unmet.entry(follower).or_default();
                *left -= 1;
                flow.extend((*left == 0).then_some(*follower));
            }
            done += 1;
        }
        if flow.len() > MOST_TYPES {
            return Err(bad(
                flow[MOST_TYPES],
                format!("the flow of {root} is past the limit of 1,000 types"),
            ));
        }
        flows.push(flow);
    }
    unmet.retain(|_, left| *left > 0);
    match cycle(after, &unmet.into_keys().collect()) {
        Some(cycle) => Err(bad(cycle[0], format!("it forms a cycle: {}", cycle.join(" waits for ")))),
        None => Ok(flows),
    }
}

fn bad(job_type: &str, problem: String) -> BadGraph {
    BadGraph { job_type: job_type.to_owned(), problem }
}

fn two_roots(first: &str, second: &str) -> String {
    format!(
        "it leads back to both {first} and {second}, but a flow has exactly one root; add a type that both come `after`"
    )
}

/// Each of the `stuck` types waits for another of them, so a walk along those must come round.
fn cycle<'a>(after: &BTreeMap<&'a str, &'a [String]>, stuck: &BTreeSet<&'a str>) -> Option<Vec<&'a str>> {
    let (mut path, mut positions, mut name) = (Vec::new(), HashMap::new(), *stuck.first()?);
    loop {
        path.push(name);
        if let Some(first) = positions.insert(name, path.len() - 1) {
            return Some(path.split_off(first));
        }
        name = after[name].iter().find(|awaited| stuck.contains(awaited.as_str()))?;
    }
}
