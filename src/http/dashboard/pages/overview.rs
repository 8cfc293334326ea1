//! The first page: whether all is well, and why not.

use crate::domain::words::counted;
use crate::http::dashboard::job_filter::JobFilter;
use crate::http::dashboard::parts::type_table::type_table;
use crate::http::dashboard::parts::{plot::plot, problem_list::problem_list, text::number, tiles::tiles};
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::ops::{Status, TypeStatus};
use maud::{Markup, html};
use std::{cmp::Reverse, collections::HashSet};

const MOST_PROBLEMS: usize = 6;
const MOST_TYPES: usize = 12;

pub async fn page(view: View) -> Page {
    let status = view.ops().status().await?;
    let history = view.ops().plot(status.types.iter().filter_map(|it| it.first_finish).min()).await?;
    let mut types: Vec<&TypeStatus> = status.types.iter().collect();
    let troubled: HashSet<&String> = status.problems.iter().filter_map(|it| it.job_type.as_ref()).collect();
    // Only the magnitude of a count matters, or the rows would swap places at each refresh.
    types.sort_by_cached_key(|it| {
        Reverse((
            troubled.contains(&it.job_type),
            it.counts.failed > 0,
            it.paused,
            it.counts.total().checked_ilog10(),
        ))
    });
    types.truncate(MOST_TYPES);
    let content = html! {
        (verdict(&view, &status))
        (tiles(&view, &status.types.iter().collect::<Vec<_>>(), &JobFilter::default()))
        (plot(&view, &history))
        section.card {
            div.title {
                h2 { "Job types" }
                @if types.len() < status.types.len() {
                    small { "the troubled and the busy first" }
                    a.more href=(view.site.url("/types")) { "All " (number(status.types.len())) " types" }
                }
            }
            @if types.is_empty() { p.empty { "No config has a job type yet." } } @else { (type_table(&view, &status, &types, false)) }
        }
    };
    let title = if status.problems.is_empty() {
        "Overview".to_owned()
    } else {
        counted(status.problems.len(), "problem")
    };
    view.live(Section::Overview, &title, content)
}

fn verdict(view: &View, status: &Status) -> Markup {
    let count = status.problems.len();
    html! {
        @if count == 0 {
            section.card.verdict.well {
                div.title { h1 { "All is well" } (view.age(status.counted_at)) }
                p {
                    (counted(status.nodes.len(), "node")) " up, and nothing is failing, stalled or overdue."
                    @if !status.pauses.is_empty() {
                        " " a href=(view.site.link("/types", &[("q", "paused")])) { (counted(status.pauses.len(), "type")) " paused" } "."
                    }
                }
            }
            section.card.verdict.unknown { h1 { "Not known" } p { "This page has lost touch with its node." } }
        } @else {
            section.card.verdict.unwell {
                div.title {
                    h1 { (counted(count, "problem")) } (view.age(status.counted_at))
                    @if count > MOST_PROBLEMS { a.more href=(view.site.url("/problems")) { "All " (number(count)) " problems" } }
                }
                (problem_list(view, status, status.problems.iter().take(MOST_PROBLEMS)))
            }
        }
    }
}
