//! The Worker runs attempts and reports their outcomes.

use super::messages::{Interrupt, LeaseNews, SaveResult, Start};
use super::support::{end_process, in_background};
use crate::domain::ids::{JobId, Token};
use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::job::{output::Output, result::AttemptResult, state::Outcome};
use crate::domain::{time::brief, uptime::Uptime};
use crate::runner::{Orders, Runner};
use crate::store::{Result, WorkerStore};
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc, time::Duration};
use tokio::sync::watch;

/// How often attempts that take a while have their output saved, and are checked for a cancel.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Worker {
    runner: Rc<Runner>,
    store: WorkerStore,
    dispatcher: Recipient<SaveResult>,
    metrics: Arc<Metrics>,
    running: HashMap<Token, Running>,
    is_interrupted: bool,
    is_looking: bool,
    outage: Outage,
}

struct Running {
    id: JobId,
    began: Uptime,
    orders: watch::Sender<Orders>,
    output: Rc<RefCell<Output>>,
    saved_bytes: u64,
}

/// From an attempt's own task.
struct AttemptReturned(FinishedAttempt);

impl Message for AttemptReturned {
    type Result = ();
}

impl Running {
    /// The first reason to stop stands, except that a lost lease cuts any grace short.
    fn stop(&self, outcome: Outcome) {
        self.orders.send_modify(|orders| {
            orders.stop = orders.stop.filter(|_| outcome != Outcome::Lost).or(Some(outcome))
        });
    }
}

impl Worker {
    pub fn new(
        runner: Runner,
        store: WorkerStore,
        dispatcher: Recipient<SaveResult>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            runner: Rc::new(runner),
            store,
            dispatcher,
            outage: Outage::new("save live output or look for cancels", &metrics.troubles),
            metrics,
            running: HashMap::new(),
            is_interrupted: false,
            is_looking: false,
        }
    }

    /// Saves new output of the attempts that take a while, and stops those that were cancelled.
    fn look(&mut self, ctx: &mut Context<Self>) {
        self.runner.guardians.dismiss_idle();
        let slow = || self.running.iter().filter(|(_, attempt)| attempt.began.elapsed() >= LOOK_EVERY);
        let ids: Vec<JobId> = slow().map(|(_, attempt)| attempt.id).collect();
        if self.is_looking {
            return;
        }
        if ids.is_empty() {
            return self.outage.succeeded();
        }
        let grown = slow().filter(|(_, attempt)| attempt.output.borrow().total() > attempt.saved_bytes);
        let outputs: Vec<_> =
            grown.map(|(token, attempt)| (attempt.id, *token, attempt.output.borrow().clone())).collect();
        let store = self.store.clone();
        let looking = async move {
            let cancelled = store.cancelled(&ids).await?;
            Ok((cancelled, save_outputs(&store, outputs).await))
        };
        self.is_looking = true;
        in_background(ctx, looking, |worker, looked: Result<_>, _| {
            worker.is_looking = false;
            let (cancelled, (saved, saving)) =
                looked.unwrap_or_else(|error| (Vec::new(), (Vec::new(), Err(error))));
            worker.outage.note(&saving);
            for attempt in cancelled.iter().filter_map(|token| worker.running.get(token)) {
                attempt.stop(Outcome::Cancelled);
            }
            for (token, bytes) in saved {
                worker.running.entry(token).and_modify(|attempt| attempt.saved_bytes = bytes);
            }
        });
    }

    fn count_and_log(&self, job: &ClaimedJob, result: &AttemptResult, began: Uptime) {
        let metrics = &self.metrics.worker;
        let counter = match result.outcome {
            Outcome::Succeeded => &metrics.succeeded,
            Outcome::Failed => &metrics.failed,
            Outcome::TimedOut => &metrics.timed_out,
            Outcome::Lost => &metrics.lost,
            Outcome::Interrupted => &metrics.interrupted,
            Outcome::Cancelled => &metrics.cancelled,
        };
        counter.add(1);
        metrics.record(began, result.outcome == Outcome::Succeeded);
        self.metrics.by_type.record_attempt(&job.job_type.name, result.outcome, began.elapsed());
        let (id, name, attempt, took) =
            (job.id.0, job.job_type.name.as_str(), job.attempt, || brief(began.elapsed()));
        match (result.outcome, job.tick) {
            (Outcome::Succeeded, Some(tick)) => {
                tracing::info!(job = id, r#type = name, %tick, took = took(), "job succeeded")
            }
            // At the info level, the successes of a busy queue would drown the log.
            (Outcome::Succeeded, None) => {
                tracing::debug!(job = id, r#type = name, attempt, took = took(), "job succeeded")
            }
            (outcome, _) => {
                tracing::warn!(job = id, r#type = name, attempt, %outcome, error = result.error, "attempt did not succeed");
            }
        }
    }
}

/// Returns how much of each attempt's output is now saved, and the last failure.
async fn save_outputs(
    store: &WorkerStore,
    outputs: Vec<(JobId, Token, Output)>,
) -> (Vec<(Token, u64)>, Result<()>) {
    let (mut saved, mut last_failure) = (Vec::new(), Ok(()));
    for (id, token, output) in outputs {
        match store.save_output(id, token, &output).await {
            Ok(()) => saved.push((token, output.total())),
            Err(error) if error.concerns_rows() => last_failure = Err(error),
            Err(error) => return (saved, Err(error)),
        }
    }
    (saved, last_failure)
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(LOOK_EVERY, Self::look);
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        end_process("Worker");
    }
}

impl Handler<Start> for Worker {
    type Result = ();

    fn handle(&mut self, Start { jobs, since }: Start, ctx: &mut Context<Self>) {
        let began = Uptime::now();
        for mut job in jobs {
            let (orders, obeyed) =
                watch::channel(Orders { deadline: job.job_type.lease.deadline(since), stop: None });
            let running = Running { id: job.id, began, orders, output: Rc::default(), saved_bytes: 0 };
            if self.is_interrupted {
                running.stop(Outcome::Interrupted);
            }
            let (runner, output, worker) = (self.runner.clone(), running.output.clone(), ctx.address());
            self.running.insert(job.token, running);
            actix::spawn(async move {
                let result = runner.run(&mut job, obeyed, &output).await;
                // The result may wait a while to be saved, and the payload is no longer needed.
                job.payload = String::new();
                worker.do_send(AttemptReturned(FinishedAttempt { job, result, finished: Uptime::now() }));
            });
        }
        self.metrics.worker.backlog.set(self.running.len());
    }
}

impl Handler<AttemptReturned> for Worker {
    type Result = ();

    fn handle(&mut self, AttemptReturned(attempt): AttemptReturned, _: &mut Context<Self>) {
        if let Some(running) = self.running.remove(&attempt.job.token).filter(|_| attempt.result.has_started)
        {
            self.count_and_log(&attempt.job, &attempt.result, running.began);
        }
        self.metrics.worker.backlog.set(self.running.len());
        self.dispatcher.do_send(SaveResult(attempt));
    }
}

impl Handler<LeaseNews> for Worker {
    type Result = ();

    fn handle(&mut self, LeaseNews { token, deadline }: LeaseNews, _: &mut Context<Self>) {
        match (self.running.get(&token), deadline) {
            (Some(attempt), Some(deadline)) => {
                attempt.orders.send_modify(|orders| orders.deadline = deadline)
            }
            (Some(attempt), None) => attempt.stop(Outcome::Lost),
            (None, _) => {}
        }
    }
}

impl Handler<Interrupt> for Worker {
    type Result = ();

    fn handle(&mut self, _: Interrupt, _: &mut Context<Self>) {
        self.is_interrupted = true;
        for attempt in self.running.values() {
            attempt.stop(Outcome::Interrupted);
        }
    }
}
