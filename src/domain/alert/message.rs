//! What an alert says.

use crate::domain::cluster::Node;
use crate::domain::job::{payload::Payload, record::Job};
use crate::domain::problem::{Problem, ProblemKind};
use crate::domain::time::brief;
use crate::domain::words::{on_host, printable};
use std::time::Duration;

/// `job` is the one that shows the cause. `nodes` give the host of its attempt.
pub fn of_problem(problem: &Problem, job: Option<Job>, nodes: &[Node]) -> Payload {
    let mut history = job.iter().flat_map(|job| job.history.iter().flatten());
    let attempt = history.rfind(|attempt| attempt.outcome.is_some() || problem.kind == ProblemKind::Slow);
    let node = nodes.iter().find(|node| attempt.is_some_and(|it| it.node.as_ref() == Some(&node.name)));
    let host = problem.host.as_ref().or(node.map(|node| &node.host));
    let output = attempt.map(|attempt| &attempt.output).filter(|output| output.total() > 0);
    let mut summary = problem.detail.clone();
    summary.extend(host.filter(|host| !problem.detail.contains(*host)).map(|host| format!(" (host {host})")));
    summary.extend(output.map(|output| format!("; it printed {}", output.excerpt())));
    Job::hook_payload(job, "problem", &printable(&summary), Some(problem))
}

/// A problem also goes when its type is removed or paused, which must not read as a cure. `instead` says so.
pub fn of_end(problem: &Problem, lasted: Duration, instead: Option<&str>) -> Payload {
    let what = problem.job_type.as_deref().unwrap_or("cronce").to_owned() + &on_host(problem.host.as_deref());
    let state = match problem.kind {
        ProblemKind::NoNode => "no longer without a node",
        ProblemKind::Node => "no longer in trouble",
        ProblemKind::Stalled => "no longer stalled",
        ProblemKind::Failing | ProblemKind::Retrying => "no longer failing",
        ProblemKind::Overdue => "no longer overdue",
        ProblemKind::Slow => "no longer slow",
        ProblemKind::Disagreement => "no longer defined in two ways",
    };
    let (lasted, state) = (brief(lasted), instead.unwrap_or(state));
    let summary = format!("resolved after {lasted}: {what} is {state} (was: {})", problem.detail);
    Job::hook_payload(None, "resolved", &printable(&summary), Some(problem))
}
