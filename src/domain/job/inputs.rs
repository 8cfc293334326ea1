//! What a type with `inputs = true` gets in place of its payload: how the jobs that it waited for have ended.

use super::payload::{MAX_BYTES, Payload};
use super::state::{Counts, State};
use crate::domain::ids::JobId;
use serde::Serialize;

#[derive(Serialize)]
pub struct Input {
    pub id: JobId,
    #[serde(rename = "type")]
    pub job_type: String,
    pub label: Option<String>,
    pub state: State,
    pub result: Payload,
    pub error: Option<String>,
}

/// The JSON, written as the inputs are read, since they may be far more than fit.
pub struct Inputs {
    json: String,
    is_empty: bool,
}

const END: &str = "]}";

impl Inputs {
    pub fn new(payload: &str, counts: Counts) -> serde_json::Result<Self> {
        let counts = serde_json::to_string(&counts)?;
        Ok(Self { json: format!(r#"{{"payload":{payload},"counts":{counts},"inputs":["#), is_empty: true })
    }

    /// Returns whether there was room for it.
    pub fn add(&mut self, input: &Input) -> serde_json::Result<bool> {
        let (separator, input) = (if self.is_empty { "" } else { "," }, serde_json::to_string(input)?);
        let fits = self.json.len() + separator.len() + input.len() + END.len() <= MAX_BYTES;
        if fits {
            self.json.extend([separator, &input]);
            self.is_empty = false;
        }
        Ok(fits)
    }

    pub fn finish(self) -> String {
        self.json + END
    }
}
