//! A job's JSON, kept exactly as it was given.

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use std::collections::HashMap;

pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug)]
pub struct Payload(Box<RawValue>);

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error("the payload is larger than the limit of 1 MiB")]
    TooLarge,
    #[error("the payload is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the payload is not JSON: it is not UTF-8")]
    NotUtf8,
    #[error("the payload is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
}

impl Payload {
    pub fn none() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, PayloadError> {
        let bytes = bytes.trim_ascii();
        if bytes.len() > MAX_BYTES {
            return Err(PayloadError::TooLarge);
        }
        if too_deep(bytes) {
            return Err(PayloadError::TooDeep);
        }
        let text = str::from_utf8(bytes).map_err(|_| PayloadError::NotUtf8)?;
        Ok(Self(serde_json::from_str(text)?))
    }

    /// A stored payload for display. One that is not JSON, or is too deep for its readers, is shown as a string.
    pub fn lenient(text: Option<String>) -> Self {
        let Some(text) = text else { return Self::none() };
        let as_json = serde_json::from_str(&text).ok().filter(|_| !too_deep(text.as_bytes()));
        as_json.or_else(|| serde_json::value::to_raw_value(&text).ok()).map_or_else(Self::none, Self)
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// The JSON text of a field. Numbers keep their digits, however many. A path through null gives null.
    pub fn field(&self, path: &str) -> Option<&str> {
        let found =
            path.split('.').try_fold(&*self.0, |value, step| match value.get().as_bytes().first()? {
                b'{' => serde_json::from_str::<HashMap<String, &RawValue>>(value.get()).ok()?.remove(step),
                b'[' => serde_json::from_str::<Vec<&RawValue>>(value.get())
                    .ok()?
                    .get(step.parse::<usize>().ok()?)
                    .copied(),
                b'n' if !std::ptr::eq(value, &*self.0) => Some(value),
                _ => None,
            });
        found.map(RawValue::get)
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

fn too_deep(json: &[u8]) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_exact() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(Payload::parse(nested(64).as_bytes()).is_ok());
        assert!(Payload::parse(nested(65).as_bytes()).unwrap_err().to_string().contains("64 levels"));
        assert!(Payload::parse(format!("\"\\\"{}\"", "[".repeat(99)).as_bytes()).is_ok());
        let string = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
        assert!(Payload::parse(string(MAX_BYTES).as_bytes()).is_ok());
        assert!(Payload::parse(string(MAX_BYTES + 1).as_bytes()).unwrap_err().to_string().contains("1 MiB"));
    }
}
