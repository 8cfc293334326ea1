//! The nodes of a cluster, what each holds, and whose schedule is in force when they disagree.

use super::ids::NodeId;
use super::job_type::JobType;
use super::schedule::Schedule;
use super::time::{Time, parse_zone, zone_name};
use super::words::word_enum;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, sync::Arc};

/// Who this process is.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: NodeId,
    pub name: String,
    pub host: String,
    pub concurrency: usize,
    /// Empty means all.
    pub queues: Vec<String>,
}

impl Identity {
    pub fn runs(&self, job_type: &JobType) -> bool {
        job_type.allows_host(&self.host) && (self.queues.is_empty() || self.queues.contains(&job_type.queue))
    }
}

/// When a type ticks, as text that nodes can store and compare. Empty if it has no ticks.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Definition(pub String);

impl Definition {
    const PER_HOST: &str = " per host";

    pub fn of(job_type: &JobType) -> Self {
        let text = job_type.timing.as_ref().filter(|timing| timing.enabled).map(|timing| {
            let scope = if timing.per_host { Self::PER_HOST } else { "" };
            format!("{} in {}{scope}", timing.schedule.expression(), zone_name(timing.schedule.zone()))
        });
        Self(text.unwrap_or_default())
    }

    pub fn is_off(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_per_host(&self) -> bool {
        self.0.ends_with(Self::PER_HOST)
    }

    pub fn schedule(&self) -> Option<Schedule> {
        let (expression, zone) = self.0.trim_end_matches(Self::PER_HOST).rsplit_once(" in ")?;
        Schedule::parse(expression, parse_zone(zone).ok()?).ok()
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_off() { "no schedule" } else { &self.0 })
    }
}

/// One node's version of one type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub definition: Definition,
    /// When a node first loaded this definition, among those that have held it without a break.
    pub loaded_at: Time,
    pub runs: bool,
    pub fires: bool,
}

pub type Manifest = BTreeMap<String, Edition>;

word_enum! {
    Phase {
        Active = "active",
        /// Runs jobs but fires no more ticks, as `cronce tick` does after its one pass.
        Finishing = "finishing",
        Draining = "draining",
    }
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Node {
    pub name: String,
    pub host: String,
    pub version: String,
    pub concurrency: i64,
    pub phase: Phase,
    pub started_at: Time,
    #[serde(skip)]
    pub revision: i64,
    #[serde(skip)]
    pub manifest: Arc<Manifest>,
}

/// The live nodes.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: Vec<Node>,
}

impl Cluster {
    /// The nodes that fire ticks of this type.
    pub fn holders<'a>(&'a self, job_type: &'a str) -> impl Iterator<Item = (&'a Node, &'a Edition)> {
        let active = self.nodes.iter().filter(|node| node.phase == Phase::Active);
        active.filter_map(move |node| {
            Some((node, node.manifest.get(job_type).filter(|edition| edition.fires)?))
        })
    }

    /// Whether `mine` is the newest definition that a live node holds. Each host keeps its own `per_host`
    /// cursor, so another host's version of such a schedule is no rival.
    pub fn is_in_force(&self, job_type: &str, host: &str, mine: &Edition) -> bool {
        !self.holders(job_type).any(|(node, theirs)| {
            let apart = node.host != host && theirs.definition.is_per_host() && mine.definition.is_per_host();
            !apart
                && theirs.definition != mine.definition
                && (theirs.loaded_at, &theirs.definition) > (mine.loaded_at, &mine.definition)
        })
    }

    /// Loading a definition that a live node already holds does not make it newer.
    pub fn loaded_at(&self, job_type: &str, definition: &Definition, now: Time) -> Time {
        let same = self.holders(job_type).filter(|(_, edition)| edition.definition == *definition);
        same.map(|(_, edition)| edition.loaded_at).min().unwrap_or(now)
    }

    pub fn runs(&self, job_type: &str, host: Option<&str>) -> bool {
        self.nodes.iter().any(|node| {
            node.phase != Phase::Draining
                && host.is_none_or(|host| host == node.host)
                && node.manifest.get(job_type).is_some_and(|edition| edition.runs)
        })
    }
}
