//! Each schedule of the config in words, with its next tick and recent results.

use crate::domain::access::Right;
use crate::domain::job::state::{Counts, State};
use crate::http::dashboard::parts::paging::{Paging, filter_box};
use crate::http::dashboard::parts::text::{counts_note, expression, legend};
use crate::http::dashboard::parts::type_table::{pause_button, run_button};
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::ops::{EndedJob, ScheduleStatus};
use actix_web::web::Query;
use maud::{Markup, html};

const PER_PAGE: usize = 25;
const STRIP: usize = 20;
const TABS: [(&str, &str); 2] = [("/schedules", "In the config"), ("/schedules/runtime", "Made at run time")];

pub async fn page(view: View, paging: Query<Paging>) -> Page {
    let (status, text) = (view.ops().status().await?, paging.text());
    let has_text =
        |it: &&ScheduleStatus| [&it.job_type, &it.description, &it.schedule].iter().any(|it| text.is_in(it));
    let schedules = paging.page(status.schedules.iter().filter(has_text), PER_PAGE);
    let mut rows = Vec::new();
    for schedule in &schedules.items {
        rows.push(row(&view, schedule, &view.ops().recent_results(&schedule.job_type, STRIP).await?));
    }
    let content = html! {
        (heading(&view, &paging.q, "Name or time"))
        section.card {
            @if status.schedules.is_empty() { p.empty { "No job type has a " code { "schedule" } "." } }
            @else if rows.is_empty() { p.empty { "No schedule matches." } }
            @else {
                table {
                    thead { tr {
                        th { "Type" } th { "When" } th { "Next tick" } th { "Recent results" }
                        @if view.can(Right::Operate) { th { span.unseen { "Actions" } } }
                    } }
                    tbody { @for row in rows { (row) } }
                }
                p.legend.below {
                    (legend(&[State::Succeeded, State::Failed, State::Cancelled]))
                    span.key.skipped { "skipped: a tick that did not run, as while paused or still running" }
                }
            }
        }
        (schedules.links(&view, "schedules"))
    };
    view.live(Section::Schedules, "Schedules", content)
}

pub fn heading(view: &View, filter: &str, label: &str) -> Markup {
    html! { div.heading {
        h1 { "Schedules" }
        nav.tabs aria-label="Kinds of schedules" { @for (route, name) in TABS {
            a href=(view.site.url(route)) aria-current=[(view.site.route() == route).then_some("page")] { (name) }
        } }
        (filter_box(view, "q", filter, label))
    } }
}

fn row(view: &View, it: &ScheduleStatus, results: &[EndedJob]) -> Markup {
    html! { tr id={ "schedule-" (it.job_type) "@" (it.host.as_deref().unwrap_or_default()) } {
        td.subject { (view.type_link(&it.job_type)) }
        td {
            (it.description)
            small {
                (expression(&it.schedule)) " " (it.timezone)
                @if let Some(host) = &it.host { ", on " (host) } @else if it.per_host { ", on each host" }
            }
        }
        td.nowrap.next { @match it.next_tick {
            None => span.badge { "disabled" },
            Some(_) if it.paused => span.badge.pending { "paused" },
            Some(tick) => { (view.moment(tick)) small { (view.local(tick)) } }
        } }
        td { (strip(view, results)) }
        @if view.can(Right::Operate) { td.actions { div.buttons {
            @if view.ops().config.schedules.contains_key(&it.job_type) { (run_button(view, &it.job_type)) }
            (pause_button(view, &it.job_type, it.paused))
        } } }
    } }
}

/// The type's page lists the same jobs, so the keyboard passes over these.
fn strip(view: &View, results: &[EndedJob]) -> Markup {
    let mut counts = Counts::default();
    for result in results {
        *counts.of(State::of(result.stage)) += 1;
    }
    html! {
        span.unseen { (counts_note(counts)) }
        div.strip aria-hidden="true" {
            @for _ in results.len()..STRIP { span {} }
            @for EndedJob { id, stage, ended_at } in results {
                @let state = State::of(*stage);
                a class=(state) href=(view.site.url(format_args!("/jobs/{id}"))) tabindex="-1"
                    title={ "Job " (id) " " (state) " at " (view.local(*ended_at)) } {}
            }
        }
    }
}
