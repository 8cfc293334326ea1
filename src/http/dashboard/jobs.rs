//! The list of jobs, and retrying or cancelling all that match.

use super::layout::{Page, Visitor, framed, link, live, moment, number, sentence, state_badge, type_link};
use crate::domain::job::filter::{Filter, Found};
use crate::domain::{job::state::State, words::counted};
use crate::http::{access::Caller, api::JobQuery};
use crate::ops::{ChangeReport, JobAction, Payloads};
use actix_web::web::{Path, Query};
use maud::{Markup, html};

const SPANS: [(&str, &str); 4] =
    [("", "Any time"), ("1h", "Last hour"), ("24h", "Last day"), ("7d", "Last week")];
const MOST_SUGGESTED: usize = 500;

fn filtered(path: &str, query: &JobQuery, before: &str) -> String {
    link(
        path,
        &[
            ("type", &query.job_type),
            ("state", &query.state),
            ("since", &query.since),
            ("key", &query.key),
            ("search", &query.search),
            ("flow", &query.flow),
            ("before", before),
        ],
    )
}

pub async fn page(visitor: Visitor, query: Query<JobQuery>) -> Page {
    let caller = visitor?;
    let (filter, limit) = query.read(&caller).await?;
    let (Found { items: jobs, cut_short_before }, now) =
        (caller.ops.list(&filter, limit, Payloads::Start).await?, caller.ops.now().await?);
    let applies =
        |action| caller.may_act && !jobs.is_empty() && JobAction::states(action, filter.state).is_ok();
    let content = html! {
        div.heading {
            h1 { "Jobs" }
            @if applies(JobAction::Retry) { a.button href=(filtered("/jobs/all/retry", &query, "")) { "Retry all…" } }
            @if applies(JobAction::Cancel) { a.button href=(filtered("/jobs/all/cancel", &query, "")) { "Cancel all…" } }
        }
        (filters(&caller, &query, &filter))
        section.card {
            @if jobs.is_empty() { p.empty { "No jobs match." } } @else {
                table.stacked {
                    thead { tr { th { "Job" } th { "Type" } th { "State" } th { "Due" } th.number { "Attempts" } th { "Detail" } } }
                    tbody { @for job in &jobs { tr {
                        td.inline { a.id href={ "/jobs/" (job.id) } { "#" (job.id) } }
                        td.inline { (type_link(&job.job_type)) }
                        td.inline { (state_badge(job.state)) }
                        td.inline.nowrap { (moment(job.run_at, now, &caller.ops.config.timezone)) }
                        td.number.wide { (job.attempts) }
                        td.detail { @if let Some(label) = &job.label { strong { (label) } " " } @match job.note() {
                            note if !note.is_empty() => (note),
                            _ if job.label.is_some() || job.payload.as_str() == "null" => {}
                            _ => code.faint { (job.payload.as_str().chars().take(80).collect::<String>()) },
                        } }
                    } } }
                }
            }
        }
        @if let Some(before) = cut_short_before { p { "The search was cut short, and has not looked at the jobs before #" (before) "." } }
        @if let Some(before) = cut_short_before.or(jobs.get(limit - 1).map(|last| last.id)) {
            a.button href=(filtered("/jobs", &query, &before.to_string())) { "Older" }
        }
    };
    live(&caller, "Jobs", "Jobs", content)
}

fn filters(caller: &Caller, query: &JobQuery, filter: &Filter) -> Markup {
    html! {
        form.filters method="get" action="/jobs" {
            input name="type" list="types" value=(query.job_type) placeholder="Any type" aria-label="Type";
            datalist #types { @for name in caller.ops.config.types.keys().filter(|name| caller.ops.operator.scope.has(name)).take(MOST_SUGGESTED) { option value=(name) {} } }
            select name="state" aria-label="State" {
                option value="" { "Any state" }
                @for state in State::ALL { option selected[filter.state == Some(*state)] { (state) } }
            }
            select name="since" aria-label="Created" {
                @for (span, label) in SPANS { option value=(span) selected[query.since == span] { (label) } }
                @if SPANS.iter().all(|(span, _)| query.since != *span) { option selected { (query.since) } }
            }
            input name="key" value=(query.key) placeholder="Any key" aria-label="Key";
            input name="search" value=(query.search) placeholder="Any text" aria-label="Text in the label, payload or last error";
            @if filter.flow.is_some() { input name="flow" value=(query.flow) placeholder="Any flow" aria-label="Flow"; }
            button { "Filter" }
        }
    }
}

/// Shows the count first. Jobs created after this page are not touched.
pub async fn confirmation(visitor: Visitor, action: Path<JobAction>, query: Query<JobQuery>) -> Page {
    let caller = visitor?;
    let newest =
        caller.ops.list(&Filter::default(), 1, Payloads::Start).await?.items.pop().map_or(0, |job| job.id.0);
    let (filter, _) = query.read(&caller).await?;
    let count = caller.ops.count_targets(*action, &filter).await?;
    let states: Vec<&str> = action.states(filter.state)?.into_iter().map(State::as_str).collect();
    let (verb, path) = if *action != JobAction::Cancel {
        ("Retry", "/jobs/all/retry")
    } else {
        ("Cancel", "/jobs/all/cancel")
    };
    let question = format!("{verb} {} {}", number(count), if count == 1 { "job" } else { "jobs" });
    let main = html! { main { form.card.narrow method="post" action=(filtered(path, &query, &(newest + 1).to_string())) {
        h1 { (question) "?" }
        p {
            "This means every " (states.join(" or ")) " job"
            @if let Some(name) = &filter.job_type { " of type " strong { (name) } }
            @if let Some(flow) = filter.flow { " in flow " strong { (flow) } }
            @if let Some(since) = filter.since { " created since " (since.local(&caller.ops.config.timezone)) }
            @if filter.key.is_some() { " with the key " strong { (query.key) } }
            @if filter.search.is_some() { " with the text " strong { (query.search) } }
            "."
        }
        div.heading { button.primary disabled[count == 0] { (question) } a.button href=(filtered("/jobs", &query, "")) { "Back" } }
    } } };
    framed(&caller, "Jobs", &question, main)
}

pub fn outcome(caller: &Caller, action: JobAction, changed: &ChangeReport, back: &str) -> Page {
    let title = format!("{} {}", counted(changed.count, "job"), action.past_tense());
    let main = html! { main { section.card.narrow {
        h1 { (title) }
        @if let Some(first) = changed.refused.first() {
            p { (counted(changed.refused.len(), "job")) " could not be. " (sentence(&first.to_string())) }
        }
        @if let Some(before) = changed.cut_short_before { p { "The search was cut short, and has not looked at the jobs before #" (before) "." } }
        a href=(back) { "Back to the jobs" }
    } } };
    framed(caller, "Jobs", &title, main)
}
