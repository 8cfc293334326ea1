//! Which jobs a list, retry or cancel means.

use super::{cause::CauseId, state::State};
use crate::domain::{access::Scope, ids::FlowId, ids::JobId, time::Time};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub job_type: Option<String>,
    /// The types that the asker may see.
    pub scope: Scope,
    pub state: Option<State>,
    /// Created at or after this.
    pub since: Option<Time>,
    /// Created, started or ended at or after this, or running now.
    pub active_since: Option<Time>,
    pub before: Option<JobId>,
    pub key: Option<KeyFilter>,
    pub flow: Option<FlowId>,
    pub search: Option<SearchText>,
    /// Only the jobs that have started, and are not yet due to start again.
    pub awaits_retry: bool,
    /// Only the pending jobs whose time has come.
    pub is_due: bool,
    pub cause: Option<CauseId>,
}

impl Filter {
    /// Whether any number of jobs may have to be read to find the few that match. That is then given a limited time.
    pub fn needs_a_search(&self) -> bool {
        self.search.is_some() || self.cause.is_some() || self.active_since.is_some() || self.is_due
    }
}

/// A unique, lock, idempotency or schedule key, as the user wrote it.
#[derive(Clone, Debug)]
pub struct KeyFilter {
    pub key: String,
    /// Unique and idempotency keys are stored with their type's name in front, so they are looked up for each of these.
    pub types: Vec<String>,
}

/// Text to look for, in any letter case.
#[derive(Clone, Debug)]
pub struct SearchText(String);

impl SearchText {
    pub fn new(text: &str) -> Self {
        Self(text.to_lowercase())
    }

    pub fn is_in(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.0)
    }

    /// Also looks in the strings as they read without their escapes, since PHP writes `ü` as `\u00fc` and `/` as `\/`.
    pub fn is_in_json(&self, json: &str) -> bool {
        let unescaped = || serde_json::from_str::<serde_json::Value>(json).ok();
        self.is_in(json)
            || (json.contains('\\') && unescaped().is_some_and(|value| self.is_in_strings(&value)))
    }

    fn is_in_strings(&self, value: &serde_json::Value) -> bool {
        match value {
            serde_json::Value::String(text) => self.is_in(text),
            serde_json::Value::Array(items) => items.iter().any(|item| self.is_in_strings(item)),
            serde_json::Value::Object(fields) => {
                fields.iter().any(|(name, item)| self.is_in(name) || self.is_in_strings(item))
            }
            _ => false,
        }
    }
}

/// How the jobs of a retry or cancel were chosen.
#[derive(Debug)]
pub enum Chosen {
    ById,
    /// A job that has left these `states` since is left alone, or a retry might repeat a success. A job of one of the
    /// `replacing_types` is retried only if it is the newest with its unique key.
    ByFilter {
        states: Vec<State>,
        replacing_types: Vec<String>,
        /// Set if a person chose the jobs from a page. One that has ended anew since then is left alone too.
        shown_at: Option<Time>,
    },
}

impl Chosen {
    pub fn still_means(&self, state: State, finished_at: Option<Time>) -> bool {
        match self {
            Self::ById => true,
            Self::ByFilter { states, shown_at, .. } => {
                states.contains(&state) && shown_at.is_none_or(|shown_at| finished_at <= Some(shown_at))
            }
        }
    }

    pub fn wants_only_newest(&self, job_type: &str) -> bool {
        matches!(self, Self::ByFilter { replacing_types, .. } if replacing_types.iter().any(|it| it == job_type))
    }
}

/// What a filter matches.
#[derive(Debug)]
pub struct Found<T> {
    pub items: Vec<T>,
    /// Set if a search ran out of time. It has not looked at the jobs before this one.
    pub cut_short_before: Option<JobId>,
}

impl<T> Found<T> {
    pub fn all(items: Vec<T>) -> Self {
        Self { items, cut_short_before: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_in_any_case_and_however_json_escapes_it() {
        let json = r#"{"to":["M\u00fcller"],"page":"\/orders\/7","n":1001}"#;
        for text in ["MÜLLER", "/orders/7", r#""n":1001"#] {
            assert!(SearchText::new(text).is_in_json(json), "{text}");
        }
        assert!(!SearchText::new("m_ller").is_in_json(json) && !SearchText::new("%").is_in_json(json));
    }
}
