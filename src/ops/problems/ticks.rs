//! Schedules whose ticks are not being fired.

use crate::domain::cluster::split_scoped_name;
use crate::domain::problem::{Problem, ProblemKind};
use crate::domain::time::brief;
use crate::domain::words::{counted, on_host};
use crate::ops::{schedules::ScheduleStatus, survey::Survey};
use std::time::Duration;

/// A tick that no node has fired is a problem after the type's `expect_start_within`, but within these bounds.
const SOONEST: Duration = Duration::from_secs(5);
const LATEST: Duration = Duration::from_secs(60);

/// One problem for all the schedules that wait for a clock that was set back.
pub fn held_back(survey: &Survey, schedules: &[ScheduleStatus]) -> Option<Problem> {
    let held: Vec<&ScheduleStatus> = schedules.iter().filter(|it| it.is_held_back && !it.paused).collect();
    let (until, first) =
        held.iter().filter_map(|it| Some((it.next_tick?, it))).min_by_key(|(until, _)| *until)?;
    let others = if held.len() > 1 {
        format!(" and {}", counted(held.len() - 1, "other schedule"))
    } else {
        String::new()
    };
    let store = if survey.config.is_redis_alone() { "Redis" } else { "the database" };
    let detail = format!(
        "the clock of {store} was set back, so {}{others} will not tick until {} ({}); `cronce rewind` makes ticks go on from now",
        first.job_type,
        until.local(&survey.config.timezone),
        until.relative_to(survey.tick_clock()?),
    );
    Some(Problem::new(ProblemKind::Node, (held.len() == 1).then_some(&first.job_type), None, detail))
}

/// The ticks that a live node should have fired by now. The node mostly says why itself, but an older one cannot.
pub fn not_fired(survey: &Survey) -> Vec<Problem> {
    // Where hosts share only Redis, a host's cursor also stands still while another host's newer schedule is in force.
    let cursors = survey.cursors.iter().filter(|_| !survey.config.is_redis_alone());
    let late = cursors.filter_map(|(name, cursor)| {
        let (job_type, host) = split_scoped_name(name);
        let patience = survey.rules(job_type)?.expect_start_within().clamp(SOONEST, LATEST);
        let tick = cursor.next_tick().filter(|tick| *tick + patience < survey.now)?;
        let should_have_fired = survey.cluster.firing_nodes(job_type).any(|(node, version)| {
            let has_had_time = version.loaded_at.max(node.started_at) + patience < survey.now;
            version.spec == cursor.version.spec && host.is_none_or(|host| host == node.host) && has_had_time
        });
        let detail = format!(
            "no node has fired the tick of {job_type}{} for {}",
            on_host(host),
            brief(survey.now.since(tick))
        );
        (should_have_fired && !survey.paused.contains(job_type))
            .then(|| Problem::new(ProblemKind::Stalled, Some(job_type), host, detail))
    });
    let mut problems: Vec<Problem> = late.collect();
    problems.sort_by(|a, b| (&a.job_type, &a.host).cmp(&(&b.job_type, &b.host)));
    problems
}

/// The types whose run-time schedules get no ticks, judged by the one that is due first.
pub fn not_fired_at_runtime(survey: &Survey) -> impl Iterator<Item = Problem> {
    survey.first_due.iter().filter_map(|first| {
        let (id, now) = (first.id(), survey.now);
        let problem = |kind, detail| Some(Problem::new(kind, Some(&id.job_type), None, detail));
        if first.handled_until > now + SOONEST {
            let until = first.due_at.local(&survey.config.timezone);
            let fix = "`cronce rewind` makes ticks go on from now";
            let detail =
                format!("the clock of the database was set back, so {id} will not tick until {until}; {fix}");
            return problem(ProblemKind::Node, detail);
        }
        let patience = survey.rules(&id.job_type)?.expect_start_within().clamp(SOONEST, LATEST);
        let mut nodes = survey.cluster.nodes.iter().filter(|node| node.types.contains_key(&id.job_type));
        let has_had_time =
            first.due_at + patience < now && nodes.any(|node| node.started_at + patience < now);
        if !has_had_time || survey.paused.contains(&id.job_type) {
            return None;
        }
        problem(
            ProblemKind::Stalled,
            format!("no node has fired the tick of {id} for {}", brief(now.since(first.due_at))),
        )
    })
}
