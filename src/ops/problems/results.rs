//! Jobs that run, but fail or take too long.

use crate::domain::cluster::{TypeRules, scoped_name};
use crate::domain::job::{overdue::WatchedType, overdue::to_judge, state::Stage};
use crate::domain::problem::{Problem, ProblemKind};
use crate::domain::schedule::cursor::CursorState;
use crate::domain::time::{Time, brief};
use crate::domain::words::{counted, on_host, shortened};
use crate::ops::error::Result;
use crate::ops::survey::{Share, Shares, Survey};
use crate::store::{JobGroup, OpsStore, Sample};
use std::collections::HashMap;
use std::time::Duration;

/// A busy type fails now and then between its successes. It counts as retrying only after this many failed
/// attempts in a row, or once its last success is this old.
const FAILURES_IN_A_ROW: usize = 3;
const RECENT: Duration = Duration::from_secs(60);
const MOST_CAUSE_CHARACTERS: usize = 300;

pub async fn find(store: &OpsStore, survey: &Survey, shares: &Shares<'_>) -> Result<Vec<Problem>> {
    let successes = survey.counted.tallies.iter().filter(|tally| tally.stage == Stage::Succeeded);
    let last_successes: HashMap<&str, Time> =
        successes.map(|tally| (&*tally.job_type, tally.latest)).collect();
    let (mut problems, mut failed) = (Vec::new(), Vec::new());
    for share in shares.values() {
        // Nobody can mend a type or a host that has gone, so their last results are no problem.
        let Some(rules) = survey.rules(share.job_type).filter(|rules| is_host_expected(survey, share, rules))
        else {
            continue;
        };
        // A job that was enqueued by hand belongs to no host, so a success on any host mends its failure.
        let last_success =
            share.host.map_or(last_successes.get(share.job_type).copied(), |_| share.last(Stage::Succeeded));
        match share.last(Stage::Failed).filter(|at| Some(*at) >= last_success) {
            Some(failed_at) => failed.push((share, failed_at)),
            None => problems.extend(retrying(survey, share, last_success)),
        }
        problems.extend(slow(survey, share, &rules));
    }
    let groups = failed.iter().map(|(share, _)| JobGroup {
        job_type: share.job_type,
        host: share.host,
        stage: Stage::Failed,
    });
    let last_failed = store.samples(&Vec::from_iter(groups)).await?.jobs;
    problems
        .extend(failed.iter().zip(last_failed).map(|((share, at), job)| failing(survey, share, *at, job)));
    let is_expected = |watched: &WatchedType| {
        watched.is_expected_by(&survey.cluster)
            || (watched.host.is_none() && survey.config.types.contains_key(&watched.name))
    };
    for watched in to_judge(survey.watched.clone(), is_expected).iter().filter(|it| it.is_overdue(survey.now))
    {
        let detail = watched.overdue_summary(survey.now);
        problems.push(Problem::new(
            ProblemKind::Overdue,
            Some(&watched.name),
            watched.host.as_deref(),
            detail,
        ));
    }
    Ok(problems)
}

fn is_host_expected(survey: &Survey, share: &Share, rules: &TypeRules) -> bool {
    let Some(host) = share.host else { return true };
    let is_listed = rules.hosts.iter().any(|listed| listed.eq_ignore_ascii_case(host));
    // A host that only runs `cronce tick` is seldom live, but its cursor keeps up with the clock.
    let cursor = survey.cursors.get(&scoped_name(share.job_type, Some(host)));
    let still_ticks =
        cursor.and_then(CursorState::next_tick).is_some_and(|tick| tick + 2 * RECENT > survey.now);
    is_listed || still_ticks || survey.cluster.runs(share.job_type, Some(host))
}

/// `job` is the one that failed, unless it has been retried or pruned since it was counted.
fn failing(survey: &Survey, share: &Share, failed_at: Time, job: Option<Sample>) -> Problem {
    let (name, place) = (share.job_type, on_host(share.host));
    let detail = format!("the last job of {name}{place} failed {}", failed_at.relative_to(survey.now));
    let Some(Sample { id, node, detail: cause, .. }) = job else {
        return share.problem(ProblemKind::Failing, detail);
    };
    let cause = shortened(&cause.unwrap_or_default(), MOST_CAUSE_CHARACTERS);
    let detail = format!("{detail} (job {id}{}): {cause}", on_host(node.as_deref()));
    share.problem(ProblemKind::Failing, detail).shown_by(id)
}

fn retrying(survey: &Survey, share: &Share, last_success: Option<Time>) -> Option<Problem> {
    let in_a_row: Vec<_> =
        share.failed_attempts.iter().filter(|it| Some(it.finished_at) > last_success).collect();
    let latest = in_a_row.iter().max_by_key(|attempt| attempt.finished_at)?;
    if in_a_row.len() < FAILURES_IN_A_ROW && last_success.is_some_and(|at| at + RECENT > survey.now) {
        return None;
    }
    let detail = format!(
        "{}{} is retrying after {}{}; the last, of job {}{}, {}: {}",
        share.job_type,
        on_host(share.host),
        counted(in_a_row.len(), "failed attempt"),
        if last_success.is_some() { " since its last success" } else { "" },
        latest.job_id,
        on_host(latest.node.as_deref()),
        latest.finished_at.relative_to(survey.now),
        latest.error.as_deref().unwrap_or("no error was given")
    );
    Some(share.problem(ProblemKind::Retrying, detail).shown_by(latest.job_id))
}

fn slow(survey: &Survey, share: &Share, rules: &TypeRules) -> Option<Problem> {
    let limit = rules.warn_after()?;
    let count = share.running.iter().take_while(|job| job.started_at + limit < survey.now).count();
    let oldest = share.running.first().filter(|_| count > 0)?;
    let others =
        if count > 1 { format!(", and so have {}", counted(count - 1, "other job")) } else { String::new() };
    let (name, took, limit) = (share.job_type, brief(survey.now.since(oldest.started_at)), brief(limit));
    let detail = format!(
        "job {} ({name}) has run for {took} on {}, past warn_after = {limit}{others}",
        oldest.id, oldest.node
    );
    Some(share.problem(ProblemKind::Slow, detail).shown_by(oldest.id))
}
