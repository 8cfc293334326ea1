//! Reads request bodies in bounded time and memory.

use super::{problem::ProblemDocument, state::ServerState};
use actix_web::http::StatusCode;
use actix_web::{HttpRequest, web};
use futures_util::StreamExt;
use serde::de::{DeserializeOwned, Deserializer, SeqAccess, Visitor};
use std::time::Duration;
use tokio::sync::SemaphorePermit;

const MOST_BYTES: usize = 16 << 20;
pub const BUDGET: usize = 4 * MOST_BYTES;
const MOST_ITEMS: usize = 10_000;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const LONGEST_UPLOAD: Duration = Duration::from_secs(20);

pub fn reserve(state: &ServerState, bytes: usize) -> Result<SemaphorePermit<'_>, ProblemDocument> {
    let permit = state.body_budget.try_acquire_many(bytes as u32);
    permit.map_err(|_| ProblemDocument::unavailable("too many large requests at once; try again"))
}

/// The body counts against the budget until the permit is dropped.
pub async fn read<'a>(
    request: &HttpRequest,
    mut stream: web::Payload,
    state: &'a ServerState,
) -> Result<(Vec<u8>, SemaphorePermit<'a>), ProblemDocument> {
    let too_large = || ProblemDocument::too_large("the request is larger than the limit of 16 MiB");
    let too_slow = |_| {
        ProblemDocument::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body must arrive within 20s, with no pause of 5s",
        )
    };

    let declared =
        request.headers().get("content-length").and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|length| length > MOST_BYTES) {
        return Err(too_large());
    }
    let reading = async {
        let (mut body, mut permit) = (Vec::new(), reserve(state, 0)?);
        while let Some(chunk) =
            tokio::time::timeout(LONGEST_SILENCE, stream.next()).await.map_err(too_slow)?
        {
            let chunk = chunk.map_err(ProblemDocument::bad_request)?;
            if body.len() + chunk.len() > MOST_BYTES {
                return Err(too_large());
            }
            permit.merge(reserve(state, chunk.len())?);
            body.extend_from_slice(&chunk);
        }
        Ok((body, permit))
    };
    tokio::time::timeout(LONGEST_UPLOAD, reading).await.map_err(too_slow)?
}

/// A body that is one JSON object. serde alone would also take an array, as the fields in order.
pub async fn object<T: DeserializeOwned>(
    request: &HttpRequest,
    stream: web::Payload,
    state: &ServerState,
) -> Result<T, ProblemDocument> {
    parse_object(&read(request, stream, state).await?.0)
}

/// For a route whose body is optional. Clients such as PHP's send `[]` or `null` when they have nothing to say.
pub async fn object_or_default<T: DeserializeOwned + Default>(
    request: &HttpRequest,
    stream: web::Payload,
    state: &ServerState,
) -> Result<T, ProblemDocument> {
    let (body, _permit) = read(request, stream, state).await?;
    if matches!(body.trim_ascii(), b"" | b"[]" | b"null") { Ok(T::default()) } else { parse_object(&body) }
}

fn parse_object<T: DeserializeOwned>(body: &[u8]) -> Result<T, ProblemDocument> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(ProblemDocument::bad_request("the body must be a JSON object"));
    }
    serde_json::from_slice(body).map_err(malformed)
}

fn malformed(error: serde_json::Error) -> ProblemDocument {
    ProblemDocument::bad_request(format!("the body is not a valid request: {error}"))
}

/// One JSON object or an array of them, and whether it was an array. Parsing stops at the limit.
pub fn one_or_many<T: DeserializeOwned>(body: &[u8]) -> Result<(Vec<T>, bool), ProblemDocument> {
    if !body.trim_ascii_start().starts_with(b"[") {
        return Ok((vec![serde_json::from_slice(body).map_err(malformed)?], false));
    }
    let (mut items, mut json) = (Vec::new(), serde_json::Deserializer::from_slice(body));
    let parsed = json.deserialize_seq(Bounded(&mut items)).and_then(|()| json.end());
    if items.len() > MOST_ITEMS {
        return Err(ProblemDocument::too_large("the request has more than the limit of 10,000 jobs"));
    }
    parsed.map(|()| (items, true)).map_err(malformed)
}

struct Bounded<'a, T>(&'a mut Vec<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for Bounded<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while self.0.len() <= MOST_ITEMS
            && let Some(item) = items.next_element()?
        {
            self.0.push(item);
        }
        Ok(())
    }
}
