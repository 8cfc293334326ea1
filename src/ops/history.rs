//! What became of jobs over time: how many ended, how long they took, and why they failed.

use super::{cache::Reading, error::Result, handle::Ops};
use crate::domain::job::{cause::Cause, cause::CauseId, newest_attempt::NewestAttempt, state::State};
use crate::domain::{ids::JobId, time::Time};
use crate::store::{Bucket, EndedJob};
use std::{cmp::Reverse, collections::HashMap, time::Duration};

pub const PLOT_BARS: u32 = 48;
const MOST_FAILURES_GROUPED: usize = 5000;
const SHORTEST_SPAN: Duration = Duration::from_secs(60);

pub struct Plot {
    pub start: Time,
    pub width: Duration,
    pub buckets: Vec<Bucket>,
}

/// The jobs of a type that succeeded or failed in a span.
pub struct TypeSample {
    pub from: Time,
    pub until: Time,
    pub jobs: Vec<(JobId, State, NewestAttempt)>,
    /// False if `jobs` are only a sample.
    pub is_whole: bool,
}

/// The newest failed jobs of a type.
pub struct Failures {
    /// The largest is first.
    pub groups: Vec<FailureGroup>,
    /// Set if there may be older ones than this many.
    pub cut_short_at: Option<usize>,
}

pub struct FailureGroup {
    /// That of the newest job.
    pub cause: Cause,
    pub count: i64,
    pub newest: EndedJob,
    pub first_at: Time,
}

impl Ops {
    pub async fn recent_results(&self, job_type: &str, count: usize) -> Result<Vec<EndedJob>> {
        Ok(self.store.recent_results(job_type, count).await?)
    }

    /// Jobs that ended in each span of the last day, or of less if history is shorter.
    pub async fn plot(&self, first_finish: Option<Time>) -> Result<Reading<Plot>> {
        let store = self.patient();
        let read = async move {
            let now = store.now().await?;
            let age = first_finish.map(|first| now.since(first)).unwrap_or_default();
            let widths = [5, 15, 60, 300].map(Duration::from_secs);
            let width = widths
                .into_iter()
                .find(|width| *width * PLOT_BARS > age)
                .unwrap_or(Duration::from_secs(1800));
            let start = now.rounded_down(width) - width * (PLOT_BARS - 1);
            Ok(Plot { start, width, buckets: store.buckets(start, width).await? })
        };
        self.reading(&self.caches.plot, (), read).await
    }

    /// With no `span`, since `first_finish`.
    pub async fn type_sample(
        &self,
        job_type: &str,
        span: Option<Duration>,
        first_finish: Option<Time>,
    ) -> Result<Reading<TypeSample>> {
        self.require_type(job_type)?;
        let (store, name) = (self.patient(), job_type.to_owned());
        let read = async move {
            let until = store.now().await?;
            let span = span.or(first_finish.map(|first| until.since(first))).unwrap_or_default();
            let from = until - span.max(SHORTEST_SPAN);
            let (sample, is_whole) = store.sample_of_ended(&name, from, until).await?;
            let mut attempts = store.newest_attempts(&ids(&sample)).await?;
            let jobs = sample
                .iter()
                .filter_map(|job| Some((job.id, State::of(job.stage), attempts.remove(&job.id)?)));
            Ok(TypeSample { from, until, jobs: jobs.collect(), is_whole })
        };
        self.reading(&self.caches.samples, (job_type.to_owned(), span), read).await
    }

    pub async fn failures(&self, job_type: &str) -> Result<Reading<Failures>> {
        self.require_type(job_type)?;
        let (store, name) = (self.patient(), job_type.to_owned());
        let read = async move {
            let failed = store.last_failed(&name, MOST_FAILURES_GROUPED).await?;
            let groups = group(&failed, store.newest_attempts(&ids(&failed)).await?);
            Ok(Failures {
                groups,
                cut_short_at: Some(failed.len()).filter(|count| *count == MOST_FAILURES_GROUPED),
            })
        };
        self.reading(&self.caches.failures, job_type.to_owned(), read).await
    }
}

fn ids(jobs: &[EndedJob]) -> Vec<JobId> {
    jobs.iter().map(|job| job.id).collect()
}

/// `failed` are newest first.
fn group(failed: &[EndedJob], mut attempts: HashMap<JobId, NewestAttempt>) -> Vec<FailureGroup> {
    let mut groups = HashMap::<CauseId, FailureGroup>::new();
    for job in failed {
        let Some(cause) = attempts.remove(&job.id).and_then(|attempt| attempt.cause) else { continue };
        let (id, first) =
            (cause.id(), FailureGroup { cause, count: 0, newest: *job, first_at: job.ended_at });
        let group = groups.entry(id).or_insert(first);
        group.count += 1;
        group.first_at = job.ended_at;
    }
    let mut groups: Vec<FailureGroup> = groups.into_values().collect();
    groups.sort_unstable_by_key(|group| Reverse((group.count, group.newest.id)));
    groups
}
