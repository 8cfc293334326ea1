//! Retries or cancels many jobs. The question's form carries their ids, so no other job is touched.

use super::once::{Effect, Sent};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::{filter::Filter, state::State};
use crate::domain::time::Time;
use crate::http::access::Caller;
use crate::http::dashboard::job_filter::{DUE, JobFilter};
use crate::http::dashboard::parts::text::{jobs, number, sentence};
use crate::http::dashboard::site::own_route;
use crate::http::dashboard::view::{Question, View};
use crate::http::dashboard::{Page, frame::Section};
use crate::http::{api::JobQuery, problem::ProblemDocument};
use crate::ops::{ChangeReport, JobAction, Targets};
use actix_web::HttpRequest;
use actix_web::web::{Path, Query};
use maud::{Markup, html};
use serde::Deserialize;
use std::{cmp::Reverse, collections::HashSet};

/// Their ids fit in the 1 MiB that nginx allows a request by default.
const MOST_AT_ONCE: usize = 100_000;
const MOST_TYPES_NAMED: usize = 6;
const MOST_REFUSALS_NAMED: usize = 5;

#[derive(Deserialize)]
pub struct ShownJobs {
    /// As [`pack`] writes them.
    ids: Option<String>,
    state: Option<State>,
    shown_at: Option<Time>,
    /// Set for the cancel of all that is left of a flow.
    rest_of: Option<FlowId>,
    /// The route of the page that the jobs were chosen from.
    list: Option<String>,
}

pub async fn ask(view: View, action: Path<JobAction>, query: Query<JobFilter>) -> Page {
    let (action, ops, filter) = (*action, view.ops(), query.read(&view).await?);
    let verb = if action == JobAction::Cancel { "Cancel" } else { "Retry" };
    view.require_right_to(&verb.to_lowercase())?;
    let Targets { mut ids, cut_short_before, .. } =
        ops.targets(action, &filter, Some(MOST_AT_ONCE + 1), true).await?;
    // This is read after the ids, so that none of those jobs has ended later.
    let shown_at = ops.now().await?;
    let has_more = ids.len() > MOST_AT_ONCE;
    let ids = ids.split_off(usize::from(has_more));
    let mut types = Vec::from_iter(ops.count_by_type(&ids).await?);
    types.sort_by_key(|(_, count)| Reverse(*count));
    let is_whole_flow = |flow: &FlowId| {
        query.list() == JobFilter::of_flow(*flow).list() && filter.before.is_none() && !has_more
    };
    let whole_flow = filter.flow.filter(is_whole_flow);
    let rest_of = whole_flow.filter(|_| action == JobAction::Cancel);
    let back = whole_flow.map_or_else(|| query.list(), |flow| format!("/flows/{flow}"));
    let cause = match ids.last().filter(|_| filter.cause.is_some()) {
        Some(newest) => ops.job_with_newest_attempt(*newest).await?.1.cause,
        None => None,
    };

    // Only a job that was cancelled or skipped can have ended before it was due.
    let early = match filter.state {
        Some(State::Cancelled | State::Skipped) => ops.count_not_yet_due(&ids).await?,
        _ => 0,
    };

    let fields = html! {
        p { (meaning(&view, action, &query, &filter)?) }
        @if let Some(cause) = cause { p.quote { (cause.text()) } }
        @if !types.is_empty() { ul.tally {
            @for (name, count) in types.iter().take(MOST_TYPES_NAMED) { li { (view.type_link(name)) span { (number(*count)) } } }
            @if let Some(others) = types.get(MOST_TYPES_NAMED..).filter(|others| !others.is_empty()) {
                li { (number(others.len())) " other types" span { (number(others.iter().map(|(_, count)| count).sum::<i64>())) } }
            }
        } }
        @if early > 0 { p.warning { (jobs(early)) " would run now, before the time that was set." } }
        @if filter.state == Some(State::Succeeded) { p.warning { "They have succeeded, and would do their work again." } }
        @if let Some(oldest) = ids.first().filter(|_| has_more) {
            p.warning {
                "These are only the newest. The rest are among "
                a href=(view.site.here_with("before", oldest)) { "the jobs before #" (oldest) } "."
            }
        }
        @else if let Some(before) = cut_short_before {
            p.warning {
                "The search ran out of time, and has not looked at "
                a href=(view.site.here_with("before", before)) { "the jobs before #" (before) } "."
            }
        }
        @if !ids.is_empty() { p.faint {
            @if rest_of.is_some() { "Any jobs that they add to the flow meanwhile are cancelled too." }
            @else { "Jobs that match only later are left alone, and so are those that have moved on by then." }
            @if action == JobAction::Retry && filter.flow.is_some() { " What their failure skipped is revived." }
        } }
        input type="hidden" name="ids" value=(pack(&ids));
        input type="hidden" name="list" value=(back);
        input type="hidden" name="shown_at" value=(shown_at);
        @if let Some(state) = filter.state { input type="hidden" name="state" value=(state); }
        @if let Some(flow) = rest_of { input type="hidden" name="rest_of" value=(flow); }
    };
    let deed = format!("{verb} {}", jobs(ids.len()));
    let question = Question {
        title: &if ids.is_empty() {
            format!("No job to {}", verb.to_lowercase())
        } else {
            format!("{deed}?")
        },
        route: &format!("/jobs/all/{}", verb.to_lowercase()),
        button: Some(&*deed).filter(|_| !ids.is_empty()),
        back: &back,
        fields,
    };
    view.ask(Section::Jobs, question)
}

fn meaning(
    view: &View,
    action: JobAction,
    query: &JobFilter,
    filter: &Filter,
) -> Result<Markup, ProblemDocument> {
    let states = Vec::from_iter(action.states(filter.state)?.into_iter().map(State::as_str)).join(" or ");
    Ok(html! {
        "This means every " @if filter.is_due { (DUE) } @else { (states) } " job"
        @if let Some(name) = &filter.job_type { " of " strong { (name) } }
        @else if !query.job_type.trim().is_empty() { " whose type has " strong { (query.job_type) } " in its name" }
        @if let Some(flow) = filter.flow { " in flow " strong { (flow) } }
        @if let Some(since) = filter.active_since { " active since " (view.local(since)) }
        @if let Some(before) = filter.before { " before #" (before) }
        @if filter.key.is_some() { " with the key " strong { (query.key) } }
        @if filter.search.is_some() { " with the text " strong { (query.search) } }
        @if filter.cause.is_some() { " with an error like this:" } @else { "." }
    })
}

pub async fn change(
    caller: Caller,
    action: Path<JobAction>,
    request: HttpRequest,
    sent: Sent<ShownJobs>,
) -> Page {
    let (action, Sent { fields, once }) = (*action, sent);
    let damaged = || ProblemDocument::bad_request("the form's list of jobs is damaged");
    let targets = match (&fields.ids, fields.shown_at) {
        (Some(ids), Some(shown_at)) => {
            let ids = unpack(ids).ok_or_else(damaged)?;
            caller.ops.shown_targets(ids, action.states(fields.state)?, shown_at, fields.rest_of).await?
        }
        // A script, or the page of an older node, sends the API's filters in the query.
        (None, None) => {
            let query = Query::<JobQuery>::from_query(request.query_string());
            let (filter, _) =
                query.map_err(|error| ProblemDocument::bad_query(&error))?.read(&caller).await?;
            caller.ops.targets(action, &filter, None, false).await?
        }
        _ => return Err(damaged()),
    };
    let back = fields.list.as_deref().and_then(own_route).unwrap_or("/jobs").to_owned();
    once.run(caller.ops, async move |ops| {
        let report = ops.apply(action, &targets, false, |_| ()).await?;
        let title = format!("{} {}", jobs(report.count), action.past_tense());
        Ok(Effect::Receipt { title, notes: left_alone(&targets, &report), back })
    })
    .await
}

fn left_alone(targets: &Targets, report: &ChangeReport) -> Vec<String> {
    let mut notes = Vec::new();
    let handled: HashSet<JobId> =
        report.refused.iter().map(|it| it.id).chain(report.ids.iter().copied()).collect();
    let moved_on = targets.ids.iter().filter(|id| !handled.contains(id)).count();
    if moved_on > 0 {
        notes.push(format!("{} had moved on meanwhile, and stayed untouched.", jobs(moved_on)));
    }
    if !report.refused.is_empty() {
        let among = if report.refused.len() > MOST_REFUSALS_NAMED { ", among them these" } else { "" };
        notes.push(format!("{} could not be{among}:", jobs(report.refused.len())));
        notes.extend(
            report.refused.iter().take(MOST_REFUSALS_NAMED).map(|refusal| sentence(&refusal.to_string())),
        );
    }
    notes.extend(
        report.cut_short_before.map(|id| format!("The search ran out of time before the jobs below #{id}.")),
    );
    notes
}

/// Rising ids as the gaps between them, which are short: `1000.1.1.7`.
fn pack(ids: &[JobId]) -> String {
    let earlier = [JobId(0)].into_iter().chain(ids.iter().copied());
    Vec::from_iter(ids.iter().zip(earlier).map(|(id, earlier)| id.0.wrapping_sub(earlier.0).to_string()))
        .join(".")
}

fn unpack(text: &str) -> Option<Vec<JobId>> {
    let (mut ids, mut id) = (Vec::new(), 0i64);
    for gap in text.split_terminator('.').take(MOST_AT_ONCE + 1) {
        id = id.wrapping_add(gap.parse().ok()?);
        ids.push(JobId(id));
    }
    (ids.len() <= MOST_AT_ONCE).then_some(ids)
}
