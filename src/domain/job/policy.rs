//! The rules of a type that are stored, so that any node can end its jobs.

use super::retry::RetryRule;
use crate::domain::{digest::Digest, gate::rate::RateLimit, retention::TypeRetention, time::Time};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, time::Duration};

/// A policy holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub retry: RetryRule,
    pub max_running: Option<u32>,
    pub rate_limit: Option<RateLimit>,
    /// Whether jobs take the type's overlap lock. Those of a run-time schedule take one of their own instead.
    pub one_at_a_time: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_fair: bool,
    pub on_success: Vec<String>,
    pub on_failure: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub on_output: Vec<String>,
    /// Those of `on_output` that `[alerts]` notifies too, each with its `after`. They hear once of a run of failures.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub alerted_hooks: BTreeMap<String, Duration>,
    #[serde(skip_serializing_if = "TypeRetention::is_unset")]
    pub retention: TypeRetention,
    pub expect_success_within: Option<Duration>,
    /// Set for a scheduled type. Its cursor must be kept for at least this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catch_up_window: Option<Duration>,
    /// Set only in the stored policy: when a Reaper first saw that no live node defines the type. A node that
    /// loads the type stores its own policy, and so clears this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unloaded_since: Option<Time>,
}

/// The part of a policy that decides what follows a lost attempt. It is written on the job's row at each start,
/// because the stored policy is that of whichever node loaded the type last.
#[derive(Serialize, Deserialize)]
pub struct StartRules {
    max_attempts: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    on_failure: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    on_output: Vec<String>,
}

impl From<StartRules> for Policy {
    fn from(StartRules { max_attempts, on_failure, on_output }: StartRules) -> Self {
        Self {
            retry: RetryRule { max_attempts, ..RetryRule::default() },
            on_failure,
            on_output,
            ..Self::default()
        }
    }
}

impl Policy {
    /// A lost attempt's failure reaches the `alerted_hooks` like any other problem.
    pub fn start_rules(&self) -> StartRules {
        let on_output =
            self.on_output.iter().filter(|name| !self.alerted_hooks.contains_key(*name)).cloned().collect();
        StartRules { max_attempts: self.retry.max_attempts, on_failure: self.on_failure.clone(), on_output }
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&serde_json::to_string(self).unwrap_or_default())
    }

    /// Whether a job's success has consequences beyond its own row.
    pub fn follows_up_success(&self) -> bool {
        !self.on_success.is_empty() || !self.on_output.is_empty() || self.expect_success_within.is_some()
    }

    /// Whether a job would meet the same gates under both policies.
    pub fn has_same_gates(&self, other: &Self) -> bool {
        self.max_running == other.max_running
            && self.rate_limit == other.rate_limit
            && self.one_at_a_time == other.one_at_a_time
            && self.is_fair == other.is_fair
    }
}
