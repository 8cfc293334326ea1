//! The routes for pauses, locks and the audit trail.

use super::fields::{NoParameters, given, page_size};
use super::{access::Caller, api::Answer, body, problem::ProblemDocument, state::Data};
use crate::domain::job::request::TextOrNumber;
use crate::domain::{audit::AuditEntry, pause::PauseTerms, time::parse_duration};
use crate::ops::{Paused, PausedAll, Unlocked};
use actix_web::HttpRequest;
use actix_web::web::{self, Json, Path, Query, resource};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/v1/types/{type}/pause").post(pause))
        .service(resource("/v1/types/{type}/resume").post(resume))
        .service(resource("/v1/pause").post(pause_all))
        .service(resource("/v1/resume").post(resume_all))
        .service(resource("/v1/unlock").post(unlock))
        .service(resource("/v1/audit").get(audit));
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseBody {
    /// A duration such as "2h", or seconds, after which the pause ends by itself.
    #[serde(rename = "for")]
    length: Option<TextOrNumber>,
    /// Up to 1 KiB.
    reason: Option<String>,
}

async fn terms(
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Result<PauseTerms, ProblemDocument> {
    let PauseBody { length, reason } = body::object_or_default(&request, stream, &state).await?;
    let length = length.map(|length| parse_duration(&length.text())).transpose();
    let length = length.map_err(|problem| ProblemDocument::bad_request(format!("for: {problem}")))?;
    PauseTerms::new(length, reason.as_deref()).map_err(ProblemDocument::bad_request)
}

/// Pause a type on every node
#[utoipa::path(post, path = "/v1/types/{type}/pause", params(("type" = String, Path)), request_body = PauseBody, responses((status = 200, description = "Paused", body = Paused)))]
pub async fn pause(
    caller: Caller,
    job_type: Path<String>,
    _: Query<NoParameters>,
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Answer<Paused> {
    Ok(Json(caller.ops.pause(&job_type, &terms(request, stream, state).await?).await?))
}

/// Resume a paused type, and end its holds
#[utoipa::path(post, path = "/v1/types/{type}/resume", params(("type" = String, Path)), responses((status = 200, description = "Resumed", body = Paused)))]
pub async fn resume(caller: Caller, job_type: Path<String>, _: Query<NoParameters>) -> Answer<Paused> {
    Ok(Json(caller.ops.resume(&job_type).await?))
}

/// Pause every type but those that send alerts
#[utoipa::path(post, path = "/v1/pause", request_body = PauseBody, responses((status = 200, description = "Paused", body = PausedAll)))]
pub async fn pause_all(
    caller: Caller,
    _: Query<NoParameters>,
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Answer<PausedAll> {
    Ok(Json(caller.ops.pause_all(&terms(request, stream, state).await?).await?))
}

/// Resume every paused type, and end all holds
#[utoipa::path(post, path = "/v1/resume", responses((status = 200, description = "Resumed", body = PausedAll)))]
pub async fn resume_all(caller: Caller, _: Query<NoParameters>) -> Answer<PausedAll> {
    Ok(Json(caller.ops.resume_all().await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UnlockBody {
    #[schema(min_length = 1)]
    key: String,
    /// Take a holder that may still be running for dead.
    force: Option<bool>,
}

/// End the hold that `cronce lock --hold` has left on a key
#[utoipa::path(post, path = "/v1/unlock", request_body = UnlockBody, responses((status = 200, description = "The lock is free", body = Unlocked)))]
pub async fn unlock(
    caller: Caller,
    _: Query<NoParameters>,
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Answer<Unlocked> {
    let UnlockBody { key, force } = body::object(&request, stream, &state).await?;
    Ok(Json(caller.ops.unlock(&key, force == Some(true)).await?))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    #[serde(rename = "type")]
    job_type: String,
    /// Only entries with a lower id: the last id of one page gives the next.
    #[param(value_type = i64)]
    before: String,
    #[param(value_type = i64, minimum = 1, maximum = 1000, default = 50)]
    limit: String,
}

/// List who did what, newest first
#[utoipa::path(get, path = "/v1/audit", params(AuditQuery), responses((status = 200, description = "The entries", body = Vec<AuditEntry>)))]
pub async fn audit(caller: Caller, query: Query<AuditQuery>) -> Answer<Vec<AuditEntry>> {
    let before = given(query.before.trim()).map(str::parse).transpose();
    let before = before.map_err(|_| ProblemDocument::bad_request("`before` is the id of an entry"))?;
    Ok(Json(
        caller.ops.audit(given(query.job_type.trim()), before, page_size(&query.limit, "before")?).await?,
    ))
}
