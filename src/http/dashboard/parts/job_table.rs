//! A page of jobs as a table.

use super::text::{span, state_badge};
use crate::domain::job::{newest_attempt::NewestAttempt, record::Job, state::State};
use crate::domain::readable_json::preview;
use crate::domain::words::shortened;
use crate::http::dashboard::view::View;
use maud::{Markup, html};

const MOST_CHARACTERS: usize = 300;

pub fn job_table(view: &View, jobs: &[(Job, NewestAttempt)]) -> Markup {
    html! { table.jobs {
        thead { tr {
            th { "Job" } th { "Type and label" } th { "State" } th { "When" } th.number { "Run time" } th { "Detail" }
        } }
        tbody { @for (job, attempt) in jobs { tr id={ "job-" (job.id) } {
            td.inline.nowrap { (view.job_link(job.id)) }
            td.subject { (view.type_link(&job.job_type)) @if let Some(label) = &job.label { div.label { (label) } } }
            td.inline.nowrap {
                (state_badge(job.state, attempt.is_cancelling))
                @if job.attempts > 1 { small { (job.attempts) " attempts" } }
            }
            td.inline.nowrap { @match (job.finished_at, attempt.started_at.filter(|_| job.state == State::Running)) {
                (Some(time), _) => { span.faint { "ended " } (view.moment(time)) }
                (None, Some(time)) => { span.faint { "started " } (view.moment(time)) }
                (None, None) => { span.faint { "due " } (view.moment(job.run_at)) }
            } }
            td.inline.number data-label="ran for" {
                @let so_far = attempt.started_at.filter(|_| job.state == State::Running).map(|time| view.now.since(time));
                @if let Some(took) = so_far.or(attempt.took()) { (span(took)) }
            }
            td.detail { (detail(job, attempt)) }
        } } }
    } }
}

fn detail(job: &Job, attempt: &NewestAttempt) -> Markup {
    let note = job.progress_note().filter(|_| job.state == State::Running).unwrap_or_else(|| job.note());
    html! {
        @if let Some(cause) = &attempt.cause {
            span.failed { (cause.text()) }
            @if job.state == State::Pending && job.reason.is_some() { small { (shortened(&note, MOST_CHARACTERS)) } }
        } @else if !note.is_empty() {
            (shortened(&note, MOST_CHARACTERS))
        } @else if job.label.is_none() && job.payload.as_str() != "null" {
            code { (preview(&job.payload)) }
        }
    }
}
