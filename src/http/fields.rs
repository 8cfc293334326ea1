//! The kinds of values that several requests have.

use super::problem::ProblemDocument;
use crate::domain::job::payload::{Payload, PayloadError};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;
use utoipa::ToSchema;

const MOST_LISTED: usize = 1000;

/// Refuses any query, so that a guess such as `?dry_run=true` is not taken for the real thing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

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

/// For the filters of a retry or cancel, which an application's unset variable must not widen.
pub fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    let value = Option::deserialize(field)?;
    value.map(Some).ok_or_else(|| Error::custom("a filter must not be null; leave it out to match any job"))
}

pub fn payload(json: Option<&RawValue>) -> Result<Payload, ProblemDocument> {
    Payload::parse(json.map_or("null", RawValue::get).as_bytes()).map_err(|error| match error {
        PayloadError::TooLarge => ProblemDocument::too_large(error),
        _ => ProblemDocument::bad_request(error),
    })
}

/// An empty value in a query is the same as none, as a form sends it.
pub fn given(value: &str) -> Option<&str> {
    Some(value).filter(|value| !value.is_empty())
}

/// `next_page` names the parameter that gives further pages.
pub fn page_size(limit: &str, next_page: &str) -> Result<usize, ProblemDocument> {
    let limit = given(limit.trim()).map_or(Some(50), |limit| limit.parse().ok());
    limit.filter(|limit| (1..=MOST_LISTED).contains(limit)).ok_or_else(|| {
        ProblemDocument::bad_request(format!(
            "`limit` is from 1 to the limit of 1,000; page with `{next_page}`"
        ))
    })
}
