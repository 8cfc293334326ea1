//! The routes for schedules: those made at run time, and running a configured one by hand.

use super::access::{Caller, ScheduleKeeper};
use super::fields::{self, NoParameters, given, page_size};
use super::{api::Answer, body, problem::ProblemDocument, state::Data};
use crate::domain::job::request::TextOrNumber;
use crate::ops::{Backfilled, Saved, ScheduleReport, ScheduleRequest, Triggered};
use actix_web::web::{self, Json, Path, Query, resource};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/v1/schedules").get(list_schedules))
        .service(
            resource("/v1/schedules/{type}/{key}")
                .put(set_schedule)
                .get(show_schedule)
                .delete(delete_schedule),
        )
        .service(resource("/v1/schedules/{type}/{key}/pause").post(pause_schedule))
        .service(resource("/v1/schedules/{type}/{key}/resume").post(resume_schedule))
        .service(resource("/v1/types/{type}/trigger").post(trigger))
        .service(resource("/v1/types/{type}/backfill").post(backfill));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct SchedulePath {
    #[serde(rename = "type")]
    job_type: String,
    /// Up to 1 KiB.
    key: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleBody {
    /// A cron expression.
    schedule: String,
    /// An IANA name. By default the type's, or else the config's.
    timezone: Option<String>,
    /// The payload of each tick's job.
    #[schema(value_type = Option<Value>)]
    payload: Option<Box<RawValue>>,
    /// No tick is before this: RFC 3339, Unix seconds, or a date and time in the schedule's zone.
    starts_at: Option<TextOrNumber>,
    /// No tick is after this.
    ends_at: Option<TextOrNumber>,
}

/// Make or change a schedule; a request that repeats it changes nothing
#[utoipa::path(put, path = "/v1/schedules/{type}/{key}", params(SchedulePath), request_body = ScheduleBody, responses(
    (status = 201, description = "Made", body = ScheduleReport),
    (status = 200, description = "Changed, or the same as before", body = ScheduleReport),
))]
pub async fn set_schedule(
    ScheduleKeeper(caller): ScheduleKeeper,
    path: Path<SchedulePath>,
    _: Query<NoParameters>,
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Result<HttpResponse, ProblemDocument> {
    let ScheduleBody { schedule, timezone, payload, starts_at, ends_at } =
        body::object(&request, stream, &state).await?;
    let [starts_at, ends_at] = [starts_at, ends_at].map(|time| time.as_ref().map(TextOrNumber::text));
    let request = ScheduleRequest {
        schedule,
        timezone,
        payload: fields::payload(payload.as_deref())?,
        starts_at,
        ends_at,
    };
    let (report, saved) = caller.ops.set_schedule(&path.job_type, &path.key, request).await?;
    Ok(if saved == Saved::Created { HttpResponse::Created() } else { HttpResponse::Ok() }.json(report))
}

/// Show a schedule
#[utoipa::path(get, path = "/v1/schedules/{type}/{key}", params(SchedulePath), responses((status = 200, description = "The schedule", body = ScheduleReport)))]
pub async fn show_schedule(
    ScheduleKeeper(caller): ScheduleKeeper,
    path: Path<SchedulePath>,
    _: Query<NoParameters>,
) -> Answer<ScheduleReport> {
    Ok(Json(caller.ops.schedule(&path.job_type, &path.key).await?))
}

/// Delete a schedule, and leave its jobs
#[utoipa::path(delete, path = "/v1/schedules/{type}/{key}", params(SchedulePath), responses((status = 200, description = "The schedule as it was", body = ScheduleReport)))]
pub async fn delete_schedule(
    ScheduleKeeper(caller): ScheduleKeeper,
    path: Path<SchedulePath>,
    _: Query<NoParameters>,
) -> Answer<ScheduleReport> {
    Ok(Json(caller.ops.delete_schedule(&path.job_type, &path.key).await?))
}

/// Record a schedule's ticks as skipped, until it is resumed
#[utoipa::path(post, path = "/v1/schedules/{type}/{key}/pause", params(SchedulePath), responses((status = 200, description = "The schedule", body = ScheduleReport)))]
pub async fn pause_schedule(
    ScheduleKeeper(caller): ScheduleKeeper,
    path: Path<SchedulePath>,
    _: Query<NoParameters>,
) -> Answer<ScheduleReport> {
    Ok(Json(caller.ops.set_schedule_paused(&path.job_type, &path.key, true).await?.0))
}

/// Let a paused schedule make jobs again
#[utoipa::path(post, path = "/v1/schedules/{type}/{key}/resume", params(SchedulePath), responses((status = 200, description = "The schedule", body = ScheduleReport)))]
pub async fn resume_schedule(
    ScheduleKeeper(caller): ScheduleKeeper,
    path: Path<SchedulePath>,
    _: Query<NoParameters>,
) -> Answer<ScheduleReport> {
    Ok(Json(caller.ops.set_schedule_paused(&path.job_type, &path.key, false).await?.0))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ScheduleQuery {
    #[serde(rename = "type")]
    job_type: String,
    /// The last key of one page gives the next. With no `type`, it is written TYPE/KEY.
    after: String,
    #[param(value_type = i64, minimum = 1, maximum = 1000, default = 50)]
    limit: String,
}

/// List the schedules that were made at run time, by type and key; a page also ends at 8 MiB of payloads
#[utoipa::path(get, path = "/v1/schedules", params(ScheduleQuery), responses((status = 200, description = "The schedules", body = Vec<ScheduleReport>)))]
pub async fn list_schedules(
    ScheduleKeeper(caller): ScheduleKeeper,
    query: Query<ScheduleQuery>,
) -> Answer<Vec<ScheduleReport>> {
    let limit = page_size(&query.limit, "after")?;
    Ok(Json(caller.ops.schedules(given(query.job_type.trim()), given(&query.after), limit).await?))
}

/// Run a scheduled type now, with its configured payload
#[utoipa::path(post, path = "/v1/types/{type}/trigger", params(("type" = String, Path)), responses(
    (status = 201, description = "Committed", body = Triggered),
    (status = 200, description = "Another job has its unique key", body = Triggered),
))]
pub async fn trigger(
    caller: Caller,
    job_type: Path<String>,
    _: Query<NoParameters>,
) -> Result<HttpResponse, ProblemDocument> {
    let triggered = caller.ops.trigger(&job_type).await?;
    let is_new = triggered.jobs.iter().any(|job| job.created);
    Ok(if is_new { HttpResponse::Created() } else { HttpResponse::Ok() }.json(triggered))
}

/// Both ends are included: RFC 3339, Unix seconds, or a date and time in the schedule's zone.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackfillBody {
    from: TextOrNumber,
    to: TextOrNumber,
    /// Say what would be made, and make nothing.
    dry_run: Option<bool>,
}

/// Make a job for each past tick that has none that succeeded or is still open
#[utoipa::path(post, path = "/v1/types/{type}/backfill", params(("type" = String, Path)), request_body = BackfillBody, responses((status = 200, description = "What was made", body = Backfilled)))]
pub async fn backfill(
    caller: Caller,
    job_type: Path<String>,
    _: Query<NoParameters>,
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Answer<Backfilled> {
    let BackfillBody { from, to, dry_run } = body::object(&request, stream, &state).await?;
    Ok(Json(caller.ops.backfill(&job_type, &from.text(), &to.text(), dry_run == Some(true)).await?))
}
