//! Enqueues and lists jobs.

use super::batches::Batches;
use super::cache::Cached;
use super::error::{OpsError, Result, no_such_job};
use super::operator::Operator;
use super::readings::Caches;
use super::survey::{Counted, OwnNode};
use super::waiting::Waiting;
use crate::config::Config;
use crate::domain::ids::JobId;
use crate::domain::job::filter::{Filter, Found};
use crate::domain::job::job_type::{JobType, JobTypes};
use crate::domain::job::new_job::{EnqueueRequest, NewJob};
use crate::domain::job::record::Job;
use crate::domain::{queue::line::Line, time::Time};
use crate::store::{Enqueued, OpsStore, Payloads};
use std::{collections::HashSet, rc::Rc, sync::Arc, time::Duration};

#[derive(Clone)]
pub struct Ops {
    pub(super) store: OpsStore,
    pub config: Arc<Config>,
    pub operator: Operator,
    /// Set if a node serves these operations.
    pub(super) own_node: Option<OwnNode>,
    pub(super) counted: Rc<Cached<Arc<Counted>>>,
    pub(super) caches: Rc<Caches>,
    batches: Rc<Batches>,
    waiting: Rc<Waiting>,
}

/// Makes an [`Ops`] on another thread, for callers that would rather hear of an outage than wait it out.
#[derive(Clone)]
pub struct OpsSource {
    store: OpsStore,
    node: OwnNode,
}

impl OpsSource {
    pub fn new(store: OpsStore, node: OwnNode) -> Self {
        Self { store: store.with_timeout(Duration::from_secs(5)), node }
    }

    pub fn open(&self, config: Arc<Config>) -> Ops {
        Ops { own_node: Some(self.node.clone()), ..Ops::new(self.store.with_own_connections(), config) }
    }
}

/// Validates a job without touching the store.
pub fn new_job(config: &Config, job_type: &str, request: EnqueueRequest) -> Result<NewJob> {
    let job_type =
        config.types.get(job_type).ok_or_else(|| OpsError::Invalid(config.unknown_type(job_type)))?;
    NewJob::new(job_type, request).map_err(|invalid| OpsError::Invalid(invalid.to_string()))
}

impl Ops {
    pub fn new(store: OpsStore, config: Arc<Config>) -> Self {
        Self {
            store,
            config,
            operator: Operator::default(),
            own_node: None,
            counted: Rc::default(),
            caches: Rc::default(),
            batches: Rc::default(),
            waiting: Rc::default(),
        }
    }

    pub fn with_config(&self, config: Arc<Config>) -> Self {
        Self { config, ..self.clone() }
    }

    pub fn for_operator(self, operator: Operator) -> Self {
        Self { operator, ..self }
    }

    pub async fn now(&self) -> Result<Time> {
        Ok(self.store.now().await?)
    }

    /// All or nothing, for the command line. `jobs` are of one type, and it may be called more than once.
    pub async fn enqueue<I: Iterator<Item = NewJob>>(
        &self,
        jobs: impl Fn() -> I,
        progress: impl Fn(usize),
    ) -> Result<Vec<Enqueued>> {
        let must_follow = |lines: &HashSet<Line>| jobs().any(|job| job.lines().any(|it| lines.contains(&it)));
        self.refuse_flows_on_older_nodes(jobs().next().iter()).await?;
        self.store.admit_earlier_rows(&self.types_sharing_lines(jobs().next().iter()), must_follow).await?;
        Ok(self.store.enqueue(jobs, progress).await?)
    }

    /// All or nothing, in a commit that may be shared with other callers.
    pub async fn enqueue_in_batch(&self, jobs: Vec<NewJob>) -> Result<Vec<Enqueued>> {
        let must_follow =
            |lines: &HashSet<Line>| jobs.iter().flat_map(NewJob::lines).any(|it| lines.contains(&it));
        self.require_own_jobs(&jobs).await?;
        self.refuse_flows_on_older_nodes(jobs.iter()).await?;
        self.store.admit_earlier_rows(&self.types_sharing_lines(jobs.iter()), must_follow).await?;
        Ok(self.batches.enqueue(&self.store, jobs).await?)
    }

    /// The types whose jobs may stand in a line with one of `jobs`. A lock key's line spans all ordered types.
    fn types_sharing_lines<'a>(&self, jobs: impl Iterator<Item = &'a NewJob>) -> Vec<Arc<JobType>> {
        let with_lines = jobs.map(|job| &job.job_type).filter(|job_type| job_type.minds_arrival_order());
        let mut types: JobTypes =
            with_lines.map(|job_type| (job_type.name.clone(), job_type.clone())).collect();
        if types.values().any(|job_type| job_type.is_ordered) {
            let ordered = self.config.types.values().filter(|job_type| job_type.is_ordered);
            types.extend(ordered.map(|job_type| (job_type.name.clone(), job_type.clone())));
        }
        types.into_values().collect()
    }

    pub async fn list(&self, filter: &Filter, limit: usize, payloads: Payloads) -> Result<Found<Job>> {
        Ok(self.store.list(filter, limit, payloads).await?)
    }

    pub async fn job(&self, id: JobId) -> Result<Job> {
        let job = self.store.job(id).await?.filter(|job| self.operator.scope.has(&job.job_type));
        job.ok_or_else(|| no_such_job(id))
    }

    /// The job once it has ended, or as it is when `patience` ends.
    pub async fn job_when_ended(&self, id: JobId, patience: impl Future<Output = ()>) -> Result<Job> {
        let job = self.job(id).await?;
        if job.state.is_final() {
            return Ok(job);
        }
        tokio::select! {
            () = self.waiting.until_ended(&self.store, id) => {}
            () = patience => {}
        }
        self.job(id).await
    }

    /// For statements that may read a long history.
    pub(super) fn patient(&self) -> OpsStore {
        self.store.with_timeout(Duration::from_secs(60))
    }
}
