//! A job as JSON asks for it: in `POST /v1/jobs`, and in the `enqueue` of a reply.

use super::job_type::{JobTypes, unknown_type};
use super::new_job::{EnqueueRequest, InvalidJob, NewJob, When};
use super::payload::{MAX_BYTES, Payload};
use super::template::MAX_KEY_BYTES;
use crate::domain::flow::limits::MOST_WAITS;
use crate::domain::flow::links::{Awaited, RunsWhen};
use crate::domain::time::{parse_duration, parse_time};
use crate::domain::{ids::JobId, words::shortened};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::collections::HashMap;
use utoipa::ToSchema;

const MOST_QUOTED_CHARACTERS: usize = 60;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a job such as {\"type\": \"report\"}")]
pub struct JobRequest {
    /// A job type that the config defines.
    #[serde(rename = "type")]
    pub job_type: String,
    /// Any JSON, up to 1 MiB and 64 levels deep.
    #[schema(value_type = Option<Value>)]
    payload: Option<Box<RawValue>>,
    /// A duration such as "90s", or seconds. Not with `run_at`. With neither, the type's `delay` applies.
    delay: Option<TextOrNumber>,
    /// RFC 3339, or Unix seconds.
    run_at: Option<TextOrNumber>,
    /// Higher starts first.
    #[schema(minimum = -1_000_000, maximum = 1_000_000)]
    priority: Option<i64>,
    /// One job is made for each type and key, for as long as that job is kept.
    pub idempotency_key: Option<String>,
    /// The job's name in lists, logs and alerts, up to 1 KiB. It replaces the type's `label`.
    label: Option<String>,
    /// A name, up to 1 KiB, by which the `after` of later jobs in the same array can mean this one.
    #[serde(rename = "ref")]
    reference: Option<String>,
    /// The jobs that it waits for, each by its id or its `ref`. It joins the flow of the first.
    #[schema(value_type = Option<Vec<IdOrRef>>)]
    after: Option<Box<RawValue>>,
    /// With `after`: "ended" runs it even if one of those did not succeed. It replaces the type's `when`.
    when: Option<RunsWhen>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
enum IdOrRef {
    Id(i64),
    Ref(String),
}

/// Kept as JSON text until it is used, so that a large value of the wrong kind costs no memory.
#[derive(Deserialize)]
pub struct TextOrNumber(Box<RawValue>);

impl utoipa::PartialSchema for TextOrNumber {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        utoipa::openapi::OneOfBuilder::new().item(String::schema()).item(f64::schema()).into()
    }
}

impl ToSchema for TextOrNumber {}

impl TextOrNumber {
    pub fn text(&self) -> String {
        serde_json::from_str(self.0.get())
            .unwrap_or_else(|_| self.0.get().to_owned())
            .chars()
            .take(100)
            .collect()
    }
}

/// Makes jobs of the requests of one array, which it must be given in their order.
pub struct RequestReader<'a> {
    types: &'a JobTypes,
    zone: &'a TimeZone,
    /// The position of the job that has each `ref`.
    refs: HashMap<String, usize>,
    jobs_read: usize,
    waits_read: usize,
}

impl<'a> RequestReader<'a> {
    /// A time with no offset is in `zone`.
    pub fn new(types: &'a JobTypes, zone: &'a TimeZone) -> Self {
        Self { types, zone, refs: HashMap::new(), jobs_read: 0, waits_read: 0 }
    }

    pub fn read(&mut self, request: JobRequest) -> Result<NewJob, InvalidJob> {
        let payload = Payload::parse(request.payload.as_deref().map_or("null", RawValue::get).as_bytes())?;
        let when = self.due_time(&request).map_err(InvalidJob::Request)?;
        let after = self.awaited(&request).map_err(InvalidJob::Request)?;
        let JobRequest { job_type, priority, idempotency_key, label, reference, when: runs_when, .. } =
            request;
        self.remember(reference).map_err(InvalidJob::Request)?;
        let job_type = self
            .types
            .get(&job_type)
            .ok_or_else(|| InvalidJob::Request(unknown_type(self.types, &job_type)))?;
        let job = NewJob::new(job_type, EnqueueRequest { payload, when, priority, idempotency_key, label })?;
        Ok(job.waiting_for(after, runs_when))
    }

    fn due_time(&self, request: &JobRequest) -> Result<Option<When>, String> {
        match (&request.delay, &request.run_at) {
            (None, None) => Ok(None),
            (Some(delay), None) => parse_duration(&delay.text())
                .map(|delay| Some(When::After(delay)))
                .map_err(|it| format!("delay: {it}")),
            (None, Some(at)) => parse_time(&at.text(), self.zone)
                .map(|at| Some(When::At(at)))
                .map_err(|it| format!("run_at: {it}")),
            (Some(_), Some(_)) => Err("set either `delay` or `run_at`, not both".to_owned()),
        }
    }

    fn awaited(&mut self, request: &JobRequest) -> Result<Vec<Awaited>, String> {
        let json = match request.after.as_deref().map(RawValue::get) {
            None if request.when.is_some() => return Err("`when` has no effect without `after`".to_owned()),
            None => return Ok(Vec::new()),
            Some(json) if json.len() > MAX_BYTES => {
                return Err("`after` is past the limit of 1 MiB".to_owned());
            }
            Some(json) => json,
        };
        let named: Vec<IdOrRef> = serde_json::from_str(json).map_err(|_| {
            format!(
                "`after` must be a list of job ids and refs, not {}",
                shortened(json, MOST_QUOTED_CHARACTERS)
            )
        })?;
        self.waits_read += named.len();
        if self.waits_read > MOST_WAITS as usize {
            return Err("the `after` lists add up to more than the limit of 250,000 jobs".to_owned());
        }
        let find = |named| match named {
            IdOrRef::Id(id) => Ok(Awaited::Stored(JobId(id))),
            IdOrRef::Ref(name) => match self.refs.get(&name) {
                Some(position) => Ok(Awaited::Earlier(self.jobs_read - position)),
                None => Err(unknown_ref(&name)),
            },
        };
        named.into_iter().map(find).collect()
    }

    fn remember(&mut self, reference: Option<String>) -> Result<(), String> {
        match reference {
            Some(name) if name.len() > MAX_KEY_BYTES => {
                return Err("`ref` is past the limit of 1 KiB".to_owned());
            }
            Some(name) if self.refs.contains_key(&name) => {
                return Err(format!(
                    "an earlier job has the ref {:?} too",
                    shortened(&name, MOST_QUOTED_CHARACTERS)
                ));
            }
            name => self.refs.extend(name.map(|name| (name, self.jobs_read))),
        }
        self.jobs_read += 1;
        Ok(())
    }
}

/// PHP's drivers give ids as text. Such text is not taken for an id, or a mistyped ref could mean a stranger's job.
fn unknown_ref(name: &str) -> String {
    let hint =
        if name.parse::<u64>().is_ok() { "; write a job's id as a number, with no quotes" } else { "" };
    format!(
        "`after` names {:?}, but no earlier job has that ref{hint}",
        shortened(name, MOST_QUOTED_CHARACTERS)
    )
}
