//! The Scheduler's messages.

use super::state::Scheduler;
use super::{firing, registering, runtime};
use crate::actors::messages::{Done, Drain, Finish, Load};
use crate::actors::support::{Alarm, Driven, end_process};
use crate::domain::{cluster::Phase, uptime::Uptime};
use actix::prelude::*;

impl Scheduler {
    /// A node never goes back to an earlier phase. The other nodes hear of the new one at once.
    fn enter(&mut self, phase: Phase, ctx: &mut Context<Self>) {
        self.setup.registration.phase = phase.max(self.setup.registration.phase);
        self.registering.next_heartbeat = Uptime::default();
        self.advance(ctx);
    }
}

impl Actor for Scheduler {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        end_process("Scheduler");
    }
}

impl Driven for Scheduler {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        self.metrics.scheduler.backlog.set(self.agenda.count_due(self.clock.now()));
        let is_caught_up =
            !self.firing.is_busy() && self.next_tick().is_none_or(|tick| tick > self.loaded_at);
        if is_caught_up && self.registering.has_loaded_all() {
            self.loaded.answer(self.firing.refusal.take().map_or(Ok(()), Err));
        }
        registering::run_if_due(self, ctx);
        firing::run_if_due(self, ctx);
        runtime::run_if_due(self, ctx);
    }
}

impl Handler<Load> for Scheduler {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, config: Load, ctx: &mut Context<Self>) -> Self::Result {
        self.registering.to_load = Some((config, Uptime::now()));
        let loaded = self.loaded.join();
        self.advance(ctx);
        loaded
    }
}

impl Handler<Finish> for Scheduler {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, _: Finish, ctx: &mut Context<Self>) -> Self::Result {
        let caught_up = self.runtime.caught_up.join();
        self.runtime.next_look = Uptime::default();
        self.enter(Phase::Finishing, ctx);
        caught_up
    }
}

impl Handler<Drain> for Scheduler {
    type Result = Done;

    fn handle(&mut self, _: Drain, ctx: &mut Context<Self>) -> Done {
        self.enter(Phase::Draining, ctx);
        Ok(())
    }
}
