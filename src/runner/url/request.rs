//! Builds the request of one attempt.

use super::connections::Request;
use crate::domain::job::{action::UrlAction, attempt::ClaimedJob, payload::Payload};
use crate::runner::orders::facts;
use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};

/// Takes the payload out of the job.
pub fn build(action: &UrlAction, job: &mut ClaimedJob, node: &str) -> Result<Request, String> {
    let uri = match &action.path {
        Some(path) => path.render(&action.uri, &Payload::lenient(Some(job.payload.clone())))?,
        None => action.uri.clone(),
    };
    let payload = job.take_input();
    let body = match &action.body {
        Some(template) => template.render(&Payload::lenient(Some(payload)))?,
        None if payload == "null" && !action.sends_null() => String::new(),
        None => payload,
    };
    let mut headers = HeaderMap::with_capacity(16);
    headers.insert(USER_AGENT, HeaderValue::from_static(concat!("cronce/", env!("CARGO_PKG_VERSION"))));
    if !body.is_empty() {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    for (name, value) in &action.headers {
        headers.insert(name, value.clone());
    }
    let signature = action.signing_key.as_ref().map(|key| signature(key, webhook_id(job), &body));
    for (name, value) in
        facts(job, node).map(|(_, header, value)| (header, value)).chain(signature.into_iter().flatten())
    {
        let value = HeaderValue::from_bytes(value.as_bytes())
            .map_err(|_| format!("the value of {name} cannot be sent in a header"))?;
        headers.insert(HeaderName::from_static(name), value);
    }
    let mut request = Request::new(body.into());
    *request.method_mut() = action.method.clone();
    *request.uri_mut() = uri;
    *request.headers_mut() = headers;
    Ok(request)
}

/// A job with no id of its own goes by its idempotency key: cronce drew that at random, or else an older version
/// enqueued the job and may have sent that key already. A key that a header would change cannot be signed.
fn webhook_id(job: &ClaimedJob) -> String {
    match (&job.webhook_id, &job.idempotency_key) {
        (Some(id), _) => id.clone(),
        (None, key) if key.is_ascii() && key.trim() == key => key.clone(),
        (None, key) => {
            let slot = format!("{}/{key}", job.job_type.name);
            URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, slot.as_bytes()))
        }
    }
}

/// By the Standard Webhooks specification. The receiver compares the timestamp with its own wall clock.
fn signature(key: &hmac::Key, id: String, body: &str) -> [(&'static str, String); 3] {
    let timestamp = jiff::Timestamp::now().as_second();
    let tag = hmac::sign(key, format!("{id}.{timestamp}.{body}").as_bytes());
    [
        ("webhook-id", id),
        ("webhook-timestamp", timestamp.to_string()),
        ("webhook-signature", format!("v1,{}", STANDARD.encode(tag))),
    ]
}
