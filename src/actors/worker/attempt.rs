//! What comes before and after an attempt in a flow: reading its inputs, and making jobs of its reply.

use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::job::{children::read_children, job_type::JobTypes, new_job::NewJob};
use crate::domain::job::{result::AttemptResult, state::Outcome};
use crate::domain::uptime::Uptime;
use crate::store::WorkerStore;
use jiff::tz::TimeZone;
use std::{cell::RefCell, rc::Rc, sync::Arc};

/// The types that a reply may enqueue, and the zone of its times. A reload changes them for running attempts too.
#[derive(Clone)]
pub struct ReplyRules {
    pub types: Arc<JobTypes>,
    pub zone: TimeZone,
}

/// `store` is set if the job takes inputs.
pub async fn run_attempt(
    mut job: ClaimedJob,
    store: Option<WorkerStore>,
    rules: Rc<RefCell<ReplyRules>>,
    run: impl AsyncFnOnce(&mut ClaimedJob) -> AttemptResult,
) -> FinishedAttempt {
    let began = Uptime::now();
    let inputs = match store {
        Some(store) => Box::pin(store.inputs(&job)).await.map(Some),
        None => Ok(None),
    };
    let mut result = match inputs {
        Ok(inputs) => {
            job.inputs = inputs;
            run(&mut job).await
        }
        Err(error) => AttemptResult::unstarted(format!("cannot read its inputs: {error}")),
    };
    // The result may wait a while to be saved, and these are no longer needed.
    (job.payload, job.inputs) = (String::new(), None);
    let (finished, took) = (Uptime::now(), began.elapsed());
    match children_of(&job, std::mem::take(&mut result.enqueue), &rules).await {
        Ok(children) => FinishedAttempt { job, result, children, finished, took },
        Err(error) => {
            let result = AttemptResult { retry: None, ..result.overruled(Outcome::Failed, error) };
            FinishedAttempt { job, result, children: Vec::new(), finished, took }
        }
    }
}

/// Many jobs take too long to check on the actors' thread.
async fn children_of(
    job: &ClaimedJob,
    requests: Vec<String>,
    rules: &RefCell<ReplyRules>,
) -> Result<Vec<NewJob>, String> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let (parent, ReplyRules { types, zone }) = (job.job_type.clone(), rules.borrow().clone());
    let reading = tokio::task::spawn_blocking(move || read_children(&requests, &parent, &types, &zone));
    reading.await.map_err(|error| format!("cannot read the reply's `enqueue`: {error}"))?
}
