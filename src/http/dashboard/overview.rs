//! The first page: whether all is well, and why not.

use super::layout::{Page, Visitor, button, link, live, number, type_link};
use super::plot::plot;
use crate::domain::job::state::State;
use crate::domain::time::{Time, brief};
use crate::domain::words::counted;
use crate::ops::{Problem, ProblemKind, TypeStatus};
use maud::{Markup, html};

const MOST_PROBLEMS: usize = 20;
const MOST_TYPES: usize = 100;

pub async fn page(visitor: Visitor) -> Page {
    let caller = visitor?;
    let status = caller.ops.status().await?;
    let history = caller.ops.plot(status.types.iter().filter_map(|it| it.first_finish).min()).await?;
    let total = |of: fn(&TypeStatus) -> i64| number(status.types.iter().map(of).sum());
    let oldest = status.types.iter().filter_map(|it| it.oldest_due_at).min();
    let tiles = [
        ("Due now", total(|it| it.due), "/jobs?state=pending"),
        ("Oldest wait", wait(oldest, status.now), "/jobs?state=pending"),
        ("Running", total(|it| it.counts.running), "/jobs?state=running"),
        ("Failed", total(|it| it.counts.failed), "/jobs?state=failed"),
    ];
    let mut types: Vec<&TypeStatus> = status.types.iter().collect();
    types.sort_by_key(|it| (it.due == 0, it.counts.failed == 0));
    let content = html! {
        @if status.problems.is_empty() {
            section.card.verdict.well { h1 { "All is well" } p { (counted(status.nodes.len(), "node")) " up, and nothing is failing, stalled or overdue." } }
        } @else {
            section.card.verdict.unwell {
                h1 { (counted(status.problems.len(), "problem")) }
                ul { @for problem in status.problems.iter().take(MOST_PROBLEMS) { (problem_line(problem)) } }
            }
        }
        section.tiles { @for (label, value, path) in tiles { a.card href=(path) { span { (label) } strong { (value) } } } }
        (plot(&history, &caller.ops.config.timezone))
        section.card {
            h2 { "Job types" }
            div.scroll { table {
                thead { tr {
                    th { "Type" }
                    @for state in State::ALL { th.number.capital { (state) } }
                    th.number { "Oldest wait" } th {}
                } }
                tbody { @for of in types.iter().take(MOST_TYPES) { (type_row(of, status.now, caller.may_act)) } }
            } }
            @if types.len() > MOST_TYPES { p.empty { "And " (types.len() - MOST_TYPES) " more, which " code { "cronce status" } " lists." } }
        }
    };
    live(&caller, "Overview", "Overview", content)
}

fn wait(since: Option<Time>, now: Time) -> String {
    since.map_or("–".to_owned(), |since| brief(now.since(since)))
}

fn problem_line(problem: &Problem) -> Markup {
    let job_type = problem.job_type.as_deref().unwrap_or_default();
    let (label, path) = match problem.kind {
        ProblemKind::NoNode => ("no node", "/nodes".to_owned()),
        ProblemKind::Failing => ("failing", link("/jobs", &[("type", job_type), ("state", "failed")])),
        ProblemKind::Overdue => ("overdue", link("/jobs", &[("type", job_type)])),
        ProblemKind::Node => ("node", "/nodes".to_owned()),
        ProblemKind::Stalled => ("stalled", link("/jobs", &[("type", job_type), ("state", "pending")])),
        ProblemKind::Retrying => ("retrying", link("/jobs", &[("type", job_type), ("state", "pending")])),
        ProblemKind::Slow => ("slow", link("/jobs", &[("type", job_type), ("state", "running")])),
        ProblemKind::Disagreement => ("config", "/nodes".to_owned()),
    };
    html! { li { span.badge.failed { (label) } a href=(path) { (problem.detail) } } }
}

fn type_row(of: &TypeStatus, now: Time, may_act: bool) -> Markup {
    html! { tr {
        td { (type_link(&of.job_type)) @if of.paused { " " span.badge.pending { "paused" } } }
        @for (state, count) in of.counts.by_state() {
            td.number {
                @if count == 0 { span.faint { "0" } } @else {
                    a.failed[state == State::Failed] href=(link("/jobs", &[("type", &of.job_type), ("state", state.as_str())])) { (number(count)) }
                }
            }
        }
        td.number { (wait(of.oldest_due_at, now)) }
        td.actions { @if may_act { (pause_button(&of.job_type, of.paused)) } }
    } }
}

pub fn pause_button(job_type: &str, is_paused: bool) -> Markup {
    let name = percent_encoding::utf8_percent_encode(job_type, percent_encoding::NON_ALPHANUMERIC);
    if is_paused {
        button(&format!("/types/{name}/resume"), "Resume")
    } else {
        button(&format!("/types/{name}/pause"), "Pause")
    }
}
