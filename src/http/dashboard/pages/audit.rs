//! Who did what, and when.

use crate::http::dashboard::parts::paging::{NextPage, filter_box};
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::http::fields::given;
use actix_web::web::Query;
use maud::html;
use serde::Deserialize;

const PER_PAGE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuditFilter {
    #[serde(rename = "type")]
    job_type: String,
    before: Option<i64>,
}

pub async fn page(view: View, filter: Query<AuditFilter>) -> Page {
    let mut entries = view.ops().audit(given(filter.job_type.trim()), filter.before, PER_PAGE + 1).await?;
    let has_more = entries.len() > PER_PAGE;
    entries.truncate(PER_PAGE);
    let next = entries.last().filter(|_| has_more).map(|last| last.id.to_string());
    let next_page = NextPage { name: "before", next, labels: ["Newest", "Older"] };
    let content = html! {
        div.heading { h1 { "Audit trail" } (filter_box(&view, "type", &filter.job_type, "A type's whole name")) }
        section.card {
            @if entries.is_empty() { p.empty { "Nothing is recorded." } } @else { table {
                thead { tr { th { "When" } th { "Who" } th { "Did" } th { "Type" } th { "Detail" } } }
                tbody { @for entry in &entries { tr id={ "entry-" (entry.id) } {
                    td.nowrap { (view.local(entry.at)) small { (view.moment(entry.at)) } }
                    td.inline { (entry.by) }
                    td.inline { span.badge { (entry.action.replace('_', " ")) } }
                    td.subject { @if let Some(name) = &entry.job_type { (view.type_link(name)) } }
                    td.detail { (entry.detail) }
                } } }
            } }
        }
        (next_page.links(&view, html! {}))
    };
    view.live(Section::Audit, "Audit trail", content)
}
