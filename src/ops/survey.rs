//! One look at the whole cluster, from which `status` and its problems are worked out.

use super::{cache::Cached, error::Result};
use crate::config::Config;
use crate::domain::cluster::{Cluster, Identity, TypeRules};
use crate::domain::job::{overdue::WatchedType, slots::RunningJob, slots::Slots, state::Stage};
use crate::domain::problem::{Problem, ProblemKind};
use crate::domain::schedule::cursor::CursorState;
use crate::domain::{health::Health, ids::NodeId, time::Time, uptime::Uptime};
use crate::store::{FailedAttempt, FirstDue, HeldLock, HoldInForce, HostTally, OpsStore, SilentNode, Tally};
use crate::telemetry::Troubles;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::{borrow::Cow, rc::Rc, sync::Arc, time::Duration};

/// The node that serves a request. It knows its troubles even when it cannot store them.
#[derive(Clone)]
pub struct OwnNode {
    pub identity: Arc<Identity>,
    pub troubles: Troubles,
}

/// The part of a survey whose cost grows with the history, and which is therefore cached.
pub struct Counted {
    /// When the counting began. Waits that it shows are measured up to then, since the jobs may have started since.
    pub at: Time,
    pub took: Duration,
    pub tallies: Vec<Tally>,
    pub by_host: Vec<HostTally>,
    pub failed_attempts: Vec<FailedAttempt>,
}

pub struct Survey {
    pub now: Time,
    /// That of the command or the node that asks.
    pub config: Arc<Config>,
    pub counted: Arc<Counted>,
    pub slots: Slots,
    pub locks: Vec<HeldLock>,
    pub holds: Vec<HoldInForce>,
    pub cluster: Cluster,
    pub health: HashMap<NodeId, Health>,
    pub silent: Vec<SilentNode>,
    pub is_read_only: bool,
    pub paused: HashSet<String>,
    pub resumes: HashMap<String, Time>,
    pub watched: Vec<WatchedType>,
    pub cursors: HashMap<String, CursorState>,
    /// Of the schedules that were made at run time, only one of each type.
    pub first_due: Vec<FirstDue>,
}

/// The jobs that are judged together: those of a type, or under `per_host` those of one host.
#[derive(Default)]
pub struct Share<'a> {
    pub job_type: &'a str,
    pub host: Option<&'a str>,
    pub tallies: Vec<&'a Tally>,
    /// Oldest first.
    pub running: Vec<&'a RunningJob>,
    pub failed_attempts: Vec<&'a FailedAttempt>,
}

pub type Shares<'a> = BTreeMap<(&'a str, Option<&'a str>), Share<'a>>;

impl Survey {
    /// `patient` is `store` with a time limit fit for counting.
    pub async fn take(
        store: &OpsStore,
        patient: OpsStore,
        config: &Arc<Config>,
        cache: &Rc<Cached<Arc<Counted>>>,
    ) -> Result<Self> {
        let cluster = store.cluster().await?;
        let per_host: Vec<String> = per_host_types(&cluster, config).map(str::to_owned).collect();
        let counting = async move {
            let began = Uptime::now();
            let (at, failed_attempts) = (patient.now().await?, patient.failed_attempts().await?);
            let (tallies, by_host) = (patient.tallies().await?, patient.host_tallies(&per_host).await?);
            Ok(Arc::new(Counted { at, took: began.elapsed(), tallies, by_host, failed_attempts }))
        };
        Ok(Survey {
            config: config.clone(),
            counted: cache.get(counting).await?,
            // Locks are read before jobs, so that a lasting lock whose holder is not among those is no job's.
            locks: store.held_locks().await?,
            slots: store.slots().await?,
            // Nodes are read after what they hold, so that one that has just started is not taken for silent.
            cluster: store.cluster().await?,
            health: store.node_health().await?,
            silent: store.silent_nodes().await?,
            is_read_only: store.is_read_only().await?,
            holds: store.holds().await?,
            paused: store.paused().await?,
            resumes: store.resumes().await?,
            watched: store.watched_types().await?,
            cursors: store.all_cursors().await?,
            first_due: store.first_due_schedules(&types_with_runtime_schedules(&cluster, config)).await?,
            now: store.now().await?,
        })
    }

    /// Every type that a config defines or that has jobs.
    pub fn type_names(&self) -> BTreeSet<&str> {
        let defined =
            self.config.types.keys().chain(self.cluster.nodes.iter().flat_map(|node| node.types.keys()));
        defined.map(String::as_str).chain(self.counted.tallies.iter().map(|tally| &*tally.job_type)).collect()
    }

    /// What live nodes say of a type, or else this config. `None` if neither defines it.
    pub fn rules(&self, job_type: &str) -> Option<Cow<'_, TypeRules>> {
        // During a deploy the node that started last has the newer config.
        let told = self
            .cluster
            .nodes
            .iter()
            .filter_map(|node| Some((node, node.types.get(job_type)?.rules.as_ref()?)));
        let live = told.max_by_key(|(node, _)| node.started_at).map(|(_, rules)| Cow::Borrowed(rules));
        live.or_else(|| self.config.types.get(job_type).map(|it| Cow::Owned(TypeRules::new(it, None))))
            .or_else(|| self.cluster.defines(job_type, None).then(Cow::default))
    }

    /// The time by which ticks are judged. Where that is Redis's, it is known only through a live node.
    pub fn tick_clock(&self) -> Option<Time> {
        match self.config.is_redis_alone() {
            true => self.health.values().next().map(|health| health.tick_clock(self.now)),
            false => Some(self.now),
        }
    }

    /// Every type has a share with no host. Under `per_host`, that has only the jobs that were enqueued by hand.
    pub fn shares(&self) -> Shares<'_> {
        let by_host: HashSet<&str> = self.counted.by_host.iter().map(|it| &*it.tally.job_type).collect();
        let mut shares = Shares::new();
        fn share<'a, 'b>(
            shares: &'b mut Shares<'a>,
            job_type: &'a str,
            host: Option<&'a str>,
        ) -> &'b mut Share<'a> {
            shares.entry((job_type, host)).or_insert_with(|| Share { job_type, host, ..Share::default() })
        }
        for name in self.type_names() {
            share(&mut shares, name, None);
        }
        for tally in self.counted.tallies.iter().filter(|tally| !by_host.contains(&*tally.job_type)) {
            share(&mut shares, &tally.job_type, None).tallies.push(tally);
        }
        for HostTally { host, tally } in &self.counted.by_host {
            share(&mut shares, &tally.job_type, host.as_deref()).tallies.push(tally);
        }
        for job in &self.slots.running {
            let host = job.host.as_deref().filter(|_| by_host.contains(&*job.job_type));
            share(&mut shares, &job.job_type, host).running.push(job);
        }
        for attempt in &self.counted.failed_attempts {
            let host = attempt.host.as_deref().filter(|_| by_host.contains(&*attempt.job_type));
            share(&mut shares, &attempt.job_type, host).failed_attempts.push(attempt);
        }
        shares
    }
}

impl Share<'_> {
    pub fn problem(&self, kind: ProblemKind, detail: String) -> Problem {
        Problem::new(kind, Some(self.job_type), self.host, detail)
    }

    pub fn in_stage(&self, stage: Stage) -> Option<&Tally> {
        self.tallies.iter().copied().find(|tally| tally.stage == stage)
    }

    /// When a job last ended in a final stage.
    pub fn last(&self, stage: Stage) -> Option<Time> {
        self.in_stage(stage).map(|tally| tally.latest)
    }
}

fn per_host_types<'a>(cluster: &'a Cluster, config: &'a Config) -> impl Iterator<Item = &'a str> {
    let loaded = cluster.nodes.iter().flat_map(|node| node.types.iter());
    let live = loaded.filter(|(_, loaded)| loaded.schedule.spec.is_per_host()).map(|(name, _)| name.as_str());
    let configured = config.types.values().filter(|it| it.per_host).map(|it| it.name.as_str());
    BTreeSet::from_iter(live.chain(configured)).into_iter()
}

fn types_with_runtime_schedules<'a>(cluster: &'a Cluster, config: &'a Config) -> Vec<&'a str> {
    let loaded = cluster.nodes.iter().flat_map(|node| node.types.iter());
    let live =
        loaded.filter(|(_, loaded)| loaded.rules.as_ref().is_some_and(|rules| rules.has_runtime_schedules));
    let configured =
        config.types.iter().filter(|(_, it)| it.has_runtime_schedules()).map(|(name, _)| name.as_str());
    BTreeSet::from_iter(live.map(|(name, _)| name.as_str()).chain(configured)).into_iter().collect()
}
