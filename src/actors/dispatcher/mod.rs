//! The Dispatcher admits inserted rows, gets locks, claims as many jobs as there are free slots, hands them
//! to the Worker, and saves their results.
//!
//! Three activities run side by side, one round of each at a time: upkeep finds work, the exchange saves
//! results and claims plain jobs, and gating claims jobs that have locks or limits.

mod exchange;
mod gating;
mod outlook;
mod upkeep;

use super::messages::*;
use super::support::{Alarm, Driven, Waiters, end_process};
use crate::domain::attempt::{Claimed, Report};
use crate::domain::cluster::Identity;
use crate::domain::ids::ClaimId;
use crate::domain::lease::Uptime;
use crate::store::Store;
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use outlook::Outlook;
use std::{sync::Arc, time::Duration};

/// How long results that cannot be saved, or a store that is away, hold up a node that was told to hurry.
const LAST_EFFORT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct DispatcherPeers {
    pub start: Recipient<Start>,
    pub acquire: Recipient<Acquire>,
    pub keep: Recipient<Keep>,
    pub free_keys: Recipient<FreeKeys>,
    pub forget: Recipient<Forget>,
}

pub struct Dispatcher {
    store: Store,
    node: Arc<Identity>,
    peers: DispatcherPeers,
    metrics: Arc<Metrics>,
    outlook: Outlook,
    /// Results that are not saved yet.
    reports: Vec<Report>,
    /// Slots taken by running attempts, and by claims on their way.
    busy_slots: usize,
    /// Claims that may have committed though their jobs never started.
    doubts: Vec<upkeep::Doubt>,
    upkeep: upkeep::Upkeep,
    exchange: exchange::Exchange,
    gating: gating::Gating,
    claiming: Outage,
    is_draining: bool,
    is_interrupted: bool,
    /// Whether anything has moved since the last survey began.
    has_moved: bool,
    drained: Waiters,
    finished: Waiters,
    alarm: Alarm,
}

impl Dispatcher {
    /// `poll` is the longest pause between two surveys of the queue.
    pub fn new(
        store: Store,
        node: Arc<Identity>,
        peers: DispatcherPeers,
        metrics: Arc<Metrics>,
        poll: Duration,
    ) -> Self {
        Self {
            outlook: Outlook::new(node.clone()),
            store,
            node,
            peers,
            metrics,
            reports: Vec::new(),
            busy_slots: 0,
            doubts: Vec::new(),
            upkeep: upkeep::Upkeep::new(poll),
            exchange: exchange::Exchange::default(),
            gating: gating::Gating::default(),
            claiming: Outage::new("claim jobs or save results"),
            is_draining: false,
            is_interrupted: false,
            has_moved: true,
            drained: Waiters::default(),
            finished: Waiters::default(),
            alarm: Alarm::default(),
        }
    }

    /// Hands over jobs whose claim was sent at `since`, unless the reply took so long that their lease is in doubt.
    fn start(&mut self, jobs: Vec<Claimed>, claim: ClaimId, since: Uptime) {
        if jobs.is_empty() {
            return;
        }
        let holdings = jobs.iter().map(Claimed::holding).collect();
        if jobs.iter().any(|job| since.elapsed() > job.job_type.lease.length() * 2 / 3) {
            self.peers.free_keys.do_send(FreeKeys(holdings));
            return self.doubt(claim);
        }
        self.busy_slots += jobs.len();
        self.metrics.dispatcher.jobs_claimed.add(jobs.len());
        self.peers.keep.do_send(Keep { holdings, since });
        self.peers.start.do_send(Start { jobs, since });
    }

    fn answer_waiters(&mut self) {
        if self.busy_slots > 0 || self.exchange.is_busy || self.gating.is_busy {
            return;
        }
        let patience =
            |report: &Report| if self.is_interrupted { LAST_EFFORT } else { report.job_type.lease.length() };
        let is_settled = self.reports.is_empty() && !self.has_fresh_doubts();
        let gives_up = match self.reports.is_empty() {
            true => self.claiming.length().max(self.upkeep.outage.length()) > LAST_EFFORT,
            false => self.claiming.is_on() && self.reports.iter().all(|it| it.ended.elapsed() > patience(it)),
        };
        if gives_up {
            let unsaved = crate::domain::words::counted(self.reports.len(), "result");
            let problem = format!("the database is away, with {unsaved} not saved");
            self.drained.answer(if self.reports.is_empty() { Ok(()) } else { Err(problem.clone()) });
            self.finished.answer(Err(problem));
        } else if is_settled && self.is_draining {
            self.drained.answer(Ok(()));
        } else if is_settled
            && !self.finished.is_empty()
            && self.upkeep.is_quiet()
            && !self.outlook.has_work_now()
        {
            if self.has_moved {
                self.upkeep.survey_now();
            } else {
                self.finished.answer(Ok(()));
            }
        }
    }
}

impl Actor for Dispatcher {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        end_process("Dispatcher");
    }
}

impl Driven for Dispatcher {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        self.answer_waiters();
        self.exchange_if_due(ctx);
        self.keep_up(ctx);
        self.metrics.dispatcher.backlog.set(self.reports.len());
    }
}

impl Handler<Load> for Dispatcher {
    type Result = Done;

    fn handle(&mut self, Load(types): Load, ctx: &mut Context<Self>) -> Done {
        self.outlook.load(types);
        self.upkeep.survey_now();
        self.advance(ctx);
        Ok(())
    }
}

impl Handler<Woken> for Dispatcher {
    type Result = ();

    fn handle(&mut self, Woken(wake): Woken, ctx: &mut Context<Self>) {
        if wake.survey {
            self.upkeep.survey_now();
        }
        self.outlook.offer(wake.heads);
        self.advance(ctx);
    }
}

impl Handler<Finished> for Dispatcher {
    type Result = ();

    fn handle(&mut self, Finished(report): Finished, ctx: &mut Context<Self>) {
        if !report.gates.is_empty() {
            self.peers.free_keys.do_send(FreeKeys(vec![report.holding()]));
        }
        self.busy_slots -= 1;
        self.reports.push(report);
        self.exchange_if_due(ctx);
    }
}

impl Handler<Drain> for Dispatcher {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, _: Drain, ctx: &mut Context<Self>) -> Self::Result {
        self.is_draining = true;
        let drained = self.drained.join();
        self.advance(ctx);
        drained
    }
}

impl Handler<Finish> for Dispatcher {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, _: Finish, ctx: &mut Context<Self>) -> Self::Result {
        self.has_moved = true;
        let finished = self.finished.join();
        self.advance(ctx);
        finished
    }
}

impl Handler<Interrupt> for Dispatcher {
    type Result = ();

    fn handle(&mut self, _: Interrupt, ctx: &mut Context<Self>) {
        self.is_interrupted = true;
        self.advance(ctx);
    }
}
