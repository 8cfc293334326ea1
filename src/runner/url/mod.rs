//! Attempts of `url` jobs. No error shows more of the URL than its origin: a webhook's path is a secret.

mod connections;
mod request;

use super::orders::{Orders, unless_stopped};
use super::shortage::is_shortage;
use crate::domain::job::action::UrlAction;
use crate::domain::job::reply::{MOST_OBJECT_BYTES, Reply};
use crate::domain::job::{attempt::ClaimedJob, judge::judge, result::AttemptResult};
use crate::domain::{job::output::Output, job::state::Outcome, tls};
use connections::{AnyError, Connections, NotConnected, Request};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, RETRY_AFTER, TRANSFER_ENCODING};
use http_body_util::BodyExt;
use jiff::fmt::rfc2822::DateTimeParser;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{error::Error, io};
use tokio::sync::watch;

#[derive(Default)]
pub struct Client {
    connections: Connections,
}

/// As much of a response as has come.
#[derive(Default)]
struct Response {
    status: Option<StatusCode>,
    retry_after: Option<Duration>,
    body: Output,
    /// The whole body, up to just past the limit, if it is a reply for cronce.
    reply: Option<Vec<u8>>,
}

impl Response {
    fn push(&mut self, bytes: &[u8]) {
        self.body.push(bytes);
        if let Some(reply) = self.reply.as_mut().filter(|reply| reply.len() <= MOST_OBJECT_BYTES) {
            reply.extend(bytes);
        }
    }
}

impl Client {
    pub async fn attempt(
        &self,
        action: &UrlAction,
        job: &mut ClaimedJob,
        node: &str,
        orders: watch::Receiver<Orders>,
    ) -> AttemptResult {
        let sends_null = action.sends_null() && job.payload == "null" && job.inputs.is_none();
        let request = match request::build(action, job, node) {
            Ok(request) => request,
            Err(problem) => return AttemptResult::failed(problem),
        };
        let mut response = Response::default();
        // A server may send its status and go on working, so only a response that has ended can be a success.
        let ended =
            unless_stopped(orders, job.job_type.timeout, self.send(action, request, &mut response)).await;
        let is_whole = matches!(ended, Ok(Ok(())));
        let refused = response.status.filter(|status| !job.job_type.succeeds_with(status.as_u16().into()));
        let result = match (ended, refused) {
            (Err(stopped), _) => AttemptResult::new(stopped, None),
            (Ok(_), Some(status)) => refusal(action, status, sends_null, job),
            (Ok(Err(error)), None) => failure(action, response.status, &*error),
            (Ok(Ok(())), None) => AttemptResult::new(Outcome::Succeeded, None),
        };
        let mut reply = Reply::default();
        if let Some(object) = response.reply.filter(|_| is_whole) {
            reply.read(&object, Some(job.id));
        }
        for secret in &action.masked {
            response.body.mask(secret.expose().as_bytes());
            for text in
                [&mut reply.error, &mut reply.fault, &mut reply.progress.message].into_iter().flatten()
            {
                *text = secret.masked_in(text);
            }
        }
        let http_status = response.status.map(|status| status.as_u16().into());
        let ran = AttemptResult {
            output: Some(response.body),
            http_status,
            retry_after: response.retry_after,
            ..result
        };
        judge(ran, reply, job)
    }

    async fn send(
        &self,
        action: &UrlAction,
        request: Request,
        response: &mut Response,
    ) -> Result<(), AnyError> {
        let (head, mut body) = self.connections.send(action, request).await?.into_parts();
        response.status = Some(head.status);
        response.retry_after = retry_after(&head.headers);
        response.reply = is_reply_for_cronce(&head.headers).then(Vec::new);
        let ends_with_connection =
            ![CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|it| head.headers.contains_key(it));
        while let Some(frame) = body.frame().await {
            match frame {
                Ok(frame) => response.push(frame.data_ref().map_or(&[], |bytes| bytes)),
                // Many servers close a connection without TLS's closing message, and curl accepts that too.
                Err(error) if ends_with_connection && is_early_end(&error) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn is_reply_for_cronce(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/vnd.cronce+json"))
}

fn is_early_end(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        // HTTP has three forms of date. Servers also send a mail's, which has an offset.
        let at = match httpdate::parse_http_date(text) {
            Ok(at) => at,
            Err(_) => {
                UNIX_EPOCH + DateTimeParser::new().parse_timestamp(text).ok()?.as_duration().unsigned_abs()
            }
        };
        Some(at.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

fn refusal(action: &UrlAction, status: StatusCode, sent_null: bool, job: &ClaimedJob) -> AttemptResult {
    let mut error = format!("HTTP {status}");
    // Outside a tunnel, the status may be the proxy's own.
    if let Some(proxy) = action.proxy.as_ref().filter(|_| !action.is_https()) {
        error += &format!(" from or through the proxy {proxy}");
    }
    if status == StatusCode::BAD_REQUEST && sent_null {
        let fix = if job.tick.is_some() { "set `payload = {}`" } else { "enqueue it with the payload {}" };
        error += &format!("; the body was `null`, which some servers refuse, so {fix}");
    }
    AttemptResult::failed(error)
}

/// `status` is set if the response had begun.
fn failure(action: &UrlAction, status: Option<StatusCode>, error: &(dyn Error + 'static)) -> AttemptResult {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    if error.is::<NotConnected>() && cause.downcast_ref().is_some_and(is_shortage) {
        return AttemptResult::unstarted(format!("cannot open a connection: {cause}"));
    }
    let server = match &action.proxy {
        Some(proxy) => format!("{} through the proxy {proxy}", action.origin),
        None => action.origin.clone(),
    };
    let cause = match cause.to_string() {
        words if words == "tunnel error: unsuccessful" => {
            "the proxy refused to connect; check its login, and that it allows and can reach that host and port".to_owned()
        }
        words => tls::explain(words, &tls::Fixes::GENERAL),
    };
    AttemptResult::failed(match status {
        Some(status) => format!("the reply from {server} broke off after HTTP {status}: {cause}"),
        None => format!("the request to {server} failed: {cause}"),
    })
}
