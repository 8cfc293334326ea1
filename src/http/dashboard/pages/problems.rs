//! Every problem, searched and paged.

use crate::http::dashboard::parts::paging::{Paging, filter_box};
use crate::http::dashboard::parts::problem_list::{label, problem_list};
use crate::http::dashboard::{Page, frame::Section, view::View};
use actix_web::web::Query;
use maud::html;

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
