//! Flows, and the steps that these tests share.

mod declared;
mod ends;
mod pruning;
mod replies;
mod retries;
mod size;

use super::fixture::*;
use crate::domain::flow::report::FlowReport;
use crate::domain::ids::FlowId;
use crate::domain::job::{children::read_children, request::RequestReader};
use crate::store::{Enqueued, Result};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

impl Fixture {
    /// `jobs` is the body of `POST /v1/jobs`.
    async fn try_post(&self, jobs: Value) -> Result<Vec<Enqueued>> {
        let zone = TimeZone::UTC;
        let mut reader = RequestReader::new(&self.types, &zone);
        let requests: Vec<_> = serde_json::from_str(&jobs.to_string()).unwrap();
        let jobs: Vec<NewJob> = requests.into_iter().map(|request| reader.read(request).unwrap()).collect();
        self.ops.enqueue(|| jobs.iter().cloned(), |_| ()).await
    }

    async fn post<const N: usize>(&self, jobs: Value) -> [JobId; N] {
        let enqueued = self.try_post(jobs).await.unwrap();
        Vec::from_iter(enqueued.iter().map(|job| job.id)).try_into().unwrap()
    }

    async fn waiter_for(&self, job: JobId) -> JobId {
        self.post::<1>(json!([{"type": "waiter", "after": [job]}])).await[0]
    }

    /// Saves a success whose reply has this `enqueue`.
    async fn reply(&self, job: &ClaimedJob, enqueue: Value) {
        let requests = Vec::from_iter(enqueue.as_array().unwrap().iter().map(Value::to_string));
        let children = read_children(&requests, &job.job_type, &self.types, &TimeZone::UTC).unwrap();
        let claimer = Claimer { node: &self.node.identity, claim: ClaimId::random() };
        let result = [FinishedAttempt { children, ..finished(job, success()) }];
        self.dispatcher.complete_and_claim(&result, &[], claimer).await.unwrap();
    }

    /// Runs jobs until none can start, and fails those of the type `failing`. Returns the types in the order of starts.
    async fn run_all(&self, failing: &str) -> Vec<String> {
        let mut ran = Vec::new();
        while let jobs = self.claim(512).await
            && !jobs.is_empty()
        {
            let result = |job: &ClaimedJob| {
                if job.job_type.name == failing { AttemptResult::failed("no") } else { success() }
            };
            self.finish_all(jobs.iter().map(|job| (job, result(job)))).await;
            ran.extend(jobs.iter().map(|job| job.job_type.name.clone()));
        }
        ran
    }

    /// All that the Reaper does for flows.
    async fn repair_flows(&self) {
        for state in [State::Pending, State::Failed, State::Cancelled, State::Skipped] {
            self.reaper.repair_steps(state, JobId(0)).await.unwrap();
        }
        while self.reaper.settle_left_over(JobId(0)).await.unwrap().is_some() {}
        self.reaper.repair_lines("").await.unwrap();
    }

    async fn flow(&self, first: JobId) -> FlowReport {
        self.ops.flow(FlowId::of(first), &Default::default(), 100).await.unwrap().unwrap()
    }

    /// A job's state, then its reason and detail.
    async fn standing(&self, id: JobId) -> String {
        let job = self.job(id).await;
        format!("{} {}", job.state, job.note()).trim_end().to_owned()
    }

    async fn retry(&self, ids: &[JobId]) {
        assert_eq!(self.ops.retry(ids, &ById, false, false).await.unwrap().refused, []);
    }

    async fn cancel(&self, id: JobId) {
        assert_eq!(self.ops.cancel(&[id], &ById, false).await.unwrap().done, [id]);
    }
}

fn skipped_for(job: JobId, job_type: &str, fate: &str) -> String {
    format!("skipped upstream: it waited for job {job} ({job_type}), which {fate}")
}

/// `length` jobs of the type `a`, each after the one before.
fn chain(length: usize) -> Value {
    let link = |number: usize| {
        let after = Vec::from_iter(number.checked_sub(1).map(|earlier| earlier.to_string()));
        json!({"type": "a", "ref": number.to_string(), "after": after})
    };
    (0..length).map(link).collect()
}
