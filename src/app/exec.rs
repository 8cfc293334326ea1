//! `cronce exec`: one attempt, by the runner that a node uses, with no store.

use super::error::{AppError, Result};
use super::process::{exit_on_panic, host_name};
use crate::config::Config;
use crate::domain::ids::{Fence, JobId, Token, random_uuid};
use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::job::{children::read_children, inputs::Inputs, job_type::JobTypes, new_job::NewJob};
use crate::domain::job::{state::Counts, state::Outcome, worker::Capacity};
use crate::domain::{time::Time, uptime::Uptime};
use crate::runner::{Guardians, Orders, OutputRelay, Reporter, Runner, children::Children};
use std::{convert::Infallible, rc::Rc, time::Duration};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// There is no lease to lose.
const LONGEST_RUN: Duration = Duration::from_secs(365 * 86_400);

pub async fn run(
    config: &Config,
    job: NewJob,
    tick: Option<Time>,
    relay: Option<OutputRelay>,
) -> Result<FinishedAttempt> {
    exit_on_panic();
    let host = config.node.host.clone().unwrap_or_else(host_name);
    let (capacity, capacity_news) = watch::channel(Capacity::default());
    let reporter = Reporter {
        on_change: Box::new(move |_, new| drop(capacity.send_replace(new))),
        troubles: Default::default(),
    };
    let runner = Runner::new(format!("{host}-exec"), Guardians::new(Children::adopt()?, None), reporter);
    let orders = watch::Sender::new(Orders { deadline: Uptime::now() + LONGEST_RUN, stop: None });
    let attempting = async {
        let mut job = claimed(job, tick)?;
        start_worker(&runner, &job, capacity_news, orders.subscribe()).await?;
        let began = Uptime::now();
        let mut result = runner.run(&mut job, orders.subscribe(), &Rc::default(), relay).await;
        if orders.borrow().stop.is_some() && result.outcome != Outcome::Succeeded {
            result.error = Some("stopped by a signal".to_owned());
        }
        let requests = std::mem::take(&mut result.enqueue);
        let (result, children) =
            match read_children(&requests, &job.job_type, &config.types, &config.timezone) {
                Ok(children) => (result, children),
                Err(error) => (result.overruled(Outcome::Failed, error), Vec::new()),
            };
        Ok(FinishedAttempt { job, result, children, finished: Uptime::now(), took: began.elapsed() })
    };
    let attempted = tokio::select! {
        biased;
        listening = stop_on_signals(&orders) => listening.map(|never| match never {}).map_err(AppError::from),
        attempted = attempting => attempted,
    };
    runner.workers.end_all().await;
    attempted
}

/// The job gets the id 0, which no stored job has.
fn claimed(job: NewJob, tick: Option<Time>) -> Result<ClaimedJob> {
    let payload = job.payload.as_str().to_owned();
    let inputs = job.job_type.flow.takes_inputs.then(|| Inputs::new(&payload, Counts::default()));
    Ok(ClaimedJob {
        id: JobId(0),
        token: Token::random(),
        attempt: 1,
        attempts_spent: 1,
        snoozes: 0,
        label: job.label,
        fence: Fence::default(),
        inputs: inputs.transpose().map_err(std::io::Error::from)?.map(Inputs::finish),
        payload_bytes: payload.len(),
        payload,
        due_at: jiff::Timestamp::now().into(),
        idempotency_key: random_uuid(),
        webhook_id: None,
        tick,
        schedule_key: None,
        flow: None,
        gates: Vec::new(),
        has_follow_up: false,
        job_type: job.job_type,
    })
}

/// If the job needs a worker's process, returns once one is ready.
async fn start_worker(
    runner: &Runner,
    ClaimedJob { job_type, .. }: &ClaimedJob,
    mut capacity: watch::Receiver<Capacity>,
    mut orders: watch::Receiver<Orders>,
) -> Result {
    let Some(worker) = job_type.worker() else { return Ok(()) };
    runner.workers.load(&JobTypes::from([(job_type.name.clone(), job_type.clone())]));
    runner.workers.grow(&worker.name, &job_type.name, 1);
    let failure = tokio::select! {
        Ok(capacity) = capacity.wait_for(|it| it.usable > 0 || it.failure.is_some()) => capacity.failure.clone(),
        _ = orders.changed() => Some("it was interrupted".to_owned()),
    };
    failure.map_or(Ok(()), |cause| {
        Err(AppError::Failed(format!("cannot start the worker {}: {cause}", worker.name)))
    })
}

/// The first signal allows `kill_grace`, and the second does not.
async fn stop_on_signals(orders: &watch::Sender<Orders>) -> std::io::Result<Infallible> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    loop {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        orders.send_modify(|it| {
            it.stop = Some(if it.stop.is_none() { Outcome::Interrupted } else { Outcome::Lost })
        });
    }
}
