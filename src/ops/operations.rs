//! Enqueues, lists, retries and cancels.

use super::batches::Batches;
use super::cache::Cached;
use super::error::{OpsError, Result, no_such_job};
use super::survey::{Counted, OwnNode};
use super::waiting::Waiting;
use crate::config::Config;
use crate::domain::ids::JobId;
use crate::domain::job::job_type::check_name;
use crate::domain::job::new_job::{EnqueueRequest, NewJob};
use crate::domain::job::record::{Filter, Job};
use crate::domain::job::state::State;
use crate::domain::time::{Time, parse_duration, parse_time};
use crate::store::{Bucket, Changed, Enqueued, OpsStore, Payloads, RecentResult};
use std::{rc::Rc, sync::Arc, time::Duration};

const BULK_BATCH: usize = 500;
pub const PLOT_BARS: u32 = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobAction {
    Retry,
    Cancel,
}

#[derive(Clone)]
pub struct Ops {
    pub(super) store: OpsStore,
    pub config: Arc<Config>,
    /// Set if a node serves these operations.
    pub(super) own_node: Option<OwnNode>,
    pub(super) counted: Rc<Cached<Arc<Counted>>>,
    plot: Rc<Cached<Plot>>,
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

#[derive(Clone)]
pub struct Plot {
    pub start: Time,
    pub width: Duration,
    pub buckets: Vec<Bucket>,
}

/// Validates a job without touching the store.
pub fn new_job(config: &Config, job_type: &str, request: EnqueueRequest) -> Result<NewJob> {
    let job_type =
        config.types.get(job_type).ok_or_else(|| OpsError::Invalid(config.unknown_type(job_type)))?;
    NewJob::new(job_type, request).map_err(|invalid| OpsError::Invalid(invalid.to_string()))
}

impl JobAction {
    pub fn past_tense(self) -> &'static str {
        if self == Self::Retry { "retried" } else { "cancelled" }
    }

    /// The states that a filter means when it names none, or an error if it names one that cannot apply.
    pub fn states(self, asked: Option<State>) -> Result<Vec<State>> {
        match (self, asked) {
            (Self::Retry, None) => Ok(vec![State::Failed]),
            (Self::Cancel, None) => Ok(vec![State::Pending, State::Running]),
            (_, Some(state)) if state.is_final() == (self == Self::Retry) => Ok(vec![state]),
            (_, Some(state)) => {
                Err(OpsError::Invalid(format!("{state} jobs cannot be {}", self.past_tense())))
            }
        }
    }
}

impl Ops {
    pub fn new(store: OpsStore, config: Arc<Config>) -> Self {
        Self {
            store,
            config,
            own_node: None,
            counted: Rc::default(),
            plot: Rc::default(),
            batches: Rc::default(),
            waiting: Rc::default(),
        }
    }

    pub fn with_config(&self, config: Arc<Config>) -> Self {
        Self { config, ..self.clone() }
    }

    pub async fn now(&self) -> Result<Time> {
        Ok(self.store.now().await?)
    }

    /// All or nothing. `jobs` may be called more than once.
    pub async fn enqueue<I: Iterator<Item = NewJob>>(
        &self,
        jobs: impl Fn() -> I,
        progress: impl Fn(usize),
    ) -> Result<Vec<Enqueued>> {
        Ok(self.store.enqueue(jobs, progress).await?)
    }

    /// All or nothing, in a commit that may be shared with other callers.
    pub async fn enqueue_in_batch(&self, jobs: Vec<NewJob>) -> Result<Vec<Enqueued>> {
        Ok(self.batches.enqueue(&self.store, jobs).await?)
    }

    /// Reads the filters as people type them. `since` is a time, or a duration back from now.
    pub async fn filter(
        &self,
        job_type: Option<&str>,
        state: Option<&str>,
        since: Option<&str>,
    ) -> Result<Filter> {
        job_type.map(check_name).transpose().map_err(OpsError::Invalid)?;
        let since = match since.map(|text| (parse_time(text, &self.config.timezone), parse_duration(text))) {
            None => None,
            Some((Ok(time), _)) => Some(time),
            Some((_, Ok(ago))) => Some(self.now().await? - ago),
            Some((Err(problem), _)) => {
                return Err(OpsError::Invalid(format!("{problem}, or as a duration like 2h")));
            }
        };
        let state = state.map(str::parse).transpose().map_err(OpsError::Invalid)?;
        Ok(Filter { job_type: job_type.map(str::to_owned), state, since, before: None })
    }

    pub async fn list(&self, filter: &Filter, limit: usize, payloads: Payloads) -> Result<Vec<Job>> {
        Ok(self.store.list(filter, limit, payloads).await?)
    }

    pub async fn job(&self, id: JobId) -> Result<Job> {
        self.store.job(id).await?.ok_or_else(|| no_such_job(id))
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

    /// The jobs that a filter means for an action, oldest first. With a limit, the newest ones.
    pub async fn targets(
        &self,
        action: JobAction,
        filter: &Filter,
        limit: Option<usize>,
    ) -> Result<Vec<JobId>> {
        let (mut ids, limit) = (Vec::new(), limit.unwrap_or(u32::MAX as usize));
        for state in action.states(filter.state)? {
            ids.extend(
                self.patient().matching(&Filter { state: Some(state), ..filter.clone() }, limit).await?,
            );
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(ids.split_off(ids.len().saturating_sub(limit)))
    }

    pub async fn count_targets(&self, action: JobAction, filter: &Filter) -> Result<i64> {
        let mut count = 0;
        for state in action.states(filter.state)? {
            count += self.patient().count(&Filter { state: Some(state), ..filter.clone() }).await?;
        }
        Ok(count)
    }

    /// In short transactions, so that nodes keep working. `progress` gets the number handled so far.
    pub async fn apply(
        &self,
        action: JobAction,
        ids: &[JobId],
        dry_run: bool,
        progress: impl Fn(usize),
    ) -> Result<Changed> {
        let mut all = Changed::default();
        for (index, batch) in ids.chunks(BULK_BATCH).enumerate() {
            let Changed { done, refused } = match action {
                JobAction::Retry => self.store.retry(batch, dry_run).await?,
                JobAction::Cancel => self.store.cancel(batch, dry_run).await?,
            };
            all.done.extend(done);
            all.refused.extend(refused);
            progress(index * BULK_BATCH + batch.len());
        }
        self.counted.forget();
        Ok(all)
    }

    pub async fn apply_to_one(&self, action: JobAction, id: JobId) -> Result<Job> {
        match self.apply(action, &[id], false, |_| ()).await?.refused.pop() {
            Some(refusal) => Err(OpsError::Refused(refusal.to_string())),
            None => self.job(id).await,
        }
    }

    pub async fn recent_results(&self, job_type: &str, count: usize) -> Result<Vec<RecentResult>> {
        Ok(self.store.recent_results(job_type, count).await?)
    }

    /// Jobs that ended in each span of the last day, or of less if history is shorter.
    pub async fn plot(&self, first_finish: Option<Time>) -> Result<Plot> {
        let store = self.patient();
        let reading = async move {
            let now = store.now().await?;
            let age = first_finish.map(|first| now.since(first)).unwrap_or_default();
            let widths = [5, 15, 60, 300].map(Duration::from_secs);
            let width = widths
                .into_iter()
                .find(|width| *width * PLOT_BARS > age)
                .unwrap_or(Duration::from_secs(1800));
            let start = Time(now.0 - now.0 % width.as_millis() as i64) - width * (PLOT_BARS - 1);
            Ok(Plot { start, width, buckets: store.buckets(start, width).await? })
        };
        Ok(self.plot.get(reading).await?)
    }

    /// For statements that may read a long history.
    pub(super) fn patient(&self) -> OpsStore {
        self.store.with_timeout(Duration::from_secs(60))
    }
}
