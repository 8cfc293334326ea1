//! What the Scheduler's activities share, and its messages.

use super::firing::{self, Firing};
use super::registering::{self, Registering};
use super::{agenda::Agenda, setup::SchedulerSetup};
use crate::actors::messages::{Done, Drain, Finish, Load, WorkError};
use crate::actors::support::{Alarm, Driven, Waiters, end_process, in_background};
use crate::domain::{clock::Clock, cluster::Phase, time::Time, uptime::Uptime};
use crate::locks::BackendError;
use crate::telemetry::Metrics;
use actix::prelude::*;
use std::sync::Arc;

pub struct Scheduler {
    pub(super) setup: SchedulerSetup,
    pub(super) metrics: Arc<Metrics>,
    pub(super) agenda: Agenda,
    /// The clock by which ticks are due.
    pub(super) clock: Clock,
    pub(super) registering: Registering,
    pub(super) firing: Firing,
    /// `Load` is answered once the ticks up to here are handled.
    pub(super) loaded_at: Time,
    loaded: Waiters,
    alarm: Alarm,
}

impl Scheduler {
    pub fn new(setup: SchedulerSetup, metrics: Arc<Metrics>) -> Self {
        Self {
            setup,
            agenda: Agenda::default(),
            clock: Clock::default(),
            registering: Registering::new(&metrics.troubles),
            firing: Firing::new(&metrics.troubles),
            loaded_at: Time::default(),
            loaded: Waiters::default(),
            alarm: Alarm::default(),
            metrics,
        }
    }

    /// Runs one call to the stores. `then` gets the result, and the time at which the call began.
    pub(super) fn call<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = Result<T, BackendError>> + 'static,
        then: impl FnOnce(&mut Self, Result<T, WorkError>, Uptime) + 'static,
    ) {
        let began = Uptime::now();
        in_background(ctx, work, move |scheduler, result, ctx| {
            scheduler.metrics.scheduler.record(began, result.is_ok());
            let result = result.map_err(|error| WorkError::Backend(error.into()));
            if let Err(error) = &result {
                scheduler.fail_load(error.clone());
            }
            then(scheduler, result, began);
            if !scheduler.registering.is_failing() && !scheduler.firing.is_failing() {
                scheduler.metrics.scheduling.note();
            }
            scheduler.advance(ctx);
        });
    }

    pub(super) fn fail_load(&mut self, error: WorkError) {
        self.loaded.answer(Err(error));
    }

    /// `None` if there is none, or the node fires no more.
    pub(super) fn next_tick(&self) -> Option<Time> {
        self.agenda.next().filter(|_| self.setup.registration.phase == Phase::Active)
    }

    /// A node never goes back to an earlier phase. The other nodes hear of the new one at once.
    fn enter(&mut self, phase: Phase, ctx: &mut Context<Self>) -> Done {
        self.setup.registration.phase = phase.max(self.setup.registration.phase);
        self.registering.next_heartbeat = Uptime::default();
        self.advance(ctx);
        Ok(())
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
    type Result = Done;

    fn handle(&mut self, _: Finish, ctx: &mut Context<Self>) -> Done {
        self.enter(Phase::Finishing, ctx)
    }
}

impl Handler<Drain> for Scheduler {
    type Result = Done;

    fn handle(&mut self, _: Drain, ctx: &mut Context<Self>) -> Done {
        self.enter(Phase::Draining, ctx)
    }
}
