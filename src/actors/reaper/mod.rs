//! The Reaper recovers jobs whose lease ran out, prunes history in small batches, and notices overdue
//! types. It runs on every node, and recovers and prunes under a lock, so that only one does at a time.

mod chores;
mod overdue;
mod pruning;
mod recovery;
mod repairs;
mod setup;

pub use setup::ReaperSetup;

use super::messages::{Done, Sweep, WorkError};
use super::support::{Alarm, Driven, Waiters, end_process, in_background};
use crate::domain::uptime::Uptime;
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use chores::Chores;
use std::sync::Arc;

pub struct Reaper {
    /// `None` while a round has them.
    chores: Option<Chores>,
    metrics: Arc<Metrics>,
    next_round: Uptime,
    swept: Waiters,
    outage: Outage,
    alarm: Alarm,
}

impl Reaper {
    pub fn new(setup: ReaperSetup) -> Self {
        Self {
            metrics: setup.metrics.clone(),
            outage: Outage::new("look for jobs to recover", &setup.metrics.troubles),
            chores: Some(Chores::new(setup)),
            next_round: Uptime::default(),
            swept: Waiters::default(),
            alarm: Alarm::default(),
        }
    }
}

impl Actor for Reaper {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.advance(ctx);
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        end_process("Reaper");
    }
}

impl Driven for Reaper {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        if !self.next_round.has_passed() {
            return self.advance_at(self.next_round, ctx);
        }
        let Some(mut chores) = self.chores.take() else { return };
        let began = Uptime::now();
        in_background(
            ctx,
            async move { (chores.run_round().await, chores) },
            move |reaper, (next, chores), ctx| {
                reaper.chores = Some(chores);
                reaper.outage.note(&next);
                reaper.metrics.reaper.record(began, next.as_ref().is_ok_and(|round| round.failure.is_none()));
                reaper.next_round =
                    next.as_ref().map_or(reaper.outage.retry_at(), |round| Uptime::now() + round.pause);
                let failure = next.map_or_else(Some, |round| round.failure);
                reaper.swept.answer(failure.map_or(Ok(()), |error| Err(WorkError::Backend(error.into()))));
                reaper.advance(ctx);
            },
        );
    }
}

impl Handler<Sweep> for Reaper {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, _: Sweep, ctx: &mut Context<Self>) -> Self::Result {
        self.next_round = Uptime::default();
        let swept = self.swept.join();
        self.advance(ctx);
        swept
    }
}
