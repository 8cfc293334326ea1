//! The Worker runs attempts and reports their outcomes. It also keeps the processes of the config's workers.

mod attempt;
mod output_log;

use super::messages::{
    CapacityChanged, Done, Drain, Interrupt, JobsWait, LeaseNews, Load, SaveResult, Start,
};
use super::support::{end_process, in_background};
use crate::domain::ids::{JobId, Token};
use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::job::{reply::Progress, result::AttemptResult, state::Outcome};
use crate::domain::{time::brief, uptime::Uptime};
use crate::runner::{Guardians, Live, Orders, Reporter, Runner};
use crate::store::{Result, WorkerStore};
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use attempt::{ReplyRules, run_attempt};
use jiff::tz::TimeZone;
use output_log::output_log;
use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc, time::Duration};
use tokio::sync::watch;

/// How often attempts that take a while have their output and progress saved, and are checked for a cancel.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct WorkerPeers {
    pub results: Recipient<SaveResult>,
    pub capacity: Recipient<CapacityChanged>,
}

pub struct Worker {
    runner: Rc<Runner>,
    store: WorkerStore,
    reply_rules: Rc<RefCell<ReplyRules>>,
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
    live: Rc<RefCell<Live>>,
    saved: Saved,
}

/// The size of the output, and the progress, that the store has.
type Saved = (u64, Progress);

/// From an attempt's own task.
struct AttemptReturned(FinishedAttempt);

impl Message for AttemptReturned {
    type Result = ();
}

impl Running {
    fn has_unsaved_news(&self) -> bool {
        let live = self.live.borrow();
        live.output.total() > self.saved.0 || live.progress != self.saved.1
    }

    /// The first reason to stop stands, except that a lost lease cuts any grace short.
    fn stop(&self, outcome: Outcome) {
        self.orders.send_modify(|orders| {
            orders.stop = orders.stop.filter(|_| outcome != Outcome::Lost).or(Some(outcome))
        });
    }
}

impl Worker {
    pub fn new(
        node_name: String,
        guardians: Guardians,
        store: WorkerStore,
        peers: WorkerPeers,
        metrics: Arc<Metrics>,
    ) -> Self {
        let reporter = Reporter {
            on_change: Box::new(move |worker, capacity| {
                peers.capacity.do_send(CapacityChanged { worker, capacity })
            }),
            troubles: metrics.troubles.clone(),
        };
        Self {
            runner: Rc::new(Runner::new(node_name, guardians, reporter)),
            store,
            reply_rules: Rc::new(RefCell::new(ReplyRules { types: Arc::default(), zone: TimeZone::UTC })),
            dispatcher: peers.results,
            outage: Outage::new("save live output or look for cancels", &metrics.troubles),
            metrics,
            running: HashMap::new(),
            is_interrupted: false,
            is_looking: false,
        }
    }

    /// Saves new output and progress of the attempts that take a while, and stops those that were cancelled.
    fn look(&mut self, ctx: &mut Context<Self>) {
        self.runner.guardians.dismiss_idle();
        self.runner.workers.forget_old_failures();
        let slow = || {
            self.running
                .iter()
                .filter(|(_, attempt)| attempt.began.elapsed() >= LOOK_EVERY || attempt.has_unsaved_news())
        };
        let ids: Vec<JobId> = slow().map(|(_, attempt)| attempt.id).collect();
        if self.is_looking {
            return;
        }
        if ids.is_empty() {
            return self.outage.succeeded();
        }
        let changed = slow().filter(|(_, attempt)| attempt.has_unsaved_news());
        let news: Vec<_> =
            changed.map(|(token, attempt)| (attempt.id, *token, attempt.live.borrow().clone())).collect();
        let store = self.store.clone();
        let looking = async move {
            let cancelled = store.cancelled(&ids).await?;
            Ok((cancelled, save_news(&store, news).await))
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
            for (token, saved) in saved {
                worker.running.entry(token).and_modify(|attempt| attempt.saved = saved);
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
            Outcome::Snoozed => &metrics.snoozed,
        };
        counter.add(1);
        metrics.record(began, matches!(result.outcome, Outcome::Succeeded | Outcome::Snoozed));
        self.metrics.by_type.record_attempt(&job.job_type.name, result.outcome, began.elapsed());
        let (id, name, attempt, took) =
            (job.id.0, job.job_type.name.as_str(), job.attempt, || brief(began.elapsed()));
        let (label, error) = (job.label.as_deref(), result.error.as_deref());
        match (result.outcome, job.tick) {
            (Outcome::Succeeded, Some(tick)) => {
                tracing::info!(job = id, r#type = name, label, %tick, took = took(), "job succeeded")
            }
            // At the info level, the successes of a busy queue would drown the log.
            (Outcome::Succeeded, None) => {
                tracing::debug!(job = id, r#type = name, label, attempt, took = took(), "job succeeded")
            }
            (Outcome::Snoozed, _) => {
                tracing::debug!(job = id, r#type = name, label, attempt, error, "job snoozed")
            }
            (outcome, _) => {
                tracing::warn!(job = id, r#type = name, label, attempt, %outcome, error, "attempt did not succeed");
            }
        }
    }
}

/// Returns what is now saved of each attempt, and the last failure.
async fn save_news(
    store: &WorkerStore,
    news: Vec<(JobId, Token, Live)>,
) -> (Vec<(Token, Saved)>, Result<()>) {
    let (mut saved, mut last_failure) = (Vec::new(), Ok(()));
    for (id, token, Live { output, progress }) in news {
        match store.save_live(id, token, &output, &progress).await {
            Ok(()) => saved.push((token, (output.total(), progress))),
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
        for job in jobs {
            let (orders, obeyed) =
                watch::channel(Orders { deadline: job.job_type.lease.deadline(since), stop: None });
            let running = Running { id: job.id, began, orders, live: Rc::default(), saved: Saved::default() };
            if self.is_interrupted {
                running.stop(Outcome::Interrupted);
            }
            let (runner, live, worker) = (self.runner.clone(), running.live.clone(), ctx.address());
            let (store, rules) =
                (job.job_type.flow.takes_inputs.then(|| self.store.clone()), self.reply_rules.clone());
            self.running.insert(job.token, running);
            actix::spawn(async move {
                let run = async |job: &mut ClaimedJob| {
                    if !job.job_type.logs_output {
                        return runner.run(job, obeyed, &live, None).await;
                    }
                    let (relay, logging) = output_log(job);
                    Box::pin(async { tokio::join!(runner.run(job, obeyed, &live, Some(relay)), logging).0 })
                        .await
                };
                worker.do_send(AttemptReturned(run_attempt(job, store, rules, run).await));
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

impl Handler<Load> for Worker {
    type Result = Done;

    fn handle(&mut self, Load { types, timezone, .. }: Load, _: &mut Context<Self>) -> Done {
        self.runner.workers.load(&types);
        self.reply_rules.replace(ReplyRules { types, zone: timezone });
        Ok(())
    }
}

impl Handler<JobsWait> for Worker {
    type Result = ();

    fn handle(&mut self, JobsWait { worker, job_type, count }: JobsWait, _: &mut Context<Self>) {
        self.runner.workers.grow(&worker, &job_type, count);
    }
}

impl Handler<Drain> for Worker {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, _: Drain, _: &mut Context<Self>) -> Self::Result {
        let runner = self.runner.clone();
        Box::pin(async move {
            runner.workers.end_all().await;
            Ok(())
        })
    }
}
