//! One job: why it is in its state, its progress and result, and its attempts with their output.

use crate::domain::access::Right;
use crate::domain::ids::JobId;
use crate::domain::job::record::{Attempt, Job};
use crate::domain::job::state::{Outcome, State};
use crate::domain::job::{newest_attempt::NewestAttempt, payload::Payload};
use crate::domain::readable_json::{indented, is_json};
use crate::http::dashboard::actions::job::{Retry, shown_fields};
use crate::http::dashboard::job_filter::JobFilter;
use crate::http::dashboard::parts::text::{span, state_badge};
use crate::http::dashboard::parts::{output::coloured, paging::Paging};
use crate::http::dashboard::{Page, frame::Section, view::View};
use actix_web::web::{Path, Query};
use bytesize::ByteSize;
use maud::{Markup, html};
use std::time::Duration;

const ATTEMPTS_PER_PAGE: usize = 10;

pub async fn page(view: View, id: Path<JobId>, paging: Query<Paging>) -> Page {
    let (job, newest) = view.ops().job_with_newest_attempt(*id).await?;
    let is_cancelling = newest.is_cancelling && job.state == State::Running;
    let attempts = paging.page(job.history.iter().flatten().rev(), ATTEMPTS_PER_PAGE);
    let content = html! {
        div.heading #heading {
            h1 { (view.type_link(&job.job_type)) " " span.faint { "#" (job.id) } " " (state_badge(job.state, is_cancelling)) }
            @if view.can(Right::Operate) { (buttons(&view, &job, is_cancelling)) }
        }
        @if let Some(label) = &job.label { p.lead { (label) } }
        (why(&job, &newest, is_cancelling))
        @if let Some(note) = job.progress_note() { section.card.progress #progress {
            h2 { "Progress" } span { (note) }
            @if let Some(share) = job.progress { progress value=(share) aria-label="Progress" {} }
        } }
        section.card #facts { (facts(&view, &job)) }
        (json_card("result", "Result", &job.result))
        (json_card("payload", "Payload", &job.payload))
        @for attempt in &attempts.items { (attempt_card(&view, attempt)) }
        (attempts.links(&view, "attempts"))
    };
    view.live(Section::Jobs, &format!("Job {id}"), content)
}

/// Each button keeps its place, so that a second click never meets the other.
fn buttons(view: &View, job: &Job, is_cancelling: bool) -> Markup {
    let route = |action: &str| format!("/jobs/{}/{action}", job.id);
    html! { div.buttons {
        @match Retry::of(job, view.now) {
            Some(Retry::AfterAsking(_)) => a.button.toggle href=(view.site.url(route("retry"))) { "Retry…" },
            retry => (view.form(&route("retry"), html! { button.toggle disabled[retry.is_none()] { "Retry" } (shown_fields(job)) })),
        }
        (view.form(&route("cancel"), html! { button.toggle disabled[job.state.is_final() || is_cancelling] { "Cancel" } }))
    } }
}

fn why(job: &Job, newest: &NewestAttempt, is_cancelling: bool) -> Markup {
    let note = job.note();
    html! {
        @if is_cancelling {
            p.card.why.pending #why { "The cancel was taken. Its node is stopping it, and kills it if it has not ended after its " code { "kill_grace" } "." }
        } @else if !note.is_empty() {
            p #why class={ "card why " (job.state) } {
                @match newest.cause.as_ref().filter(|cause| !note.contains(cause.text().trim_end_matches('…'))) {
                    Some(cause) => { (cause.text()) @if job.state != State::Failed { small { (note) } } }
                    None => (note),
                }
            }
        }
    }
}

fn facts(view: &View, job: &Job) -> Markup {
    let times = [
        ("Tick", job.tick),
        ("Created", Some(job.created_at)),
        ("Due", Some(job.run_at)),
        ("Finished", job.finished_at),
    ];
    let keys =
        [("Unique key", &job.unique_key), ("Lock key", &job.lock_key), ("Schedule key", &job.schedule_key)];
    let with_key =
        |key: &str| view.site.url(JobFilter { key: key.to_owned(), ..JobFilter::default() }.list());
    html! { dl {
        @for (name, time) in times { @if let Some(time) = time {
            div { dt { (name) } dd { (view.local(time)) small { (view.moment(time)) } } }
        } }
        @if job.priority != 0 { div { dt { "Priority" } dd { (job.priority) } } }
        @if let Some(host) = &job.host { div { dt { "Host" } dd { (host) } } }
        @for (name, key) in keys { @if let Some(key) = key { div { dt { (name) } dd { a.id href=(with_key(key)) { (key) } } } } }
        @if let Some(flow) = job.flow {
            div { dt { "Flow" } dd { a.id href=(view.site.url(format_args!("/flows/{flow}"))) { "Flow " (flow) } } }
        }
    } }
}

fn json_card(id: &str, title: &str, json: &Payload) -> Markup {
    html! { @if json.as_str() != "null" { section.card id={ (id) "-card" } {
        div.title { h2 { (title) } }
        pre id=(id) tabindex="0" { (indented(json.as_str())) }
    } } }
}

fn attempt_card(view: &View, attempt: &Attempt) -> Markup {
    let output = attempt.output.text();
    let like = match attempt.outcome {
        None => State::Running,
        Some(Outcome::Snoozed) => State::Pending,
        Some(Outcome::Succeeded) => State::Succeeded,
        Some(Outcome::Cancelled | Outcome::Interrupted) => State::Cancelled,
        Some(Outcome::Failed | Outcome::TimedOut | Outcome::Lost) => State::Failed,
    };
    html! { section.card id={ "attempt-" (attempt.attempt) } {
        div.title {
            h2 { "Attempt " (attempt.attempt) }
            span class={ "badge " (like) } { (attempt.outcome.map_or("running", Outcome::as_str).replace('_', " ")) }
            small.facts {
                @if let Some(node) = &attempt.node { span { "on " (node) } }
                @if let Some(started) = attempt.started_at { span { "started " (view.moment(started)) } }
                @if let Some(took) = attempt.duration() { span { "took " (span(took)) } }
                @if let Some(cpu) = attempt.cpu_ms { span { "CPU " (span(Duration::from_millis(cpu))) } }
                @if let Some(bytes) = attempt.peak_memory { span { "memory " (ByteSize(bytes)) } }
            }
        }
        @if let Some(error) = &attempt.error { p.error { (error) } }
        @if attempt.output.total() == 0 { p.empty { "No output" @if attempt.outcome.is_none() { " yet" } "." } }
        @else { pre.output id={ "output-" (attempt.attempt) } tabindex="0" { @if is_json(&output) { (indented(&output)) } @else { (coloured(&output)) } } }
    } }
}
