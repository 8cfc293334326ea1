//! Attempts of `url` jobs. No error shows more of the URL than its origin: a webhook's path is a secret.

use super::orders::{Orders, facts, sleep_until};
use super::shortage::is_shortage;
use crate::domain::job::job_type::UrlAction;
use crate::domain::job::{attempt::ClaimedJob, result::AttemptResult};
use crate::domain::{job::output::Output, job::payload::Payload, job::state::Outcome, uptime::Uptime};
use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{
    ACCEPT, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER, USER_AGENT,
};
use hyper::{Method, Request};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use std::{cell::OnceCell, error::Error, io, time::Duration};
use tokio::sync::watch;

/// Under the five seconds after which Node and Apache close an idle connection, so that none is reused as it closes.
const IDLE_LIMIT: Duration = Duration::from_secs(4);

/// Each client is built at its first use, because the root certificates cost memory.
#[derive(Default)]
pub struct Client {
    plain: OnceCell<legacy::Client<HttpConnector, Full<Bytes>>>,
    secure: tokio::sync::OnceCell<legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>>,
}

impl Client {
    pub async fn attempt(
        &self,
        action: &UrlAction,
        job: &mut ClaimedJob,
        node: &str,
        mut orders: watch::Receiver<Orders>,
    ) -> AttemptResult {
        let timeout = job.job_type.timeout.map(|timeout| Uptime::now() + timeout);
        let request = match request(action, job, node) {
            Ok(request) => request,
            Err(problem) => return AttemptResult::failed(problem),
        };
        let (mut answer, mut output) = (None, Output::default());
        let cut_short = {
            let mut sending = std::pin::pin!(self.send(request, &mut answer, &mut output));
            loop {
                let Orders { deadline, stop } = *orders.borrow_and_update();
                let timed_out = timeout.filter(|timeout| timeout.has_passed()).map(|_| Outcome::TimedOut);
                if let Some(outcome) = stop.or(deadline.has_passed().then_some(Outcome::Lost)).or(timed_out) {
                    break Some(AttemptResult::new(outcome, None));
                }
                tokio::select! {
                    biased;
                    sent = &mut sending => break sent.err().map(|error| failure(action, &*error)),
                    Ok(()) = orders.changed() => {}
                    () = sleep_until(Some(timeout.map_or(deadline, |timeout| timeout.min(deadline)))) => {}
                }
            }
        };
        secrets(action).for_each(|secret| output.mask(secret));
        // A server may send its status and go on working, so an attempt that was stopped is no success.
        let http_status = answer.as_ref().and_then(|answer| answer.http_status);
        AttemptResult {
            output: Some(output),
            http_status,
            ..cut_short.or(answer).unwrap_or_else(|| AttemptResult::failed("no reply"))
        }
    }

    async fn send(
        &self,
        request: Request<Full<Bytes>>,
        answer: &mut Option<AttemptResult>,
        output: &mut Output,
    ) -> Result<(), Box<dyn Error>> {
        let response = if request.uri().scheme_str() == Some("https") {
            self.secure.get_or_try_init(secure_client).await?.request(request).await?
        } else {
            self.plain.get_or_init(|| builder().build(connector())).request(request).await?
        };
        let (head, mut body) = response.into_parts();
        let result = match head.status.is_success() {
            true => AttemptResult::new(Outcome::Succeeded, None),
            false => AttemptResult {
                retry_after: retry_after(&head.headers),
                ..AttemptResult::failed(format!("HTTP {}", head.status))
            },
        };
        *answer = Some(AttemptResult { http_status: Some(head.status.as_u16().into()), ..result });
        while let Some(Ok(frame)) = body.frame().await {
            if let Some(bytes) = frame.data_ref() {
                output.push(bytes);
            }
        }
        Ok(())
    }
}

/// What a reply must not repeat: error pages often echo the request. Short words would match by chance.
fn secrets(action: &UrlAction) -> impl Iterator<Item = &[u8]> {
    let target = [action.uri.path(), action.uri.query().unwrap_or_default()].map(str::as_bytes);
    let credentials = action.headers.iter().filter(|(name, _)| ![CONTENT_TYPE, ACCEPT, HOST].contains(name));
    let credentials =
        credentials.filter_map(|(_, value)| value.as_bytes().rsplit(|byte| *byte == b' ').next());
    target.into_iter().chain(credentials).filter(|secret| secret.len() >= 6)
}

/// The root certificates are read from files, so that happens on another thread.
async fn secure_client() -> io::Result<legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let tls =
        tokio::task::spawn_blocking(|| HttpsConnectorBuilder::new().with_provider_and_native_roots(provider));
    Ok(builder().build(tls.await??.https_only().enable_http1().wrap_connector(connector())))
}

fn builder() -> legacy::Builder {
    let mut builder = legacy::Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT);
    builder
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.enforce_http(false);
    connector
}

fn request(action: &UrlAction, job: &mut ClaimedJob, node: &str) -> Result<Request<Full<Bytes>>, String> {
    let payload = std::mem::take(&mut job.payload);
    let body = match &action.body {
        Some(template) => template.render(&Payload::lenient(Some(payload)))?,
        None if payload == "null" && matches!(action.method, Method::GET | Method::HEAD) => String::new(),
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
    let signature = action.signing_key.as_ref().map(|key| signature(key, &job.idempotency_key, &body));
    for (name, value) in
        facts(job, node).map(|(_, header, value)| (header, value)).chain(signature.into_iter().flatten())
    {
        let value = HeaderValue::try_from(value)
            .map_err(|_| format!("the value of {name} cannot be sent in a header"))?;
        headers.insert(HeaderName::from_static(name), value);
    }
    let mut request = Request::new(Full::from(body));
    *request.method_mut() = action.method.clone();
    *request.uri_mut() = action.uri.clone();
    *request.headers_mut() = headers;
    Ok(request)
}

/// By the Standard Webhooks specification. The receiver compares the timestamp with its own wall clock.
fn signature(key: &hmac::Key, id: &str, body: &str) -> [(&'static str, String); 3] {
    let timestamp = jiff::Timestamp::now().as_second();
    let tag = hmac::sign(key, format!("{id}.{timestamp}.{body}").as_bytes());
    [
        ("webhook-id", id.to_owned()),
        ("webhook-timestamp", timestamp.to_string()),
        ("webhook-signature", format!("v1,{}", STANDARD.encode(tag))),
    ]
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let at = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(at.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    })
}

fn failure(action: &UrlAction, error: &(dyn Error + 'static)) -> AttemptResult {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    let has_sent_nothing = error.downcast_ref::<legacy::Error>().is_some_and(legacy::Error::is_connect);
    if has_sent_nothing && cause.downcast_ref().is_some_and(is_shortage) {
        return AttemptResult::unstarted(format!("cannot open a connection: {cause}"));
    }
    AttemptResult::failed(format!("the request to {} failed: {cause}", action.origin))
}
