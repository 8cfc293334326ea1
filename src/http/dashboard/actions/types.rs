//! Runs, enqueues, pauses and resumes types and their schedules.

use super::once::{Effect, Sent};
use crate::domain::access::Right;
use crate::domain::ids::JobId;
use crate::domain::job::new_job::{EnqueueRequest, InvalidJob, When};
use crate::domain::job::payload::Payload;
use crate::domain::pause::PauseTerms;
use crate::http::access::{Caller, Producer, ScheduleKeeper, forbidden};
use crate::http::dashboard::{Page, job_filter::JobFilter, site::type_route};
use crate::http::{fields::given, problem::ProblemDocument};
use crate::ops::{self, Ops};
use actix_web::web::Path;
use serde::Deserialize;
use std::time::Duration;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NewJobFields {
    payload: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PauseFields {
    reason: String,
    /// A duration or a time.
    end: String,
}

#[derive(Deserialize)]
pub struct ScheduleFields {
    #[serde(rename = "type")]
    job_type: String,
    key: String,
    paused: bool,
}

/// A type with no schedule is enqueued with no payload.
pub async fn run(caller: Caller, name: Path<String>, sent: Sent) -> Page {
    caller.ops.require_type(&name)?;
    let has_schedule = caller.ops.config.schedules.contains_key(&*name);
    if !has_schedule && !caller.can(Right::Enqueue) {
        return Err(forbidden("this token cannot enqueue"));
    }
    let work = async move |ops: &Ops| {
        if !has_schedule {
            return enqueue_one(ops, &name, EnqueueRequest::now(Payload::none())).await;
        }
        Ok(match &*ops.trigger(&name).await?.jobs {
            [only] => see_job(only.id, only.created, only.replaced),
            _ => Effect::See(JobFilter::of_type(&name).list()),
        })
    };
    sent.once.run(caller.ops, work).await
}

pub async fn enqueue(Producer(caller): Producer, name: Path<String>, sent: Sent<NewJobFields>) -> Page {
    caller.ops.require_type(&name)?;
    // A browser sends each line break of a text area as CR LF. JSON has none inside a string.
    let typed = sent.fields.payload.replace("\r\n", "\n");
    let payload =
        Payload::parse(given(typed.trim()).unwrap_or("null").as_bytes()).map_err(InvalidJob::from)?;
    let request = EnqueueRequest { when: None, ..EnqueueRequest::now(payload) };
    sent.once.run(caller.ops, async move |ops| enqueue_one(ops, &name, request).await).await
}

async fn enqueue_one(ops: &Ops, name: &str, request: EnqueueRequest) -> Result<Effect, ProblemDocument> {
    let enqueued = ops.enqueue_in_batch(vec![ops::new_job(&ops.config, name, request)?]).await?;
    let job = enqueued.first().ok_or_else(|| ProblemDocument::unavailable("the database made no job"))?;
    Ok(see_job(job.id, job.created, job.replaced))
}

fn see_job(id: JobId, is_new: bool, was_replaced: bool) -> Effect {
    if is_new {
        return Effect::See(format!("/jobs/{id}"));
    }
    let payload = if was_replaced { "has taken this payload" } else { "keeps its own payload" };
    Effect::Receipt {
        title: "No new job was made".to_owned(),
        notes: vec![format!("Job {id} has the same unique key, and {payload}.")],
        back: format!("/jobs/{id}"),
    }
}

pub async fn pause(caller: Caller, name: Path<String>, Sent { fields, once }: Sent<PauseFields>) -> Page {
    let terms = PauseTerms::new(length_of_pause(&caller.ops, fields.end.trim()).await?, Some(&fields.reason));
    let (terms, back) = (terms.map_err(ProblemDocument::bad_request)?, once.back(&type_route(&name)));
    once.run(caller.ops, async move |ops| Ok(ops.pause(&name, &terms).await.map(|_| back)?)).await
}

async fn length_of_pause(ops: &Ops, end: &str) -> Result<Option<Duration>, ProblemDocument> {
    let Some(end) = given(end) else { return Ok(None) };
    match When::parse(end, &ops.config.timezone).map_err(ProblemDocument::bad_request)? {
        When::After(length) => Ok(Some(length)),
        When::At(time) => match time.since(ops.now().await?) {
            Duration::ZERO => Err(ProblemDocument::bad_request(format!("{end:?} is in the past"))),
            length => Ok(Some(length)),
        },
    }
}

pub async fn resume(caller: Caller, name: Path<String>, Sent { once, .. }: Sent) -> Page {
    let back = once.back(&type_route(&name));
    once.run(caller.ops, async move |ops| Ok(ops.resume(&name).await.map(|_| back)?)).await
}

/// Pauses or resumes a schedule that was made at run time.
pub async fn pause_schedule(ScheduleKeeper(caller): ScheduleKeeper, sent: Sent<ScheduleFields>) -> Page {
    let (ScheduleFields { job_type, key, paused }, back) =
        (sent.fields, sent.once.back("/schedules/runtime"));
    let work =
        async move |ops: &Ops| Ok(ops.set_schedule_paused(&job_type, &key, paused).await.map(|_| back)?);
    sent.once.run(caller.ops, work).await
}
