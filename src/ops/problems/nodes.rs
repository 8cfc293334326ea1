//! Nodes that are missing, that cannot do part of their work, or that have gone silent.

use crate::domain::cluster::{Node, TypeRules};
use crate::domain::health::Trouble;
use crate::domain::job::state::Stage;
use crate::domain::problem::{Problem, ProblemKind};
use crate::domain::time::brief;
use crate::domain::words::{counted, on_host};
use crate::ops::schedules::Enabled;
use crate::ops::survey::{OwnNode, Share, Shares, Survey};
use std::collections::BTreeSet;

/// The types, and under `per_host` the hosts, that have work and no node to do it.
pub fn missing(survey: &Survey, shares: &Shares, enabled: &Enabled) -> Vec<Problem> {
    if survey.cluster.nodes.is_empty() {
        return vec![Problem::new(ProblemKind::NoNode, None, None, why_no_node(survey))];
    }
    let mut problems = Vec::new();
    for name in survey.type_names() {
        let of_type: Vec<&Share> =
            shares.range((name, None)..).map(|(_, it)| it).take_while(|it| it.job_type == name).collect();
        let schedule = enabled.get(&(name, None));
        let listed = survey.rules(name).map(|rules| rules.hosts.clone()).unwrap_or_default();
        let is_up =
            |host: &str| survey.cluster.runners(name, None).any(|node| node.host.eq_ignore_ascii_case(host));
        let waiting = |host: Option<&str>| {
            of_type
                .iter()
                .filter(|share| share.host == host)
                .map(|share| due_jobs(survey, share))
                .sum::<i64>()
        };
        let mut complain = |host: Option<&str>, hint: &str| {
            let due = counted(waiting(host), "job");
            let detail = format!("no live node{} runs {name}, with {due} due{hint}", on_host(host));
            problems.push(Problem::new(ProblemKind::NoNode, Some(name), host, detail));
        };

        let expects_each_host = schedule.is_some_and(|schedule| schedule.per_host) && !listed.is_empty();
        let expected = listed.iter().map(String::as_str).filter(|_| expects_each_host);
        let with_jobs = of_type.iter().filter_map(|share| share.host).filter(|host| waiting(Some(host)) > 0);
        for host in BTreeSet::from_iter(expected.chain(with_jobs)).into_iter().filter(|host| !is_up(host)) {
            let has_node = survey.cluster.nodes.iter().any(|node| node.host.eq_ignore_ascii_case(host));
            let hint = match has_node {
                true => "; the nodes there are draining, or their configs leave the type out",
                false => "; that host is down, runs only `cronce tick`, or has another name",
            };
            complain(Some(host), hint);
        }
        let has_runtime_schedules = survey.first_due.iter().any(|first| first.id().job_type == name);
        if !survey.cluster.runs(name, None)
            && (waiting(None) > 0 || has_runtime_schedules || (schedule.is_some() && !expects_each_host))
        {
            let hosts = format!("; its hosts are {}", listed.join(", "));
            complain(None, if listed.is_empty() { "" } else { &hosts });
        }
    }
    problems
}

/// A node that stops takes itself off the register. One that is still on it may be running, and unable to say so.
fn why_no_node(survey: &Survey) -> String {
    let Some(last) =
        survey.silent.iter().filter(|node| !node.has_died()).max_by_key(|node| node.last_heard())
    else {
        return "no node is running".to_owned();
    };
    let doubt = match survey.is_read_only {
        true => "the database is read-only",
        false => "it may be cut off, or unable to write its row in cron_nodes",
    };
    format!(
        "no node is running that can be heard; the last was {}, {}: {doubt}",
        last.name,
        last.last_heard().relative_to(survey.now)
    )
}

/// With no node that defines its type, a delayed job stays delayed after its time has come.
fn due_jobs(survey: &Survey, share: &Share) -> i64 {
    let is_due = |stage, earliest| match stage {
        Stage::Delayed => earliest <= survey.now,
        _ => Stage::may_be_due(stage),
    };
    share.tallies.iter().filter(|tally| is_due(tally.stage, tally.earliest)).map(|tally| tally.count).sum()
}

pub fn troubled(survey: &Survey, own: Option<&OwnNode>) -> Vec<Problem> {
    let problem = |name: &str, host: &str, trouble: &Trouble| {
        let detail = format!("node {name} {}", trouble.detail);
        Problem::new(ProblemKind::Node, trouble.job_type.as_deref(), Some(host), detail)
    };
    let mut problems = Vec::new();
    for node in &survey.cluster.nodes {
        let troubles = survey.health.get(&node.id).into_iter().flat_map(|health| &health.troubles);
        problems.extend(troubles.map(|trouble| problem(&node.name, &node.host, trouble)));
    }
    if let Some(OwnNode { identity, troubles }) =
        own.filter(|own| !survey.health.contains_key(&own.identity.id))
    {
        problems.extend(
            troubles.current().iter().map(|trouble| problem(&identity.name, &identity.host, trouble)),
        );
    }
    problems
}

/// The nodes that are no longer heard from, and still hold jobs or locks.
pub fn silent(survey: &Survey) -> impl Iterator<Item = Problem> {
    survey.silent.iter().filter_map(|node| {
        let jobs = survey.slots.running.iter().filter(|job| job.node_id == node.id).count();
        let locks = survey.locks.iter().filter(|lock| lock.node == Some(node.id)).count();
        let detail = format!(
            "node {} has been silent for {}, and holds {} and {} until their leases end",
            node.name,
            brief(survey.now.since(node.last_heard())),
            counted(jobs, "job"),
            counted(locks, "lock")
        );
        (jobs + locks > 0).then(|| Problem::new(ProblemKind::Node, None, Some(&node.host), detail))
    })
}

/// The nodes of an older release that would mishandle a feature which is in use.
pub fn too_old(survey: &Survey) -> Vec<Problem> {
    let mut problems = Vec::new();
    let in_any_node = |name: &str, has: fn(&TypeRules) -> bool| {
        survey.cluster.nodes.iter().any(|node| node.rules(name).is_some_and(has))
    };
    let mut loaded_anywhere = survey.cluster.nodes.iter().flat_map(|node| node.types.iter());
    let with_retention =
        loaded_anywhere.find(|(_, it)| it.rules.as_ref().is_some_and(|rules| rules.has_own_retention));
    for node in &survey.cluster.nodes {
        let health = survey.health.get(&node.id);
        // A node prunes the jobs of all types, whether or not it has them.
        if let Some((name, _)) = with_retention.filter(|_| health.is_none_or(|health| !health.knows_format_8))
        {
            problems.push(older_release(
                node,
                name,
                &format!("prunes the jobs of {name} without regard to its `retention`"),
            ));
        }
        if health.is_some_and(|health| health.knows_format_7) {
            continue;
        }
        let lacks_format_6 = health.is_none_or(|health| !health.knows_format_6);
        let lacks_format_5 = health.is_none_or(|health| !health.knows_format_5);
        for (name, loaded) in node.types.iter() {
            let what = if lacks_format_5 && in_any_node(name, |rules| rules.has_optional_key) {
                format!("fails the inserted jobs of {name}, if its config has a key written `{{name?}}`")
            } else if lacks_format_5 && loaded.runs && survey.holds.iter().any(|hold| hold.job_type == *name)
            {
                format!("starts jobs of {name} in spite of a hold")
            } else if lacks_format_6 && in_any_node(name, |rules| rules.has_lines) {
                format!(
                    "neither orders nor replaces the jobs of {name} that are inserted, delayed or sent to it"
                )
            } else if lacks_format_6
                && loaded.runs
                && survey.first_due.iter().any(|first| first.id().job_type == *name)
            {
                format!("runs the jobs of {name} without the keys of their schedules")
            } else if in_any_node(name, |rules| rules.is_flow_root) {
                format!("makes jobs of {name} without the rest of their flow")
            } else if loaded.runs && in_any_node(name, |rules| rules.takes_inputs) {
                format!("runs the jobs of {name} without their inputs")
            } else {
                continue;
            };
            problems.push(older_release(node, name, &what));
        }
    }
    problems
}

fn older_release(node: &Node, job_type: &str, what: &str) -> Problem {
    let detail = format!("node {} is of an older release, and {what}; upgrade it", node.name);
    Problem::new(ProblemKind::Node, Some(job_type), Some(&node.host), detail)
}
