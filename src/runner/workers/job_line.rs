//! The line by which a worker gets a job.

use crate::domain::{ids::FlowId, ids::JobId, job::attempt::ClaimedJob, time::Time};
use serde::Serialize;
use serde_json::value::RawValue;

#[derive(Serialize)]
struct JobLine<'a> {
    id: JobId,
    #[serde(rename = "type")]
    job_type: &'a str,
    payload: &'a RawValue,
    attempt: i64,
    tick: Option<Time>,
    idempotency_key: &'a str,
    fence: i64,
    node: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flow: Option<FlowId>,
    tries: i64,
    attempts_left: i64,
}

/// Takes the payload out of the job.
pub fn encode(job: &mut ClaimedJob, node: &str) -> serde_json::Result<Vec<u8>> {
    // In JSON, a line break can only be white space between two tokens.
    let payload = job.take_input().replace(['\n', '\r'], " ");
    let line = serde_json::to_string(&JobLine {
        id: job.id,
        job_type: &job.job_type.name,
        payload: serde_json::from_str(&payload)?,
        attempt: job.attempt,
        tick: job.tick,
        idempotency_key: &job.idempotency_key,
        fence: job.fence.0,
        node,
        label: job.label.as_deref(),
        schedule_key: job.schedule_key.as_deref(),
        flow: job.flow,
        tries: job.tries(),
        attempts_left: (i64::from(job.job_type.policy.retry.max_attempts) - job.attempts_spent).max(0),
    })?;
    // These two can only stand inside strings, and some readers take them for the end of a line.
    Ok((line.replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029") + "\n").into_bytes())
}
