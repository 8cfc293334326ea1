//! One type: what is wrong with it, how its jobs have fared, and what it runs.

mod definition;
mod forms;

use crate::domain::access::Right;
use crate::domain::job::state::State;
use crate::domain::time::parse_duration;
use crate::http::dashboard::job_filter::JobFilter;
use crate::http::dashboard::parts::paging::Paging;
use crate::http::dashboard::parts::scatter::{MEASURES, scatter};
use crate::http::dashboard::parts::text::{jobs, legend, number};
use crate::http::dashboard::parts::{job_table::job_table, type_table::run_button};
use crate::http::dashboard::parts::{problem_list::problem_list, tiles::tiles};
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::http::{fields::given, problem::ProblemDocument};
use crate::ops::{FailureGroup, TypeStatus};
use actix_web::web::{Path, Query};
use maud::{Markup, html};
use serde::Deserialize;

const SPANS: [(&str, &str); 4] = [("1h", "Hour"), ("24h", "Day"), ("7d", "Week"), ("", "All")];
const GROUPS_PER_PAGE: usize = 8;
const RECENT_JOBS: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Span {
    span: String,
}

pub async fn page(view: View, name: Path<String>, span: Query<Span>, paging: Query<Paging>) -> Page {
    let (ops, status, of_type) = (view.ops(), view.ops().status().await?, JobFilter::of_type(&name));
    let counts = status.types.iter().find(|it| it.job_type == *name);
    let counts = counts.ok_or_else(|| ProblemDocument::not_found(ops.config.unknown_type(&name)))?;
    let problems = Vec::from_iter(status.problems.iter().filter(|it| it.job_type.as_ref() == Some(&name)));
    let running =
        status.running.iter().filter(|job| job.job_type == *name).map(|job| job.id).take(RECENT_JOBS);
    let ended = ops.recent_results(&name, RECENT_JOBS).await?.into_iter().map(|job| job.id);
    let recent = ops.listed(&Vec::from_iter(running.chain(ended))).await?;
    let content = html! {
        div.heading #heading {
            h1 { (name) @if counts.paused { " " span.badge.pending { "paused" } } } (view.age(status.counted_at))
            div.buttons {
                @if view.can(Right::Operate) && ops.config.schedules.contains_key(&*name) { (run_button(&view, &name)) }
                @if forms::may_enqueue(&view, &name) { a.button href="#enqueue-card" { "Enqueue…" } }
                @if view.can(Right::Operate) { a.button href="#pause-card" { "Pause…" } }
                a.button href=(view.site.link("/audit", &[("type", &name)])) { "Audit" }
            }
        }
        (definition::summary(&view, &status, &name))
        (forms::pause_in_force(&view, &status, &name))
        @if !problems.is_empty() { section.card.verdict.unwell #problems { (problem_list(&view, &status, problems.into_iter())) } }
        (tiles(&view, &[counts], &of_type))
        @if counts.counts.failed > 0 { (failures(&view, counts, &paging).await?) }
        (charts(&view, counts, &span.span).await?)
        @if !recent.is_empty() { section.card #recent {
            div.title { h2 { "Recent jobs" } a.more href=(view.site.url(of_type.list())) { "All its jobs" } }
            (job_table(&view, &recent))
        } }
        (forms::enqueue_and_pause(&view, counts))
        (definition::keys(&view, &name))
    };
    view.live(Section::Types, &name, content)
}

async fn failures(view: &View, counts: &TypeStatus, paging: &Paging) -> Result<Markup, ProblemDocument> {
    let failures = view.ops().failures(&counts.job_type).await?;
    let groups = paging.page(&failures.value.groups, GROUPS_PER_PAGE);
    let failed = JobFilter::of_type(&counts.job_type).in_state(State::Failed);
    let row = |FailureGroup { cause, count, newest, first_at }: &FailureGroup| {
        let alike = JobFilter { cause: cause.id().to_string(), ..failed.clone() };
        html! { tr id={ "cause-" (cause.id()) } {
            td.inline.nowrap { a.id href=(view.site.url(alike.list())) { (jobs(count)) } }
            td.cause { a.failed href=(view.site.url(format_args!("/jobs/{}", newest.id))) { (cause.text()) } }
            td.inline.nowrap { (view.moment(newest.ended_at)) @if *count > 1 { small { "first " (view.moment(*first_at)) } } }
            @if view.can(Right::Operate) { td.actions { a.button href=(view.site.url(alike.on("/jobs/all/retry"))) { "Retry…" } } }
        } }
    };
    Ok(html! { section.card #failures {
        div.title {
            h2 { "Failures by error" } (view.age(failures.at))
            @if let Some(count) = failures.value.cut_short_at {
                small { "among the newest " (number(count)) " of " (number(counts.counts.failed)) }
            }
            a.more href=(view.site.url(failed.list())) { "All failed jobs" }
        }
        table {
            thead { tr {
                th { "Failed" } th { "Error of the newest" } th { "Last" }
                @if view.can(Right::Operate) { th { span.unseen { "Actions" } } }
            } }
            tbody { @for group in &groups.items { (row(group)) } }
        }
        (groups.links(view, "errors"))
    } })
}

async fn charts(view: &View, counts: &TypeStatus, span: &str) -> Result<Markup, ProblemDocument> {
    let length = given(span).map(parse_duration).transpose().map_err(ProblemDocument::bad_request)?;
    let sample = view.ops().type_sample(&counts.job_type, length, counts.first_finish).await?;
    Ok(html! { section.card #charts {
        div.title {
            h2 { "Over time" } (view.age(sample.at))
            small { @if !sample.value.is_whole { "a sample of " } (jobs(sample.value.jobs.len())) }
            span.legend { (legend(&[State::Succeeded, State::Failed])) }
            nav.tabs aria-label="Span of the charts" { @for (value, label) in SPANS {
                a href={ (view.site.here_with("span", value)) "#charts" } aria-current=[(span == value).then_some("true")] { (label) }
            } }
        }
        div.scatters { @for measure in &MEASURES { (scatter(view, &sample.value, measure)) } }
    } })
}
