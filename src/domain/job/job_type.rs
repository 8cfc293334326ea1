//! A `[jobs.NAME]` table, validated.

use super::action::{Action, CommandAction};
use super::{policy::Policy, template::Template, worker::WorkerSettings};
use crate::domain::digest::{Digest, hash};
use crate::domain::flow::{links::RunsWhen, run::OverlapScope};
use crate::domain::gate::{lease::Lease, name::GateName};
use crate::domain::schedule::catch_up::CatchUpRule;
use crate::domain::words::{shortened, suggestion, word_enum};
use jiff::tz::TimeZone;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub type JobTypes = BTreeMap<String, Arc<JobType>>;

pub const DEFAULT_EXPECT_START_WITHIN: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct JobType {
    pub name: String,
    pub action: Action,
    /// Of the command or URL as the config spells it, so that nodes can compare what they run.
    pub action_digest: Digest,
    /// Empty means all.
    pub hosts: Vec<String>,
    pub queue: String,
    pub priority: i64,
    pub overlap: Overlap,
    pub catch_up: CatchUpRule,
    /// Whether each tick makes a job for every host, and `overlap` is judged on each host apart.
    pub per_host: bool,
    pub jitter: Option<Duration>,
    /// Set under `runtime_schedules`: the zone of those schedules that name none.
    pub runtime_zone: Option<TimeZone>,
    /// For enqueued jobs that are given no time of their own.
    pub delay: Duration,
    pub expire_after: Option<Duration>,
    pub timeout: Option<Duration>,
    pub expect_start_within: Duration,
    pub warn_after: Option<Duration>,
    pub lease: Lease,
    pub unique: Option<Unique>,
    pub lock_key: Option<Template>,
    pub on_locked: OnLocked,
    pub is_ordered: bool,
    pub limit_key: Option<Template>,
    pub fair_key: Option<Template>,
    pub label: Option<Template>,
    pub logs_output: bool,
    /// Whether `[alerts]` names it. Its jobs then have a few slots of their own.
    pub sends_alerts: bool,
    /// The exit codes or statuses that count as success, in place of 0 or 2xx.
    pub success_on: Option<Vec<i64>>,
    /// Exit codes or statuses that mean a snooze with a hold.
    pub hold_on: Vec<i64>,
    pub give_up_after: Duration,
    pub flow: FlowRules,
    pub policy: Policy,
}

#[derive(Debug)]
pub struct Unique {
    pub key: Template,
    pub until: UniqueUntil,
    /// `unique_for`.
    pub at_most: Option<Duration>,
    pub on_duplicate: OnDuplicate,
    pub max_delay: Option<Duration>,
}

/// A type's keys for flows.
#[derive(Debug)]
pub struct FlowRules {
    pub after: Vec<String>,
    pub when: RunsWhen,
    pub takes_inputs: bool,
    /// `None` means all.
    pub may_enqueue: Option<Vec<String>>,
    /// Set on the root of a declared flow: its other types, each after those that it waits for.
    pub steps: Vec<DeclaredStep>,
}

#[derive(Debug)]
pub struct DeclaredStep {
    pub job_type: Arc<JobType>,
    /// The positions of the types that it waits for. The root is at 0, and the first step at 1.
    pub after: Vec<usize>,
}

impl FlowRules {
    pub fn is_root(&self) -> bool {
        !self.steps.is_empty()
    }
}

/// The keys of one job that decide which gates it must pass.
#[derive(Clone, Debug, Default)]
pub struct GateKeys {
    pub schedule_key: Option<String>,
    pub lock: Option<GateName>,
    pub limit: Option<GateName>,
}

word_enum! { Overlap { Skip = "skip", Queue = "queue", Allow = "allow" } }
word_enum! { UniqueUntil { Finished = "finished", Started = "started" } }
word_enum! { OnDuplicate { Keep = "keep", Replace = "replace" } }
word_enum! { OnLocked { Wait = "wait", Discard = "discard" } }

impl JobType {
    pub fn allows_host(&self, host: &str) -> bool {
        self.hosts.is_empty() || self.hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
    }

    /// `code` is an exit code or a status.
    pub fn succeeds_with(&self, code: i64) -> bool {
        self.success_on
            .as_ref()
            .map_or(self.action.usually_succeeds_with(code), |codes| codes.contains(&code))
    }

    /// Whether `success_on` leaves out 0, or all of 2xx.
    pub fn lacks_usual_success(&self) -> bool {
        self.success_on
            .as_ref()
            .is_some_and(|codes| !codes.iter().any(|it| self.action.usually_succeeds_with(*it)))
    }

    pub fn worker(&self) -> Option<&Arc<WorkerSettings>> {
        match &self.action {
            Action::Worker(worker) => Some(worker),
            _ => None,
        }
    }

    /// The command that runs its jobs: its own, or its worker's.
    pub fn process(&self) -> Option<&CommandAction> {
        match &self.action {
            Action::Command(command) => Some(command),
            Action::Worker(worker) => Some(&worker.command),
            Action::Url(_) | Action::Mail(_) => None,
        }
    }

    /// The queue whose `queue_concurrency` holds its jobs back. None does for an alert.
    pub fn capping_queue(&self) -> Option<&String> {
        (!self.sends_alerts).then_some(&self.queue)
    }

    /// A `limit_key` alone sets no limit, but its jobs must still be checked one by one for a hold.
    pub fn is_limited(&self) -> bool {
        self.policy.max_running.is_some() || self.policy.rate_limit.is_some() || self.limit_key.is_some()
    }

    /// How many of its jobs can run at once, as far as the type alone tells.
    pub fn most_at_once(&self) -> usize {
        match self.policy.max_running.filter(|_| self.limit_key.is_none()) {
            _ if self.policy.one_at_a_time && !self.has_runtime_schedules() => 1,
            most => most.map_or(usize::MAX, |most| most as usize),
        }
    }

    /// Whether every job has a lock key. Under `{name?}`, those without one are plain.
    pub fn needs_lock_key(&self) -> bool {
        self.lock_key.as_ref().is_some_and(|key| !key.is_optional())
    }

    pub fn needs_limit_key(&self) -> bool {
        self.limit_key.as_ref().is_some_and(|key| !key.is_optional())
    }

    pub fn has_runtime_schedules(&self) -> bool {
        self.runtime_zone.is_some()
    }

    pub fn replaces(&self) -> bool {
        self.unique.as_ref().is_some_and(|unique| unique.on_duplicate == OnDuplicate::Replace)
    }

    /// Whether it matters which of two jobs with one key is taken in first.
    pub fn minds_arrival_order(&self) -> bool {
        self.is_ordered || self.replaces()
    }

    /// Its unique, lock, limit and fair keys.
    pub fn keys(&self) -> impl Iterator<Item = &Template> {
        self.unique
            .iter()
            .map(|unique| &unique.key)
            .chain(&self.lock_key)
            .chain(&self.limit_key)
            .chain(&self.fair_key)
    }

    /// Whether its jobs must be looked at one by one before they start.
    pub fn has_gates(&self) -> bool {
        self.has_overlap_locks() || self.needs_lock_key() || self.is_limited() || self.policy.is_fair
    }

    pub fn has_overlap_locks(&self) -> bool {
        self.overlap != Overlap::Allow
    }

    /// Whether a job that finds `gate` closed stays in the queue. All jobs of a fair type would be parked at a gate that
    /// they share, and come back oldest first.
    pub fn waits_in_queue_at(&self, gate: &GateName) -> bool {
        self.policy.is_fair
            && match gate {
                GateName::Hold(_) | GateName::Limit(_) => self.limit_key.is_none(),
                GateName::Overlap(_) => !self.has_runtime_schedules(),
                _ => false,
            }
    }

    /// How long after its tick a scheduled job is due. It is the same for each tick of a schedule.
    pub fn jitter_share(&self, schedule_key: Option<&str>, host: Option<&str>) -> Duration {
        let Some(span) = self.jitter else { return Duration::ZERO };
        let subject = [&self.name, schedule_key.unwrap_or_default(), host.unwrap_or_default()].join("\0");
        Duration::from_millis(hash(&subject) % span.as_millis().max(1) as u64)
    }

    /// Set for the root of a declared flow, if `overlap` keeps its job with this key and host apart from others.
    pub fn overlap_scope(&self, schedule_key: Option<&str>, host: Option<&str>) -> Option<OverlapScope> {
        let is_kept_apart =
            if schedule_key.is_some() { self.has_overlap_locks() } else { self.policy.one_at_a_time };
        (self.flow.is_root() && is_kept_apart).then(|| OverlapScope::new(&self.name, schedule_key, host))
    }

    /// The hold that applies to a job with these gates.
    pub fn hold_gate(&self, gates: &[GateName]) -> GateName {
        GateName::hold(&self.name, gates.last())
    }

    /// What a job with these keys must pass on `host`: locks first, then the limit.
    pub fn gates(&self, host: &str, GateKeys { schedule_key, lock, limit }: GateKeys) -> Vec<GateName> {
        let mut gates = Vec::new();
        gates.extend(match schedule_key {
            Some(key) => self.has_overlap_locks().then(|| GateName::overlap_of_key(&self.name, &key)),
            None => self
                .policy
                .one_at_a_time
                .then(|| GateName::overlap(&self.name, self.per_host.then_some(host))),
        });
        gates.extend(lock);
        if self.is_limited() {
            gates.push(self.limit_gate(limit));
        }
        gates
    }

    /// The limit that a job is counted under. The job may carry a key that its type no longer counts by.
    pub fn limit_gate(&self, of_job: Option<GateName>) -> GateName {
        of_job.filter(|_| self.limit_key.is_some()).unwrap_or_else(|| GateName::limit(&self.name, None))
    }

    /// The gate at which a job with these keys can be parked before any node has tried it. There is none if the
    /// gate depends on the host that claims the job, or if a held lock would discard the job.
    pub fn gate_to_park_at(&self, keys: GateKeys) -> Option<GateName> {
        if self.per_host || self.on_locked == OnLocked::Discard {
            return None;
        }
        self.gates("", keys).into_iter().next().filter(|gate| !self.waits_in_queue_at(gate))
    }
}

pub fn unknown_type(types: &JobTypes, name: &str) -> String {
    let shown = shortened(name, 80);
    format!("the config defines no job type {shown:?}{}", suggestion(name, types.keys()))
}

pub fn check_name(name: &str) -> Result<(), String> {
    check_name_of("job type", name)
}

pub fn check_name_of(what: &str, name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.:-".contains(c);
    if name.is_empty() || name.len() > 64 || !name.chars().all(allowed) {
        return Err(format!("a {what}'s name is 1 to 64 characters of A-Z a-z 0-9 _ . : -"));
    }
    Ok(())
}
