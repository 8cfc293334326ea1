//! One box for everything: a job's id, a type's name, a key, or text in a label, payload or error.

use crate::http::dashboard::job_filter::JobFilter;
use crate::http::dashboard::parts::job_table::job_table;
use crate::http::dashboard::parts::named::{job_named, named};
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::http::problem::ProblemDocument;
use crate::ops::JobPage;
use maud::{Markup, html};

const MOST_JOBS: usize = 15;

pub async fn page(view: View) -> Page {
    let text = view.site.parameter("q").unwrap_or_default();
    let text = text.trim();
    if text.is_empty() {
        return Ok(view.site.redirect("/jobs"));
    }
    // A bare number may as well be an order's, so only `#603` goes straight to the job.
    if text.starts_with('#')
        && let Some(job) = job_named(&view, text).await?
    {
        return Ok(view.site.redirect(&format!("/jobs/{}", job.id)));
    }
    let by_key = JobFilter { key: text.to_owned(), ..JobFilter::default() };
    let by_text = JobFilter { search: text.to_owned(), ..JobFilter::default() };
    let (with_key, with_text) = (find(&view, &by_key).await?, find(&view, &by_text).await?);
    let content = html! {
        div.heading { h1 { span.faint { "Search for " } (text) } }
        (named(&view, text).await?)
        @if !with_key.jobs.is_empty() { (results(&view, "Jobs with this key", &by_key, &with_key)) }
        (results(&view, "Jobs with this text in their label, payload or error", &by_text, &with_text))
        @if view.ops().config.types.values().any(|it| it.has_runtime_schedules()) {
            p { a.more href=(view.site.link("/schedules/runtime", &[("q", text)])) { "Look for it in the run-time schedules" } }
        }
    };
    view.live(Section::Jobs, "Search", content)
}

async fn find(view: &View, filter: &JobFilter) -> Result<JobPage, ProblemDocument> {
    Ok(view.ops().browse(&filter.read(view).await?, MOST_JOBS).await?)
}

fn results(view: &View, title: &str, filter: &JobFilter, page: &JobPage) -> Markup {
    html! { section.card {
        div.title {
            h2 { (title) }
            @if !page.jobs.is_empty() {
                a.more href=(view.site.url(filter.list())) { @if page.go_on_before.is_some() { "More, and filters" } @else { "Filters" } }
            }
        }
        @if !page.jobs.is_empty() { (job_table(view, &page.jobs)) } @else if !page.is_cut_short { p.empty { "None." } }
        @if let Some(before) = page.go_on_before.filter(|_| page.is_cut_short) { p.empty {
            "The search has not yet looked at the jobs before #" (before) ". "
            a href={ (view.site.url(filter.list())) "&before=" (before) } { "Search further" }
        } }
    } }
}
