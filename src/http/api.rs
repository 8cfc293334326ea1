//! The JSON API for jobs, types and the cluster. `/openapi.json` is generated from these handlers and their siblings.

use super::access::{Caller, Producer};
use super::fields::{NoParameters, given, page_size};
use super::problem::ProblemDocument;
use super::{body, state::Data};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::request::{JobRequest, RequestReader};
use crate::domain::job::{filter::Filter, new_job::NewJob, record::Job, state::State};
use crate::domain::time::parse_duration;
use crate::domain::uptime::Uptime;
use crate::ops::{Enqueued, FilterText, Payloads, Status, TypeReport};
use actix_web::web::{self, Json, Path, Query, resource};
use actix_web::{HttpRequest, HttpResponse, http::header::HeaderValue};
use serde::{Deserialize, Serialize};
use std::{sync::atomic::Ordering::Relaxed, time::Duration};
use utoipa::{IntoParams, ToSchema};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub type Answer<T> = Result<Json<T>, ProblemDocument>;

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/v1/jobs").post(enqueue).get(list))
        .service(resource("/v1/jobs/{id}").get(show))
        .service(resource("/v1/types").get(list_types))
        .service(resource("/v1/types/{type}").get(show_type))
        .service(resource("/v1/status").get(status));
}

/// The IETF draft puts the key in quotes, and most clients do not.
fn take_key_from(job: &mut JobRequest, header: &HeaderValue) -> Result<(), ProblemDocument> {
    let text = std::str::from_utf8(header.as_bytes())
        .map_err(|_| ProblemDocument::bad_request("the Idempotency-Key header is not UTF-8"))?;
    let key = serde_json::from_str(text).unwrap_or_else(|_| text.to_owned());
    if job.idempotency_key.as_ref().is_some_and(|other| *other != key) {
        return Err(ProblemDocument::bad_request(
            "the request has an Idempotency-Key header and another, different key; send only one",
        ));
    }
    job.idempotency_key = Some(key);
    Ok(())
}

/// One job, or an array of up to 10,000.
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the body, which `body::one_or_many` reads in bounded memory")]
enum JobRequests {
    One(JobRequest),
    Many(Vec<JobRequest>),
}

/// An array, if the request was one.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum EnqueuedJobs {
    One(Enqueued),
    Many(Vec<Enqueued>),
}

/// Enqueue a job, or an array of jobs: all or nothing
#[utoipa::path(post, path = "/v1/jobs", request_body = JobRequests, params(
    ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "For one job, in place of `idempotency_key`"),
), responses(
    (status = 201, description = "Committed", body = EnqueuedJobs),
    (status = 200, description = "Every job already existed", body = EnqueuedJobs),
))]
pub async fn enqueue(
    Producer(caller): Producer,
    _: Query<NoParameters>,
    request: HttpRequest,
    stream: web::Payload,
    state: Data,
) -> Result<HttpResponse, ProblemDocument> {
    let (bytes, _permit) = body::read(&request, stream, &state).await?;
    let (mut requests, is_array) = body::one_or_many::<JobRequest>(&bytes)?;
    drop(bytes);
    for header in request.headers().get_all("idempotency-key") {
        match &mut *requests {
            [job] if !is_array => take_key_from(job, header)?,
            _ => {
                return Err(ProblemDocument::bad_request(
                    "an Idempotency-Key header is for one job; in an array, give each job its own `idempotency_key`",
                ));
            }
        }
    }
    // This comes before a mistyped name could be answered with the name of another type.
    requests.iter().try_for_each(|request| caller.ops.require_type(&request.job_type))?;
    let _permit_for_jobs = body::reserve(&state, requests.len() * size_of::<NewJob>() * 2)?;
    let mut reader = RequestReader::new(&caller.ops.config.types, &caller.ops.config.timezone);
    let admit = |(index, request): (usize, JobRequest)| {
        reader.read(request).map_err(ProblemDocument::from).map_err(|mut problem| {
            problem
                .detail
                .insert_str(0, &if is_array { format!("job at index {index}: ") } else { String::new() });
            problem
        })
    };
    let jobs: Vec<NewJob> = requests.into_iter().enumerate().map(admit).collect::<Result<_, _>>()?;
    let enqueued = caller.ops.enqueue_in_batch(jobs).await?;
    let mut response =
        if enqueued.iter().any(|job| job.created) { HttpResponse::Created() } else { HttpResponse::Ok() };
    Ok(response.json(match *enqueued {
        [job] if !is_array => EnqueuedJobs::One(job),
        _ => EnqueuedJobs::Many(enqueued),
    }))
}

/// An empty value is the same as none, as a form sends it. So numbers and states are read as text first.
#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    #[serde(rename = "type")]
    pub job_type: String,
    #[param(value_type = State)]
    pub state: String,
    /// Created since this time, or within this duration.
    pub since: String,
    /// Equal to the job's unique, lock, idempotency or schedule key.
    pub key: String,
    /// Text in the job's label, payload or last error, in any letter case.
    pub search: String,
    /// Only the jobs of this flow.
    #[param(value_type = i64)]
    pub flow: String,
    /// Only jobs with a lower id: the last id of one page gives the next.
    #[param(value_type = i64)]
    pub before: String,
    #[param(value_type = i64, minimum = 1, maximum = 1000, default = 50)]
    pub limit: String,
}

impl JobQuery {
    pub async fn read(&self, caller: &Caller) -> Result<(Filter, usize), ProblemDocument> {
        let [job_type, state, since, flow, before] =
            [&self.job_type, &self.state, &self.since, &self.flow, &self.before].map(|it| given(it.trim()));
        let id = |text: Option<&str>, problem| {
            text.map(str::parse).transpose().map_err(|_| ProblemDocument::bad_request(problem))
        };
        let flow = id(flow, "`flow` is the id of a flow")?.map(FlowId);
        let before = id(before, "`before` is the id of a job")?.map(JobId);
        let (key, search, limit) = (given(&self.key), given(&self.search), page_size(&self.limit, "before")?);
        Ok((
            caller.ops.filter(FilterText { job_type, state, since, key, search, flow, before }).await?,
            limit,
        ))
    }
}

/// List jobs, newest first; a page also ends at 16 MiB of payloads and results
#[utoipa::path(get, path = "/v1/jobs", params(JobQuery), responses((status = 200, description = "The jobs", body = Vec<Job>, headers(
    ("Cronce-Cut-Short-Before" = i64, description = "Set if the search ran out of time. Pass it as `before` to go on."),
))))]
pub async fn list(caller: Caller, query: Query<JobQuery>) -> Result<HttpResponse, ProblemDocument> {
    let (filter, limit) = query.read(&caller).await?;
    let found = caller.ops.list(&filter, limit, Payloads::UpTo(16 << 20)).await?;
    let mut response = HttpResponse::Ok();
    if let Some(before) = found.cut_short_before {
        response.insert_header(("cronce-cut-short-before", before.0));
    }
    Ok(response.json(found.items))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Answer only once the job has ended, or after this duration: at most "60s".
    wait: String,
}

/// Show a job with its history
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = i64, Path), WaitQuery), responses((status = 200, description = "The job", body = Job)))]
pub async fn show(caller: Caller, id: Path<JobId>, query: Query<WaitQuery>, state: Data) -> Answer<Job> {
    if query.wait.trim().is_empty() {
        return Ok(Json(caller.ops.job(*id).await?));
    }
    let wait = parse_duration(&query.wait)
        .map_err(|cause| ProblemDocument::bad_request(format!("wait: {cause}")))?;
    if wait > LONGEST_WAIT {
        return Err(ProblemDocument::bad_request(
            "`wait` is past the limit of 60s; ask again to wait longer",
        ));
    }
    // A node that stops would cut the request off, so it answers first.
    let until = Uptime::now() + wait;
    let patience = async {
        while !until.has_passed() && !state.metrics.is_draining.load(Relaxed) {
            tokio::time::sleep(until.remaining().min(Duration::from_millis(250))).await;
        }
    };
    Ok(Json(caller.ops.job_when_ended(*id, patience).await?))
}

/// Show a type's counts, its oldest wait and its definition
#[utoipa::path(get, path = "/v1/types/{type}", params(("type" = String, Path)), responses((status = 200, description = "The type", body = TypeReport)))]
pub async fn show_type(caller: Caller, job_type: Path<String>, _: Query<NoParameters>) -> Answer<TypeReport> {
    Ok(Json(caller.ops.type_report(&job_type).await?))
}

/// List the types of the node's config, with their counts and definitions
#[utoipa::path(get, path = "/v1/types", responses((status = 200, description = "The types", body = Vec<TypeReport>)))]
pub async fn list_types(caller: Caller, _: Query<NoParameters>) -> Answer<Vec<TypeReport>> {
    Ok(Json(caller.ops.type_reports().await?))
}

/// Show problems, schedules, counts, nodes and held locks
#[utoipa::path(get, path = "/v1/status", responses((status = 200, description = "The cluster", body = Status)))]
pub async fn status(caller: Caller, _: Query<NoParameters>) -> Answer<Status> {
    Ok(Json(caller.ops.status().await?))
}
