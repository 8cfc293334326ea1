//! A `[jobs.NAME]` table, validated.

use super::catch_up::CatchUpRule;
use super::gate::{GateName, RateLimit};
use super::lease::Lease;
use super::payload::Payload;
use super::retry::RetryRule;
use super::schedule::Schedule;
use super::secret::Secret;
use super::template::{BodyTemplate, Template};
use super::words::word_enum;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

pub type JobTypes = BTreeMap<String, Arc<JobType>>;

#[derive(Debug)]
pub struct JobType {
    pub name: String,
    pub action: Action,
    pub timing: Option<Timing>,
    /// Empty means all.
    pub hosts: Vec<String>,
    pub queue: String,
    pub priority: i64,
    pub overlap: Overlap,
    pub timeout: Option<Duration>,
    pub lease: Lease,
    pub unique: Option<Unique>,
    pub lock_key: Option<Template>,
    pub on_locked: OnLocked,
    pub limit_key: Option<Template>,
    pub policy: Policy,
}

/// The part of a type that is stored, so that any node can end its jobs. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub retry: RetryRule,
    pub max_running: Option<u32>,
    pub rate_limit: Option<RateLimit>,
    pub one_at_a_time: bool,
    pub on_success: Vec<String>,
    pub on_failure: Vec<String>,
    pub expect_success_within: Option<Duration>,
}

#[derive(Debug)]
pub enum Action {
    Command(CommandAction),
    Url(Box<UrlAction>),
}

#[derive(Debug)]
pub struct CommandAction {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub env: Vec<(String, Secret)>,
    pub user: Option<String>,
    pub stdin: Option<String>,
    pub keep_children: bool,
    pub kill_grace: Duration,
}

#[derive(Debug)]
pub struct UrlAction {
    pub uri: hyper::Uri,
    /// The only part of the URL that may be shown.
    pub origin: String,
    pub method: hyper::Method,
    pub headers: hyper::HeaderMap,
    pub body: Option<BodyTemplate>,
    pub signing_key: Option<aws_lc_rs::hmac::Key>,
}

#[derive(Debug)]
pub struct Timing {
    pub schedule: Schedule,
    pub enabled: bool,
    pub per_host: bool,
    pub payload: Payload,
    pub catch_up: CatchUpRule,
}

#[derive(Debug)]
pub struct Unique {
    pub key: Template,
    pub until: UniqueUntil,
    pub at_most: Option<Duration>,
}

word_enum! { Overlap { Skip = "skip", Queue = "queue", Allow = "allow" } }
word_enum! { UniqueUntil { Finished = "finished", Started = "started" } }
word_enum! { OnLocked { Wait = "wait", Discard = "discard" } }

impl JobType {
    pub fn is_per_host(&self) -> bool {
        self.timing.as_ref().is_some_and(|timing| timing.per_host)
    }

    pub fn allows_host(&self, host: &str) -> bool {
        self.hosts.is_empty() || self.hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
    }

    pub fn is_limited(&self) -> bool {
        self.policy.max_running.is_some() || self.policy.rate_limit.is_some()
    }

    /// Whether a start must pass a lock or a limit.
    pub fn is_gated(&self) -> bool {
        self.policy.one_at_a_time || self.lock_key.is_some() || self.is_limited()
    }

    /// What a job with these keys must pass on `host`: locks first, then the limit.
    pub fn gates(&self, host: &str, lock: Option<GateName>, limit: Option<GateName>) -> Vec<GateName> {
        let overlap = || GateName::overlap(&self.name, self.is_per_host().then_some(host));
        let limit = || {
            limit.filter(|_| self.limit_key.is_some()).unwrap_or_else(|| GateName::limit(&self.name, None))
        };
        [self.policy.one_at_a_time.then(overlap), lock, self.is_limited().then(limit)]
            .into_iter()
            .flatten()
            .collect()
    }
}

pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.:-".contains(c);
    if name.is_empty() || name.len() > 64 || !name.chars().all(allowed) {
        return Err("a job type's name is 1 to 64 characters of A-Z a-z 0-9 _ . : -".to_owned());
    }
    Ok(())
}
