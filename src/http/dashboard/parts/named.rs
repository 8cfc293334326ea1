//! The job or the types that a searched text names.

use super::text::{number, state_badge};
use crate::domain::job::{filter::SearchText, record::Job};
use crate::http::dashboard::job_filter::{JobFilter, parse_id};
use crate::http::{dashboard::view::View, problem::ProblemDocument};
use crate::ops::OpsError;
use maud::{Markup, html};

const MOST_TYPES: usize = 8;

pub async fn job_named(view: &View, text: &str) -> Result<Option<Job>, ProblemDocument> {
    let Some(id) = parse_id(text) else { return Ok(None) };
    match view.ops().job(id).await {
        Err(OpsError::NotFound(_)) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// The job whose id the text is, and the types whose names have it. Nothing, if there are none.
pub async fn named(view: &View, text: &str) -> Result<Markup, ProblemDocument> {
    if text.is_empty() {
        return Ok(html! {});
    }
    let (job, part) = (job_named(view, text).await?, SearchText::new(text));
    let types: Vec<String> =
        view.ops().type_names().await?.into_iter().filter(|name| part.is_in(name)).collect();
    Ok(html! { @if job.is_some() || !types.is_empty() { ul.card.hits {
        @if let Some(job) = job { li {
            span.faint { "Job" } (view.job_link(job.id)) (view.type_link(&job.job_type))
            @if let Some(label) = &job.label { span { (label) } }
            (state_badge(job.state, false))
        } }
        @for name in types.iter().take(MOST_TYPES) { li {
            span.faint { "Type" } (view.type_link(name))
            a.more href=(view.site.url(JobFilter::of_type(name).list())) aria-label={ "The jobs of " (name) } { "Its jobs" }
        } }
        @if types.len() > MOST_TYPES {
            li { a href=(view.site.link("/types", &[("q", text)])) { "All " (number(types.len())) " types with this in their names" } }
        }
    } } })
}
