//! The schedules that applications have made at run time.

use super::schedules::heading;
use crate::domain::{access::Right, digest::hash, readable_json::preview};
use crate::http::dashboard::job_filter::JobFilter;
use crate::http::dashboard::parts::{paging::NextPage, text::expression};
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::http::fields::given;
use crate::ops::ScheduleReport;
use actix_web::web::Query;
use maud::{Markup, html};
use serde::Deserialize;

const PER_PAGE: usize = 25;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
    /// The `TYPE/KEY` that the page before ended with.
    after: String,
}

pub async fn page(view: View, search: Query<Search>) -> Page {
    let found = view.ops().search_schedules(search.q.trim(), given(&search.after), PER_PAGE).await?;
    let next = found.go_on_after.as_ref().map(|last| last.stored());
    let next_page = NextPage { name: "after", next, labels: ["First", "Next"] };
    let content = html! {
        (heading(&view, &search.q, "Type or key"))
        section.card {
            @if !found.items.is_empty() {
                table {
                    thead { tr {
                        th { "Key" } th { "Type" } th { "When" } th { "Next tick" }
                        @if view.can(Right::Schedule) { th { span.unseen { "Actions" } } }
                    } }
                    tbody { @for schedule in &found.items { (row(&view, schedule)) } }
                }
            } @else if found.go_on_after.is_some() {
                p.empty { "None matches so far. The search has not yet looked at them all." }
            } @else if search.q.is_empty() && search.after.is_empty() {
                p.empty { "None has been made. Applications can make them for types with " code { "runtime_schedules = true" } "." }
            } @else {
                p.empty { "No schedule matches." }
            }
        }
        (next_page.links(&view, html! {}))
    };
    view.live(Section::Schedules, "Run-time schedules", content)
}

fn row(view: &View, it: &ScheduleReport) -> Markup {
    let its_jobs = JobFilter { key: it.key.clone(), ..JobFilter::of_type(&it.job_type) };
    html! { tr id={ "schedule-" (hash(&its_jobs.list())) } {
        td.subject {
            a.id href=(view.site.url(its_jobs.list())) { (it.key) }
            @if it.payload.as_str() != "null" { small { code { (preview(&it.payload)) } } }
        }
        td.subject { (view.type_link(&it.job_type)) }
        td {
            (it.description)
            small {
                (expression(&it.schedule)) " " (it.timezone)
                @if let Some(time) = it.starts_at { ", from " (view.local(time)) }
                @if let Some(time) = it.ends_at { ", until " (view.local(time)) }
            }
        }
        td.nowrap.next { @match it.next_ticks.first() {
            None => span.badge { "ended" },
            Some(_) if it.paused => span.badge.pending { "paused" },
            Some(tick) => { (view.moment(*tick)) small { (view.local(*tick)) } }
        } }
        @if view.can(Right::Schedule) { td.actions { (view.form("/schedules/runtime/pause", html! {
            input type="hidden" name="type" value=(it.job_type);
            input type="hidden" name="key" value=(it.key);
            input type="hidden" name="paused" value=(!it.paused);
            button.toggle { @if it.paused { "Resume" } @else { "Pause" } }
        })) } }
    } }
}
