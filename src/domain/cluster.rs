//! The nodes of a cluster, the types that each has loaded, and whose schedule is in force when they disagree.

use super::digest::Digest;
use super::ids::{ClaimId, NodeId};
use super::job::job_type::{DEFAULT_EXPECT_START_WITHIN, JobType};
use super::schedule::spec::{ScheduleSpec, ScheduleVersion};
use super::time::{Time, millis};
use super::words::word_enum;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// Who this process is.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: NodeId,
    pub name: String,
    pub host: String,
    pub concurrency: usize,
    /// Empty means all.
    pub queues: Vec<String>,
    pub queue_concurrency: BTreeMap<String, usize>,
}

impl Identity {
    pub fn runs(&self, job_type: &JobType) -> bool {
        job_type.allows_host(&self.host) && (self.queues.is_empty() || self.queues.contains(&job_type.queue))
    }
}

/// This node, as it makes one claim.
#[derive(Clone, Copy)]
pub struct Claimer<'a> {
    pub node: &'a Identity,
    pub claim: ClaimId,
}

/// What a node tells the others of one type in its config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadedType {
    /// The schedule in the type's own table of the config.
    #[serde(flatten)]
    pub schedule: ScheduleVersion,
    /// Whether the node claims the type's jobs.
    pub runs: bool,
    /// Whether the node fires the schedule's ticks.
    pub fires: bool,
    /// Older nodes tell none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<TypeRules>,
}

/// What any node or command needs to judge a type that its own config may not define, or defines differently.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeRules {
    pub action: Digest,
    pub policy: Digest,
    /// Of the offsets that this build gives the schedule's time zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Digest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_rate_limit: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_optional_key: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lines: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_runtime_schedules: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_flow_root: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_inputs: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_own_retention: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sends_alerts: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<WorkerSize>,
    /// Set if this node caps the type's queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueSize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expect_start_within_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    warn_after_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerSize {
    pub name: String,
    pub processes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSize {
    pub name: String,
    pub slots: usize,
}

impl TypeRules {
    pub fn on_node(self, job_type: &JobType, node: &Identity) -> Self {
        let slots = job_type.capping_queue().and_then(|queue| node.queue_concurrency.get(queue));
        Self { queue: slots.map(|slots| QueueSize { name: job_type.queue.clone(), slots: *slots }), ..self }
    }

    pub fn new(job_type: &JobType, zone: Option<Digest>) -> Self {
        let as_ms = |duration| millis(duration) as u64;
        let unusual_start =
            Some(job_type.expect_start_within).filter(|it| *it != DEFAULT_EXPECT_START_WITHIN);
        Self {
            action: job_type.action_digest,
            policy: job_type.policy.digest(),
            zone,
            hosts: job_type.hosts.clone(),
            has_rate_limit: job_type.policy.rate_limit.is_some(),
            has_optional_key: job_type.keys().any(|key| key.is_optional()),
            has_lines: job_type.minds_arrival_order(),
            has_runtime_schedules: job_type.has_runtime_schedules(),
            is_flow_root: job_type.flow.is_root(),
            takes_inputs: job_type.flow.takes_inputs,
            has_own_retention: !job_type.policy.retention.is_unset(),
            sends_alerts: job_type.sends_alerts,
            queue: None,
            worker: job_type.worker().map(|it| WorkerSize { name: it.name.clone(), processes: it.processes }),
            expect_start_within_ms: unusual_start.map(as_ms),
            warn_after_ms: job_type.warn_after.map(as_ms),
        }
    }

    pub fn expect_start_within(&self) -> Duration {
        self.expect_start_within_ms.map_or(DEFAULT_EXPECT_START_WITHIN, Duration::from_millis)
    }

    pub fn warn_after(&self) -> Option<Duration> {
        self.warn_after_ms.map(Duration::from_millis)
    }
}

pub type LoadedTypes = BTreeMap<String, LoadedType>;

word_enum! {
    Phase {
        Active = "active",
        /// Runs jobs but fires no more ticks, as `cronce tick` does after its one pass.
        Finishing = "finishing",
        Draining = "draining",
    }
}

/// How a node came to an end.
#[derive(Clone, Copy, Debug)]
pub enum Departure {
    Stopped,
    /// Another process on its machine has found it dead.
    Died,
}

/// What this node writes of itself in `cron_nodes`.
#[derive(Clone)]
pub struct Registration {
    pub identity: Arc<Identity>,
    /// Lets another process on the same machine prove that this node has died.
    pub presence: Option<String>,
    pub started_at: Time,
    pub phase: Phase,
    /// Changes with `types`.
    pub revision: i64,
    pub types: Arc<LoadedTypes>,
}

impl Registration {
    /// For a node that has loaded no types yet.
    pub fn new(identity: Arc<Identity>, presence: Option<String>, started_at: Time) -> Self {
        Self { identity, presence, started_at, phase: Phase::Active, revision: 0, types: Arc::default() }
    }
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Node {
    #[serde(skip)]
    pub id: NodeId,
    pub name: String,
    pub host: String,
    pub version: String,
    pub concurrency: i64,
    pub phase: Phase,
    pub started_at: Time,
    #[serde(skip)]
    pub types: Arc<LoadedTypes>,
}

impl Node {
    /// The worker that runs a type's jobs on this node.
    pub fn worker_of(&self, job_type: &str) -> Option<&WorkerSize> {
        self.rules(job_type)?.worker.as_ref()
    }

    /// A type's queue, if this node caps it.
    pub fn capped_queue_of(&self, job_type: &str) -> Option<&QueueSize> {
        self.rules(job_type)?.queue.as_ref()
    }

    pub fn rules(&self, job_type: &str) -> Option<&TypeRules> {
        self.types.get(job_type)?.rules.as_ref()
    }
}

/// The live nodes.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: Vec<Node>,
}

impl Cluster {
    /// The nodes that fire the ticks of this type's schedule, each with its version of it.
    pub fn firing_nodes<'a>(
        &'a self,
        job_type: &'a str,
    ) -> impl Iterator<Item = (&'a Node, &'a ScheduleVersion)> {
        let active = self.nodes.iter().filter(|node| node.phase == Phase::Active);
        active.filter_map(move |node| {
            let loaded = node.types.get(job_type).filter(|loaded| loaded.fires)?;
            Some((node, &loaded.schedule))
        })
    }

    /// Whether no live node holds a different and newer version than `mine`, which is a node's on `host`.
    pub fn is_in_force(&self, job_type: &str, host: &str, mine: &ScheduleVersion) -> bool {
        !self.firing_nodes(job_type).any(|(node, theirs)| {
            // Each host keeps its own `per_host` cursor, so another host's version of that is no rival.
            let has_own_cursor = node.host != host && theirs.spec.is_per_host() && mine.spec.is_per_host();
            !has_own_cursor && theirs.spec != mine.spec && theirs.recency() > mine.recency()
        })
    }

    /// When `spec` was first loaded by a node that still holds it. Loading it again does not make it newer.
    pub fn first_loaded_at(&self, job_type: &str, spec: &ScheduleSpec) -> Option<Time> {
        let same = self.firing_nodes(job_type).filter(|(_, version)| version.spec == *spec);
        same.map(|(_, version)| version.loaded_at).min()
    }

    /// Whether some node's config has this type. With a `host`, that node must be on it.
    pub fn defines(&self, job_type: &str, host: Option<&str>) -> bool {
        self.nodes
            .iter()
            .any(|node| host.is_none_or(|host| host == node.host) && node.types.contains_key(job_type))
    }

    pub fn runs(&self, job_type: &str, host: Option<&str>) -> bool {
        self.runners(job_type, host).next().is_some()
    }

    /// The nodes that claim jobs of this type. With a `host`, only those on it.
    pub fn runners<'a>(&'a self, job_type: &'a str, host: Option<&'a str>) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().filter(move |node| {
            node.phase != Phase::Draining
                && host.is_none_or(|host| host == node.host)
                && node.types.get(job_type).is_some_and(|loaded| loaded.runs)
        })
    }
}

/// The name under which one host's share of a type is stored: `TYPE@HOST`, or `TYPE` for all hosts.
pub fn scoped_name(job_type: &str, host: Option<&str>) -> String {
    host.map_or_else(|| job_type.to_owned(), |host| format!("{job_type}@{host}"))
}

/// The reverse of [`scoped_name`]. No type's name has an `@`.
pub fn split_scoped_name(name: &str) -> (&str, Option<&str>) {
    name.split_once('@').map_or((name, None), |(job_type, host)| (job_type, Some(host)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loaded_types_keep_the_json_that_older_nodes_read_and_write() {
        let json = r#"{"a":{"definition":"@daily in UTC","loaded_at":"2026-01-31T03:00:00Z","runs":true,"fires":false}}"#;
        let types: LoadedTypes = serde_json::from_str(json).unwrap();
        assert_eq!(types["a"].schedule.spec.timetable().unwrap().expression(), "@daily");
        assert_eq!(serde_json::to_string(&types).unwrap(), json);
    }
}
