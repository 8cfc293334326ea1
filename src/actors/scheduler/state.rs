//! What the Scheduler's activities share.

use super::activities::{Firing, Registering, RuntimeFiring};
use super::{agenda::Agenda, setup::SchedulerSetup};
use crate::actors::messages::WorkError;
use crate::actors::support::{Alarm, Driven, Waiters, in_background};
use crate::domain::{clock::Clock, cluster::Phase, time::Time, uptime::Uptime};
use crate::locks::BackendError;
use crate::{store::TickCounts, telemetry::Metrics};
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
    pub(super) runtime: RuntimeFiring,
    /// `Load` is answered once the ticks up to here are handled.
    pub(super) loaded_at: Time,
    pub(super) loaded: Waiters,
    pub(super) alarm: Alarm,
}

impl Scheduler {
    pub fn new(setup: SchedulerSetup, metrics: Arc<Metrics>) -> Self {
        Self {
            setup,
            agenda: Agenda::default(),
            clock: Clock::default(),
            registering: Registering::new(&metrics.troubles),
            firing: Firing::new(&metrics.troubles),
            runtime: RuntimeFiring::new(&metrics.troubles),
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
            if !scheduler.registering.is_failing()
                && !scheduler.firing.is_failing()
                && !scheduler.runtime.outage.is_on()
            {
                scheduler.metrics.scheduling.note();
            }
            scheduler.advance(ctx);
        });
    }

    pub(super) fn count_ticks(&self, TickCounts { lateness, skipped }: TickCounts) {
        let metrics = &self.metrics.scheduler;
        metrics.ticks_fired.add(lateness.len());
        metrics.ticks_skipped.add(skipped as usize);
        for late in lateness {
            metrics.lateness_p99_ms.record(late);
        }
    }

    pub(super) fn fail_load(&mut self, error: WorkError) {
        self.loaded.answer(Err(error));
    }

    /// `None` if there is none, or the node fires no more.
    pub(super) fn next_tick(&self) -> Option<Time> {
        self.agenda.next().filter(|_| self.setup.registration.phase == Phase::Active)
    }
}
