//! Who paused a type, why, and until when.

use super::time::{Time, brief};
use super::words::printable;
use serde::Serialize;
use std::time::Duration;

const MOST_REASON_BYTES: usize = 1024;

/// What an operator asks for. By default a pause lasts until the type is resumed.
#[derive(Clone, Debug, Default)]
pub struct PauseTerms {
    pub length: Option<Duration>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct PauseInForce {
    #[serde(rename = "type")]
    pub job_type: String,
    /// The token's name, or user and host. Null if an older release made the pause.
    pub by: Option<String>,
    pub reason: Option<String>,
    pub since: Option<Time>,
    /// Null if it lasts until the type is resumed.
    pub until: Option<Time>,
}

impl PauseTerms {
    pub fn new(length: Option<Duration>, reason: Option<&str>) -> Result<Self, String> {
        if length.is_some_and(|length| length.as_millis() == 0) {
            return Err("a pause must be longer than zero".to_owned());
        } else if reason.is_some_and(|reason| reason.len() > MOST_REASON_BYTES) {
            return Err("the reason is past the limit of 1 KiB".to_owned());
        }
        Ok(Self { length, reason: reason.map(str::trim).filter(|it| !it.is_empty()).map(printable) })
    }

    pub fn is_plain(&self) -> bool {
        self.length.is_none() && self.reason.is_none()
    }

    /// `for 2h: moving the database`, or as much of that as there is.
    pub fn in_words(&self) -> String {
        let length = self.length.map(|length| format!("for {}", brief(length)));
        Vec::from_iter(length.into_iter().chain(self.reason.clone())).join(": ")
    }
}
