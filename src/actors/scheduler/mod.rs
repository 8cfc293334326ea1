//! The Scheduler turns due ticks into jobs. It runs on every node; there is no leader.

mod agenda;
mod setup;

pub use setup::SchedulerSetup;

use super::messages::{Done, Drain, Finish, Load, WorkError};
use super::support::{Alarm, Driven, Waiters, end_process, in_background};
use crate::domain::cluster::{Phase, Registration};
use crate::domain::{clock::Clock, time::Time, uptime::Uptime};
use crate::locks::BackendError;
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use agenda::Agenda;
use std::{sync::Arc, time::Duration};

/// The time between heartbeats. It is also how soon the node notices that the clock was set, or that another
/// node has edited a schedule.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub struct Scheduler {
    setup: SchedulerSetup,
    metrics: Arc<Metrics>,
    agenda: Agenda,
    /// The clock by which ticks are due.
    clock: Clock,
    /// A config that is still to be loaded, and when it arrived.
    to_load: Option<(Load, Uptime)>,
    loaded: Waiters,
    /// `Load` is answered once the ticks up to here are handled.
    loaded_at: Time,
    next_heartbeat: Uptime,
    /// The store's count of edits at the last heartbeat.
    schedule_edits: Option<i64>,
    is_busy: bool,
    registering: Outage,
    firing: Outage,
    alarm: Alarm,
}

impl Scheduler {
    pub fn new(setup: SchedulerSetup, metrics: Arc<Metrics>) -> Self {
        Self {
            setup,
            metrics,
            agenda: Agenda::default(),
            clock: Clock::default(),
            to_load: None,
            loaded: Waiters::default(),
            loaded_at: Time::default(),
            next_heartbeat: Uptime::default(),
            schedule_edits: None,
            is_busy: false,
            registering: Outage::new("register this node"),
            firing: Outage::new("fire ticks"),
            alarm: Alarm::default(),
        }
    }

    /// Runs one call to the stores. There is never a second at the same time, so a reload cannot cross a firing.
    /// `then` gets the result, and the time at which the call began.
    fn call<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = Result<T, BackendError>> + 'static,
        then: impl FnOnce(&mut Self, Result<T, WorkError>, Uptime) + 'static,
    ) {
        let began = Uptime::now();
        self.is_busy = true;
        in_background(ctx, work, move |scheduler, result, ctx| {
            scheduler.is_busy = false;
            scheduler.metrics.scheduler.record(began, result.is_ok());
            let result = result.map_err(|error| WorkError::Backend(error.into()));
            if let Err(error) = &result {
                scheduler.loaded.answer(Err(error.clone()));
            }
            then(scheduler, result, began);
            if !scheduler.registering.is_on() && !scheduler.firing.is_on() {
                scheduler.metrics.scheduling.note();
            }
            scheduler.advance(ctx);
        });
    }

    fn load(&mut self, config: Load, asked: Uptime, ctx: &mut Context<Self>) {
        let (setup, loading) = (self.setup.clone(), config.clone());
        self.call(ctx, async move { setup.load(&loading, asked).await }, move |scheduler, result, began| {
            scheduler.registering.note(&result);
            let Ok(loaded) = result else {
                // It is tried again, unless a newer config has arrived meanwhile.
                scheduler.to_load.get_or_insert((config, asked));
                return;
            };
            scheduler.clock.observe(loaded.now, began);
            scheduler.loaded_at = loaded.now;
            // The phase may have changed during the call.
            let phase = scheduler.setup.registration.phase;
            scheduler.setup.registration = Registration { phase, ..loaded.registration };
            scheduler.agenda = Agenda::new(loaded.cursors);
        });
    }

    fn heartbeat(&mut self, ctx: &mut Context<Self>) {
        let setup = self.setup.clone();
        self.next_heartbeat = Uptime::now() + HEARTBEAT;
        self.call(ctx, async move { setup.heartbeat().await }, |scheduler, result, began| {
            scheduler.registering.note(&result);
            let Ok(pulse) = result else {
                scheduler.next_heartbeat = Uptime::default();
                return;
            };
            if let Some(now) = pulse.now {
                scheduler.clock.observe(now, began);
            }
            let edits_before = scheduler.schedule_edits.replace(pulse.schedule_edits);
            if edits_before.is_some_and(|before| before != pulse.schedule_edits) {
                scheduler.agenda.make_all_due();
            } else {
                scheduler.agenda.make_yielded_due();
            }
        });
    }

    fn fire(&mut self, ctx: &mut Context<Self>) {
        let setup = self.setup.clone();
        let cursors = self.agenda.take_due(self.clock.now());
        let names: Vec<String> = cursors.iter().map(|cursor| cursor.name.clone()).collect();
        self.call(ctx, async move { setup.fire(cursors).await }, move |scheduler, result, began| {
            scheduler.firing.note(&result);
            let Ok(fired) = result else { return scheduler.agenda.make_due(names) };
            scheduler.clock.observe(fired.now, began);
            let metrics = &scheduler.metrics.scheduler;
            metrics.ticks_fired.add(fired.lateness.len());
            metrics.ticks_skipped.add(fired.skipped as usize);
            for lateness in fired.lateness {
                metrics.lateness_p99_ms.record(lateness);
            }
            for (name, progress) in names.into_iter().zip(fired.progress) {
                scheduler.agenda.reschedule(name, progress);
            }
        });
    }

    /// A node never goes back to an earlier phase. The other nodes hear of the new one at once.
    fn enter(&mut self, phase: Phase, ctx: &mut Context<Self>) -> Done {
        self.setup.registration.phase = phase.max(self.setup.registration.phase);
        self.next_heartbeat = Uptime::default();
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
        if self.is_busy {
            return;
        }
        let next_tick = self.agenda.next().filter(|_| self.setup.registration.phase == Phase::Active);
        self.metrics.scheduler.backlog.set(self.agenda.count_due(self.clock.now()));
        if self.to_load.is_none() && next_tick.is_none_or(|tick| tick > self.loaded_at) {
            self.loaded.answer(Ok(()));
        }
        let register_at = if self.to_load.is_some() { Uptime::default() } else { self.next_heartbeat };
        let register_at = register_at.max(self.registering.retry_at());
        let fire_at = next_tick.map(|tick| self.clock.uptime_at(tick).max(self.firing.retry_at()));
        if register_at.has_passed() {
            match self.to_load.take() {
                Some((config, asked)) => self.load(config, asked, ctx),
                None => self.heartbeat(ctx),
            }
        } else if fire_at.is_some_and(Uptime::has_passed) {
            self.fire(ctx);
        } else {
            self.advance_at(fire_at.map_or(register_at, |at| at.min(register_at)), ctx);
        }
    }
}

impl Handler<Load> for Scheduler {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, config: Load, ctx: &mut Context<Self>) -> Self::Result {
        self.to_load = Some((config, Uptime::now()));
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
