//! Pages of jobs for a person, who would rather have a part at once than the whole later.

use super::{error::Result, handle::Ops};
use crate::domain::ids::JobId;
use crate::domain::job::filter::{Filter, Found};
use crate::domain::job::{newest_attempt::NewestAttempt, record::Job};
use std::{collections::BTreeMap, collections::BTreeSet, time::Duration};

pub(super) const SEARCH_FOR_A_PAGE: Duration = Duration::from_secs(1);

pub struct JobPage {
    /// Newest first, with the start of each payload.
    pub jobs: Vec<(Job, NewestAttempt)>,
    /// Set if older jobs match, or may.
    pub go_on_before: Option<JobId>,
    /// Whether the page ends because a search ran out of time.
    pub is_cut_short: bool,
}

impl Ops {
    pub async fn browse(&self, filter: &Filter, limit: usize) -> Result<JobPage> {
        let Found { items: mut ids, cut_short_before } =
            self.patient().matching(filter, limit + 1, SEARCH_FOR_A_PAGE).await?;
        let has_more = ids.len() > limit;
        ids.truncate(limit);
        Ok(JobPage {
            jobs: self.listed(&ids).await?,
            go_on_before: if has_more { ids.last().copied() } else { cut_short_before },
            is_cut_short: !has_more && cut_short_before.is_some(),
        })
    }

    /// Those of the jobs that exist and are the operator's, newest first.
    pub async fn listed(&self, ids: &[JobId]) -> Result<Vec<(Job, NewestAttempt)>> {
        let (jobs, mut attempts) = (self.store.jobs(ids).await?, self.store.newest_attempts(ids).await?);
        let with_attempt = |job: Job| {
            let attempt = attempts.remove(&job.id).unwrap_or_default();
            (job, attempt)
        };
        Ok(jobs.into_iter().filter(|job| self.operator.scope.has(&job.job_type)).map(with_attempt).collect())
    }

    pub async fn job_with_newest_attempt(&self, id: JobId) -> Result<(Job, NewestAttempt)> {
        let job = self.job(id).await?;
        Ok((job, self.store.newest_attempts(&[id]).await?.remove(&id).unwrap_or_default()))
    }

    pub async fn count_not_yet_due(&self, ids: &[JobId]) -> Result<usize> {
        Ok(self.patient().count_not_yet_due(ids, self.now().await?).await?)
    }

    pub async fn count_by_type(&self, ids: &[JobId]) -> Result<BTreeMap<String, i64>> {
        let mut counts = BTreeMap::new();
        for name in self.patient().types_of(ids).await?.into_values() {
            *counts.entry(name).or_default() += 1;
        }
        Ok(counts)
    }

    /// The operator's types that this config or any other has defined.
    pub async fn type_names(&self) -> Result<BTreeSet<String>> {
        let all = self.store.known_types().await?.into_iter().chain(self.config.types.keys().cloned());
        Ok(all.filter(|name| self.operator.scope.has(name)).collect())
    }
}
