//! Types with their counts as a table, and the buttons of a type.

use super::text::number;
use crate::domain::access::Right;
use crate::domain::job::{job_type::check_name, state::State};
use crate::domain::time::{Time, brief};
use crate::http::dashboard::job_filter::{DUE, JobFilter};
use crate::http::dashboard::{site::type_route, view::View};
use crate::ops::{Status, TypeStatus};
use maud::{Markup, html};

/// The rows of a list whose order changes get no buttons, which would move from under the pointer.
pub fn type_table(view: &View, status: &Status, types: &[&TypeStatus], has_buttons: bool) -> Markup {
    let has_buttons = has_buttons && view.can(Right::Operate);
    html! { table.counts {
        thead { tr {
            th { "Type" } th.number { "Due" }
            @for state in State::ALL { th.number.capital { (state) } }
            th.number { "Oldest wait" }
            @if has_buttons { th { span.unseen { "Actions" } } }
        } }
        tbody { @for it in types { tr id={ "type-" (it.job_type) } {
            td.subject {
                (view.type_link(&it.job_type))
                @if it.paused { " " span.badge.pending { "paused" } }
                @if status.holds.iter().any(|hold| hold.job_type == it.job_type) { " " span.badge.pending { "on hold" } }
            }
            (count_cell(view, &it.job_type, DUE, it.due))
            @for (state, count) in it.counts.by_state() { (count_cell(view, &it.job_type, state.as_str(), count)) }
            td.inline.number.zero[it.oldest_due_at.is_none()] data-label="oldest wait" { (wait(view, it.oldest_due_at)) }
            @if has_buttons { td.actions { @if check_name(&it.job_type).is_ok() { (pause_button(view, &it.job_type, it.paused)) } } }
        } } }
    } }
}

/// The type's page has the same links, so the keyboard passes over these.
fn count_cell(view: &View, job_type: &str, state: &str, count: i64) -> Markup {
    html! { td.inline.number.zero[count == 0] data-label=(state) {
        @if count == 0 { "0" } @else {
            a.failed[state == State::Failed.as_str()] tabindex="-1"
                href=(view.site.url(JobFilter::of_type(job_type).in_state(state).list())) { (number(count)) }
        }
    } }
}

pub fn wait(view: &View, since: Option<Time>) -> String {
    since.map_or("–".to_owned(), |since| brief(view.now.since(since)))
}

pub fn pause_button(view: &View, job_type: &str, is_paused: bool) -> Markup {
    let (action, label) = if is_paused { ("resume", "Resume") } else { ("pause", "Pause") };
    view.form(&format!("{}/{action}", type_route(job_type)), html! { button.toggle { (label) } })
}

pub fn run_button(view: &View, job_type: &str) -> Markup {
    view.form(&format!("{}/run", type_route(job_type)), html! { button { "Run now" } })
}
