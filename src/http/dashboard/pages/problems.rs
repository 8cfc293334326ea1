//! Every problem, each with a link to its cause.

use crate::http::dashboard::job_filter::{DUE, JobFilter};
use crate::http::dashboard::parts::paging::{Paging, filter_box};
use crate::http::dashboard::{Page, frame::Section, site::type_route, view::View};
use crate::ops::{Problem, ProblemKind, Status};
use actix_web::web::Query;
use maud::{Markup, html};

const PER_PAGE: usize = 50;

pub async fn page(view: View, paging: Query<Paging>) -> Page {
    let (status, text) = (view.ops().status().await?, paging.text());
    let matching = status.problems.iter().filter(|it| text.is_in(&it.detail) || text.is_in(label(it.kind)));
    let problems = paging.page(matching, PER_PAGE);
    let content = html! {
        div.heading { h1 { "Problems" } (view.age(status.counted_at)) (filter_box(&view, "q", &paging.q, "Kind or text")) }
        section.card.verdict {
            @if problems.total > 0 { (problem_list(&view, &status, problems.items.iter().copied())) }
            @else if status.problems.is_empty() { p { "There is no problem." } }
            @else { p { "No problem matches." } }
        }
        (problems.links(&view, "problems"))
    };
    view.live(Section::Overview, "Problems", content)
}

pub fn problem_list<'a>(view: &View, status: &Status, problems: impl Iterator<Item = &'a Problem>) -> Markup {
    html! { ul.problems { @for problem in problems { li {
        span.badge.failed { (label(problem.kind)) }
        a href=(view.site.url(cause(status, problem))) { (problem.detail) }
        @if let Some(name) = problem.job_type.as_ref().filter(|name| type_route(name) != view.site.route()) {
            a.more href=(view.site.url(type_route(name))) aria-label={ "Its type, " (name) } { "Its type" }
        }
    } } } }
}

fn label(kind: ProblemKind) -> &'static str {
    match kind {
        ProblemKind::NoNode => "no node",
        ProblemKind::Disagreement => "config",
        other => other.as_str(),
    }
}

/// The route of the page that shows why.
fn cause(status: &Status, problem: &Problem) -> String {
    let has_due_jobs = |name: &str| status.types.iter().any(|it| it.job_type == name && it.due > 0);
    match (problem.job, problem.kind, &problem.job_type) {
        (Some(job), ..) => format!("/jobs/{job}"),
        // Each job in that list says what it waits for.
        (_, ProblemKind::Stalled, Some(name)) if has_due_jobs(name) => {
            JobFilter::of_type(name).in_state(DUE).list()
        }
        (_, ProblemKind::NoNode | ProblemKind::Node | ProblemKind::Disagreement, _) | (.., None) => {
            "/nodes".to_owned()
        }
        (.., Some(name)) => JobFilter::of_type(name).list(),
    }
}
