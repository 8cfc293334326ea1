//! The one list of what is wrong. If work is not getting done it is not empty, and an entry goes with its cause.
//!
//! Nothing here is stored. Each entry is worked out afresh from the jobs and from what live nodes say of themselves,
//! so every node and the command line give the same list.

mod nodes;
mod results;
mod stalled;
mod ticks;

use super::schedules::{Disagreement, ScheduleStatus, Subject};
use super::survey::{Share, Shares, Survey};
use super::{error::Result, operations::Ops};
use crate::domain::words::{on_host, word_enum};
use serde::Serialize;
use std::collections::HashMap;
use utoipa::ToSchema;

word_enum! {
    /// In the order in which problems are listed: causes before their effects.
    ProblemKind {
        NoNode = "no_node",
        Node = "node",
        Stalled = "stalled",
        Failing = "failing",
        Retrying = "retrying",
        Overdue = "overdue",
        Slow = "slow",
        Disagreement = "disagreement",
    }
}

#[derive(Serialize, ToSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    #[serde(rename = "type")]
    pub job_type: Option<String>,
    pub host: Option<String>,
    pub detail: String,
}

/// The schedules that are enabled, by type and by the host if they differ by host.
type Enabled<'a> = HashMap<(&'a str, Option<&'a str>), &'a ScheduleStatus>;

impl Problem {
    fn new(kind: ProblemKind, job_type: Option<&str>, host: Option<&str>, detail: String) -> Self {
        Self { kind, job_type: job_type.map(str::to_owned), host: host.map(str::to_owned), detail }
    }

    fn of(kind: ProblemKind, share: &Share, detail: String) -> Self {
        Self::new(kind, Some(share.job_type), share.host, detail)
    }
}

pub async fn find(
    ops: &Ops,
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
    problems.extend(nodes::troubled(survey, ops.own_node.as_ref()));
    problems.extend(nodes::silent(survey));
    problems.extend(ticks::held_back(survey, schedules));
    problems.extend(ticks::not_fired(survey));
    problems.extend(stalled::find(&ops.store, survey, shares, &enabled).await?);
    problems.extend(results::find(survey, shares));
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
