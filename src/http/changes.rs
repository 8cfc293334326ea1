//! The routes that retry and cancel jobs.

use super::fields::{NoParameters, given, not_null};
use super::{access::Caller, api::Answer, body, problem::ProblemDocument, state::Data};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::{record::Job, request::TextOrNumber, state::State};
use crate::ops::{ChangeReport, FilterText, JobAction};
use actix_web::HttpRequest;
use actix_web::web::{self, Json, Path, Query, resource};
use serde::Deserialize;
use std::num::NonZeroU32;
use utoipa::{IntoParams, ToSchema};

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/v1/jobs/retry").post(retry_all))
        .service(resource("/v1/jobs/cancel").post(cancel_all))
        .service(resource("/v1/jobs/{id}/retry").post(retry))
        .service(resource("/v1/jobs/{id}/cancel").post(cancel));
}

/// The filters of `GET /v1/jobs`. At least one of the first six is required, and none of those may be null.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeRequest {
    #[serde(rename = "type", default, deserialize_with = "not_null")]
    #[schema(nullable = false)]
    job_type: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    #[schema(value_type = State, required = false)]
    state: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    #[schema(nullable = false)]
    since: Option<TextOrNumber>,
    #[serde(default, deserialize_with = "not_null")]
    #[schema(nullable = false)]
    key: Option<Key>,
    #[serde(default, deserialize_with = "not_null")]
    #[schema(nullable = false)]
    search: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    #[schema(value_type = i64, required = false)]
    flow: Option<FlowId>,
    before: Option<JobId>,
    /// At most this many, the newest. By default all.
    #[schema(value_type = Option<i32>, minimum = 1)]
    limit: Option<NonZeroU32>,
    /// Say what would change, and change nothing.
    dry_run: Option<bool>,
    /// Only for a retry: also start the jobs that await their next attempt.
    now: Option<bool>,
}

/// `7` and `"7"` are the same key.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "`key` is text or a whole number")]
enum Key {
    Text(String),
    Number(i64),
}

impl ChangeRequest {
    async fn apply(self, caller: &Caller, action: JobAction) -> Answer<ChangeReport> {
        let since = self.since.as_ref().map(TextOrNumber::text);
        let key = self.key.map(|key| match key {
            Key::Text(text) => text,
            Key::Number(number) => number.to_string(),
        });
        let text = FilterText {
            job_type: self.job_type.as_deref(),
            state: self.state.as_deref(),
            since: since.as_deref(),
            key: key.as_deref(),
            search: self.search.as_deref(),
            flow: self.flow,
            before: None,
        };
        if text == FilterText::default() {
            return Err(ProblemDocument::bad_request(
                "a filter is required: `type`, `state`, `since`, `key`, `search` or `flow`",
            ));
        }
        let filter = caller.ops.filter(FilterText { before: self.before, ..text }).await?;
        let (limit, dry_run) = (self.limit.map(|limit| limit.get() as usize), self.dry_run == Some(true));
        let targets = caller.ops.targets(action, &filter, limit, dry_run).await?;
        Ok(Json(caller.ops.apply(action, &targets, dry_run, |_| ()).await?))
    }
}

/// Retry the jobs that match; failed ones unless `state` is given
#[utoipa::path(post, path = "/v1/jobs/retry", request_body = ChangeRequest, responses((status = 200, description = "What was retried", body = ChangeReport)))]
pub async fn retry_all(
    caller: Caller,
    _: Query<NoParameters>,
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Answer<ChangeReport> {
    let change: ChangeRequest = body::object(&request, stream, &state).await?;
    let action = JobAction::retry(change.now == Some(true));
    change.apply(&caller, action).await
}

/// Cancel the pending and running jobs that match
#[utoipa::path(post, path = "/v1/jobs/cancel", request_body = ChangeRequest, responses((status = 200, description = "What was cancelled", body = ChangeReport)))]
pub async fn cancel_all(
    caller: Caller,
    _: Query<NoParameters>,
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Answer<ChangeReport> {
    let change: ChangeRequest = body::object(&request, stream, &state).await?;
    if change.now.is_some() {
        return Err(ProblemDocument::bad_request("`now` is only for a retry"));
    }
    change.apply(&caller, JobAction::Cancel).await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RetryQuery {
    /// Also start the job if it awaits its next attempt.
    #[param(value_type = bool)]
    now: String,
}

/// Give an ended job `max_attempts` more starts
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", params(("id" = i64, Path), RetryQuery), responses((status = 200, description = "The job", body = Job)))]
pub async fn retry(caller: Caller, id: Path<JobId>, query: Query<RetryQuery>) -> Answer<Job> {
    let now = given(&query.now).map_or(Ok(false), str::parse);
    let now = now.map_err(|_| ProblemDocument::bad_request("`now` is true or false"))?;
    Ok(Json(caller.ops.apply_to_one(JobAction::retry(now), *id).await?))
}

/// End a pending job, or have a running one stopped
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", params(("id" = i64, Path)), responses((status = 200, description = "The job", body = Job)))]
pub async fn cancel(caller: Caller, id: Path<JobId>, _: Query<NoParameters>) -> Answer<Job> {
    Ok(Json(caller.ops.apply_to_one(JobAction::Cancel, *id).await?))
}
