//! The one list of what is wrong. If work is not getting done it is not empty, and an entry goes with its cause.
//!
//! Nothing here is stored. Each entry is worked out afresh from the jobs and from what live nodes say of themselves,
//! so every node and the command line give the same list.

mod nodes;
mod results;
mod stalled;
mod ticks;

pub use crate::domain::problem::{Problem, ProblemKind};

use super::error::Result;
use super::schedules::{Disagreement, Enabled, ScheduleStatus, Subject};
use super::survey::{OwnNode, Shares, Survey};
use crate::domain::words::on_host;
use crate::store::OpsStore;

pub async fn find(
    store: &OpsStore,
    own_node: Option<&OwnNode>,
    survey: &Survey,
    shares: &Shares<'_>,
    schedules: &[ScheduleStatus],
    disagreements: &[Disagreement],
) -> Result<Vec<Problem>> {
    let mut enabled = Enabled::new();
    for schedule in schedules.iter().filter(|schedule| schedule.enabled) {
        enabled.insert((&schedule.job_type, schedule.host.as_deref()), schedule);
        enabled.entry((&schedule.job_type, None)).or_insert(schedule);
    }
    let mut problems = nodes::missing(survey, shares, &enabled);
    problems.extend(nodes::troubled(survey, own_node));
    problems.extend(nodes::silent(survey));
    problems.extend(nodes::too_old(survey));
    problems.extend(ticks::held_back(survey, schedules));
    problems.extend(ticks::not_fired(survey));
    problems.extend(ticks::not_fired_at_runtime(survey));
    problems.extend(stalled::find(store, survey, shares, &enabled).await?);
    problems.extend(results::find(store, survey, shares).await?);
    problems.extend(disagreements.iter().map(disagreement));
    problems.sort_by_key(|problem| problem.kind);
    Ok(problems)
}

fn disagreement(Disagreement { job_type, host, about, definitions }: &Disagreement) -> Problem {
    let sides = definitions.iter().map(|held| held.nodes.join(", ")).collect::<Vec<_>>().join(" against ");
    let what = match about {
        Subject::Schedule => format!("; in force: {}", definitions[0].definition),
        Subject::Action => format!(": its jobs run different commands or URLs, on {sides}"),
        Subject::ZoneData => format!(": their builds have different rules for its time zone, on {sides}"),
    };
    let detail = format!("nodes{} disagree on {job_type}{what}", on_host(host.as_deref()));
    Problem::new(ProblemKind::Disagreement, Some(job_type), host.as_deref(), detail)
}
