//! The Reaper recovers jobs whose lease ran out, prunes history in small batches, and notices overdue
//! types. One node at a time, under a lock.

mod round;

pub use round::ReaperSetup;

use super::messages::{Done, Sweep};
use super::support::{Alarm, Driven, Waiters, end_process, in_background};
use crate::domain::lease::Uptime;
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use round::Round;
use std::sync::Arc;

pub struct Reaper {
    /// Away while a round runs.
    round: Option<Round>,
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
            round: Some(Round::new(setup)),
            next_round: Uptime::default(),
            swept: Waiters::default(),
            outage: Outage::new("recover or prune jobs"),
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
        let Some(mut round) = self.round.take() else { return };
        let began = Uptime::now();
        in_background(ctx, async move { (round.run().await, round) }, move |reaper, (next, round), ctx| {
            reaper.round = Some(round);
            reaper.outage.note(&next);
            reaper.metrics.reaper.record(began, next.is_ok());
            reaper.next_round =
                next.as_ref().map_or(reaper.outage.retry_at(), |pause| Uptime::now() + *pause);
            reaper.swept.answer(next.map(drop).map_err(|error| error.to_string()));
            reaper.advance(ctx);
        });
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
