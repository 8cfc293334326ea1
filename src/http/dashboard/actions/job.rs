//! Retries or cancels one job.

use super::once::{Effect, Sent};
use crate::domain::job::{record::Job, state::Reason, state::State};
use crate::domain::{ids::JobId, time::Time};
use crate::http::access::Caller;
use crate::http::dashboard::view::{Question, View};
use crate::http::dashboard::{Page, frame::Section};
use crate::http::problem::ProblemDocument;
use crate::ops::{JobAction, Targets};
use actix_web::web::Path;
use maud::{Markup, html};
use serde::Deserialize;

/// The job as its page showed it.
#[derive(Deserialize)]
pub struct ShownJob {
    state: Option<State>,
    finished_at: Option<Time>,
}

/// How a job can be run again.
pub enum Retry {
    /// With what might not be meant.
    AfterAsking(String),
    AtOnce,
}

impl Retry {
    pub fn of(job: &Job, now: Time) -> Option<Self> {
        let only_records_ticks = job.state == State::Skipped && job.tick.is_some() && job.flow.is_none();
        let early = || {
            Self::AfterAsking(format!("It is only due {}, and would run now.", job.run_at.relative_to(now)))
        };
        match job.state {
            State::Pending if job.attempts > 0 && job.run_at > now => Some(early()),
            State::Pending | State::Running => None,
            _ if only_records_ticks => None,
            // Retrying the job that it waited for revives it.
            _ if job.reason == Some(Reason::Upstream) => None,
            State::Succeeded => {
                Some(Self::AfterAsking("It has succeeded, and would do its work again.".to_owned()))
            }
            _ if job.run_at > now => Some(early()),
            _ => Some(Self::AtOnce),
        }
    }
}

pub fn shown_fields(job: &Job) -> Markup {
    html! {
        input type="hidden" name="state" value=(job.state);
        @if let Some(time) = job.finished_at { input type="hidden" name="finished_at" value=(time); }
    }
}

pub async fn ask_before_retry(view: View, id: Path<JobId>) -> Page {
    view.require_right_to("retry")?;
    let (job, back) = (view.ops().job(*id).await?, format!("/jobs/{id}"));
    let Some(Retry::AfterAsking(why)) = Retry::of(&job, view.now) else {
        return Ok(view.site.redirect(&back));
    };
    let question = Question {
        title: &format!("Run job {id} {}?", if job.state == State::Succeeded { "again" } else { "now" }),
        route: &format!("{back}/retry"),
        button: Some(&format!("Retry job {id}")),
        back: &back,
        fields: html! {
            p { (view.type_link(&job.job_type)) @if let Some(label) = &job.label { ": " (label) } }
            p { (why) }
            (shown_fields(&job))
        },
    };
    view.ask(Section::Jobs, question)
}

pub async fn retry(caller: Caller, id: Path<JobId>, Sent { fields, once }: Sent<ShownJob>) -> Page {
    let id = *id;
    once.run(caller.ops, async move |ops| {
        let Some(state) = fields.state else {
            ops.apply_to_one(JobAction::Retry, id).await?;
            return Ok(see(id));
        };
        // This refuses the job of a type that the token is not for.
        ops.job(id).await?;
        let targets = Targets::as_shown(id, state, fields.finished_at);
        let report = ops.apply(JobAction::retry(state == State::Pending), &targets, false, |_| ()).await?;
        match report.refused.first() {
            Some(refusal) => Err(ProblemDocument::conflict(refusal)),
            None if report.count == 0 => Err(ProblemDocument::conflict(format!(
                "job {id} has changed since it was shown, so it was not retried"
            ))),
            None => Ok(see(id)),
        }
    })
    .await
}

pub async fn cancel(caller: Caller, id: Path<JobId>, sent: Sent) -> Page {
    let id = *id;
    sent.once
        .run(caller.ops, async move |ops| Ok(see(ops.apply_to_one(JobAction::Cancel, id).await?.id)))
        .await
}

fn see(id: JobId) -> Effect {
    Effect::See(format!("/jobs/{id}"))
}
