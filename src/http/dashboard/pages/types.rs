//! Every type, with its counts.

use crate::http::dashboard::parts::paging::{Paging, filter_box};
use crate::http::dashboard::parts::type_table::type_table;
use crate::http::dashboard::{Page, frame::Section, view::View};
use actix_web::web::Query;
use maud::html;

const PER_PAGE: usize = 50;

pub async fn page(view: View, paging: Query<Paging>) -> Page {
    let (status, text) = (view.ops().status().await?, paging.text());
    let matching =
        status.types.iter().filter(|it| text.is_in(&it.job_type) || (it.paused && paging.q == "paused"));
    let types = paging.page(matching, PER_PAGE);
    let content = html! {
        div.heading { h1 { "Types" } (view.age(status.counted_at)) (filter_box(&view, "q", &paging.q, "Name, or “paused”")) }
        section.card { @if types.total == 0 { p.empty { "No type matches." } } @else { (type_table(&view, &status, &types.items, true)) } }
        (types.links(&view, "types"))
    };
    view.live(Section::Types, "Types", content)
}
