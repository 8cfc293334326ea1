//! Enqueues and lists jobs.

use super::error::{OpsError, Result, no_such_job};
use super::handle::Ops;
use crate::config::Config;
use crate::domain::ids::JobId;
use crate::domain::job::filter::{Filter, Found};
use crate::domain::job::job_type::{JobType, JobTypes};
use crate::domain::job::new_job::{EnqueueRequest, NewJob};
use crate::domain::job::record::Job;
use crate::domain::queue::line::Line;
use crate::store::{Enqueued, Payloads};
use std::{collections::HashSet, sync::Arc};

/// Validates a job without touching the store.
pub fn new_job(config: &Config, job_type: &str, request: EnqueueRequest) -> Result<NewJob> {
    let job_type =
        config.types.get(job_type).ok_or_else(|| OpsError::Invalid(config.unknown_type(job_type)))?;
    NewJob::new(job_type, request).map_err(|invalid| OpsError::Invalid(invalid.to_string()))
}

impl Ops {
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
}
