//! One job: why it is in its state, its attempts, and their output.

use super::layout::{Page, Visitor, button, live, moment, state_badge, type_link};
use crate::domain::ids::JobId;
use crate::domain::job::record::Attempt;
use crate::domain::job::state::{Outcome, State};
use crate::domain::time::{Time, brief};
use actix_web::web::Path;
use jiff::tz::TimeZone;
use maud::{Markup, html};

const MOST_ATTEMPTS: usize = 50;

pub async fn page(visitor: Visitor, id: Path<JobId>) -> Page {
    let caller = visitor?;
    let (job, now, zone) = (caller.ops.job(*id).await?, caller.ops.now().await?, &caller.ops.config.timezone);
    let times = [
        ("Tick", job.tick),
        ("Created", Some(job.created_at)),
        ("Due", Some(job.run_at)),
        ("Finished", job.finished_at),
    ];
    let is_record = job.tick.is_some() && job.state == State::Skipped && job.flow.is_none();
    let content = html! {
        div.heading {
            h1 { (type_link(&job.job_type)) " " span.faint { "#" (job.id) } " " (state_badge(job.state)) }
            @if caller.may_act && !is_record {
                @if job.state.is_final() { (button(&format!("/jobs/{id}/retry"), "Retry")) }
                @else { (button(&format!("/jobs/{id}/cancel"), "Cancel")) }
            }
        }
        @if !job.note().is_empty() { p class={ "card why " (job.state) } { (job.note()) } }
        section.card { dl {
            @if let Some(label) = &job.label { div { dt { "Label" } dd { (label) } } }
            @if let Some(progress) = job.progress_note() { div { dt { "Progress" } dd { (progress) } } }
            @for (label, time) in times { @if let Some(time) = time {
                div { dt { (label) } dd { (time.local(zone)) small { (moment(time, now, zone)) } } }
            } }
            @if job.priority != 0 { div { dt { "Priority" } dd { (job.priority) } } }
            @if let Some(host) = &job.host { div { dt { "Host" } dd { (host) } } }
            @if let Some(key) = &job.unique_key { div { dt { "Unique key" } dd { (key) } } }
            @if let Some(key) = &job.lock_key { div { dt { "Lock key" } dd { (key) } } }
            @if let Some(key) = &job.schedule_key { div { dt { "Schedule" } dd { (key) } } }
            @if let Some(flow) = job.flow { div { dt { "Flow" } dd { a href={ "/jobs?flow=" (flow) } { "#" (flow) } } } }
        } }
        @if job.payload.as_str() != "null" { section.card { h2 { "Payload" } pre #payload { (job.payload.as_str()) } } }
        @if job.result.as_str() != "null" { section.card { h2 { "Result" } pre #result { (job.result.as_str()) } } }
        @for attempt in job.history.iter().flatten().rev().take(MOST_ATTEMPTS) { (attempt_card(attempt, now, zone)) }
    };
    live(&caller, "Jobs", &format!("Job {id}"), content)
}

fn attempt_card(attempt: &Attempt, now: Time, zone: &TimeZone) -> Markup {
    let like = match attempt.outcome {
        None => State::Running,
        Some(Outcome::Snoozed) => State::Pending,
        Some(Outcome::Succeeded) => State::Succeeded,
        Some(Outcome::Cancelled | Outcome::Interrupted) => State::Cancelled,
        Some(Outcome::Failed | Outcome::TimedOut | Outcome::Lost) => State::Failed,
    };
    html! { section.card {
        h2 {
            "Attempt " (attempt.attempt) " "
            span class={ "badge " (like) } { (attempt.outcome.map_or("running", Outcome::as_str)) }
            small {
                @if let Some(node) = &attempt.node { "on " (node) }
                @if let Some(started) = attempt.started_at { ", started " (moment(started, now, zone)) }
                @if let Some(took) = attempt.duration() { ", took " (brief(took)) }
            }
        }
        @if let Some(error) = &attempt.error { p.error { (error) } }
        @if attempt.output.total() == 0 { p.empty { "No output" @if attempt.outcome.is_none() { " yet" } "." } }
        @else { pre.output id={ "output-" (attempt.attempt) } { (attempt.output.text()) } }
    } }
}
