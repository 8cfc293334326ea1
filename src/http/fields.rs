//! The kinds of values that several requests have.

use super::problem::ProblemDocument;
use crate::domain::job::{new_job::InvalidJob, payload::Payload};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

const MOST_LISTED: usize = 1000;

/// Refuses any query, so that a guess such as `?dry_run=true` is not taken for the real thing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

/// For the filters of a retry or cancel, which an application's unset variable must not widen.
pub fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    let value = Option::deserialize(field)?;
    value.map(Some).ok_or_else(|| Error::custom("a filter must not be null; leave it out to match any job"))
}

pub fn payload(json: Option<&RawValue>) -> Result<Payload, ProblemDocument> {
    Ok(Payload::parse(json.map_or("null", RawValue::get).as_bytes()).map_err(InvalidJob::from)?)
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
