//! Problems, each with a link to its cause.

use crate::http::dashboard::job_filter::{DUE, JobFilter};
use crate::http::dashboard::{site::type_route, view::View};
use crate::ops::{Problem, ProblemKind, Status};
use maud::{Markup, html};

pub fn problem_list<'a>(view: &View, status: &Status, problems: impl Iterator<Item = &'a Problem>) -> Markup {
    html! { ul.problems { @for problem in problems { li {
        span.badge.failed { (label(problem.kind)) }
        a href=(view.site.url(cause(status, problem))) { (problem.detail) }
        @if let Some(name) = problem.job_type.as_ref().filter(|name| type_route(name) != view.site.route()) {
            a.more href=(view.site.url(type_route(name))) aria-label={ "Its type, " (name) } { "Its type" }
        }
    } } } }
}

pub fn label(kind: ProblemKind) -> &'static str {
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
