//! The list of jobs, with its filters.

use crate::domain::access::Right;
use crate::domain::job::{filter::Filter, state::State};
use crate::http::dashboard::job_filter::{DUE, JobFilter, parse_id};
use crate::http::dashboard::parts::job_table::job_table;
use crate::http::dashboard::parts::{named::named, paging::NextPage};
use crate::http::dashboard::site::with_query;
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::http::fields::page_size;
use crate::ops::{JobAction, JobPage};
use actix_web::web::Query;
use maud::{Markup, html};

const SPANS: [(&str, &str); 4] =
    [("", "Any time"), ("1h", "Last hour"), ("24h", "Last day"), ("7d", "Last week")];
/// With more types, a part of a name has to do.
const MOST_SUGGESTED: usize = 200;

pub async fn page(view: View, query: Query<JobFilter>) -> Page {
    if query.job_type.trim().starts_with('#') && parse_id(&query.job_type).is_some() {
        return Ok(view.site.redirect(&with_query("/search", &[("q", query.job_type.trim())])));
    }
    let filter = query.read(&view).await?;
    let page = view.ops().browse(&filter, page_size(&query.limit, "before")?).await?;
    let may_mean = |action: JobAction| {
        let is_listed = |states: Vec<State>| page.jobs.iter().any(|(job, _)| states.contains(&job.state));
        let has_other_pages = page.go_on_before.is_some() || filter.before.is_some();
        view.can(Right::Operate)
            && action.states(filter.state).is_ok_and(|states| has_other_pages || is_listed(states))
    };
    let retry = if filter.state.is_some() { "Retry all…" } else { "Retry all failed…" };
    let content = html! {
        div.heading {
            h1 { "Jobs" }
            @if may_mean(JobAction::Retry) { a.button #retry-all href=(view.site.url(query.on("/jobs/all/retry"))) { (retry) } }
            @if may_mean(JobAction::Cancel) { a.button #cancel-all href=(view.site.url(query.on("/jobs/all/cancel"))) { "Cancel all…" } }
        }
        (filters(&view, &query, &filter))
        @for text in [&query.search, &query.key] { (named(&view, text.trim()).await?) }
        section.card #jobs {
            @if page.jobs.is_empty() { p.empty { @if filter.search.is_some() || filter.key.is_some() { "No jobs with that key or text match" } @else { "No jobs match" } @if page.is_cut_short { " so far" } "." } }
            @else { (job_table(&view, &page.jobs)) }
        }
        (pager(&view, &page))
    };
    view.live(Section::Jobs, "Jobs", content)
}

fn filters(view: &View, query: &JobFilter, filter: &Filter) -> Markup {
    let names = view.ops().config.types.keys().filter(|name| view.ops().operator.scope.has(name));
    html! { form.filters #filters action=(view.site.url("/jobs")) {
        input name="type" list="types" value=(query.job_type) placeholder="Any type" aria-label="Type, or a part of its name";
        datalist #types { @if view.ops().config.types.len() <= MOST_SUGGESTED { @for name in names { option value=(name) {} } } }
        select name="state" aria-label="State" {
            option value="" { "Any state" }
            option selected[filter.is_due] { (DUE) }
            @for state in State::ALL { option selected[filter.state == Some(*state) && !filter.is_due] { (state) } }
        }
        select name="since" aria-label="Created, running or ended" {
            @for (span, label) in SPANS { option value=(span) selected[query.since == span] { (label) } }
            @if SPANS.iter().all(|(span, _)| query.since != *span) { option selected { (query.since) } }
        }
        input name="key" value=(query.key) placeholder="Any key" aria-label="Key";
        input.wide name="search" value=(query.search) placeholder="Any text" aria-label="Text in the label, payload or last error";
        @if let Some(flow) = filter.flow {
            label.check { input type="checkbox" name="flow" value=(flow) checked; "Flow " (flow) }
        }
        @if let Some(cause) = filter.cause {
            label.check { input type="checkbox" name="cause" value=(cause) checked; "One error" }
        }
        button { "Filter" }
    } }
}

fn pager(view: &View, page: &JobPage) -> Markup {
    let next = page.go_on_before.map(|id| id.to_string());
    let note = html! { @if let Some(before) = page.go_on_before.filter(|_| page.is_cut_short) {
        span { "The search has not yet looked at the jobs before #" (before) "." }
    } };
    let labels = ["Newest", if page.is_cut_short { "Search further" } else { "Older" }];
    NextPage { name: "before", next, labels }.links(view, note)
}
