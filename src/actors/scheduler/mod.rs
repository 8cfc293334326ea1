//! The Scheduler turns due ticks into jobs. It runs on every node; there is no leader.

mod agenda;
mod steps;

use super::messages::{Done, Drain, Finish, Load};
use super::support::{Alarm, Driven, Waiters, end_process, in_background};
use crate::domain::clock::Clock;
use crate::domain::cluster::Phase;
use crate::domain::job_type::JobTypes;
use crate::domain::{lease::Uptime, time::Time};
use crate::locks::{LockError, Redis};
use crate::store::{Registration, Store};
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use agenda::Agenda;
use std::{sync::Arc, time::Duration};
use steps::Steps;

/// Also how soon a clock that was set, or a schedule that another node edited, is noticed.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub struct Scheduler {
    steps: Steps,
    metrics: Arc<Metrics>,
    agenda: Agenda,
    clock: Clock,
    to_load: Option<(Arc<JobTypes>, Uptime)>,
    loaded: Waiters,
    /// `Load` is answered once the ticks up to here are handled.
    loaded_at: Time,
    next_heartbeat: Uptime,
    schedule_edits: Option<i64>,
    is_busy: bool,
    registering: Outage,
    firing: Outage,
    alarm: Alarm,
}

impl Scheduler {
    /// `redis` is set where hosts share nothing else.
    pub fn new(
        store: Store,
        redis: Option<Redis>,
        registration: Registration,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            steps: Steps { store, redis, registration },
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

    /// One step at a time, so that a reload cannot cross a firing.
    fn step<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = Result<T, LockError>> + 'static,
        then: impl FnOnce(&mut Self, Result<T, LockError>, Uptime) + 'static,
    ) {
        let began = Uptime::now();
        self.is_busy = true;
        in_background(ctx, work, move |scheduler, result, ctx| {
            scheduler.is_busy = false;
            scheduler.metrics.scheduler.record(began, result.is_ok());
            result
                .as_ref()
                .err()
                .into_iter()
                .for_each(|error| scheduler.loaded.answer(Err(error.to_string())));
            then(scheduler, result, began);
            if !scheduler.registering.is_on() && !scheduler.firing.is_on() {
                scheduler.metrics.scheduling.note();
            }
            scheduler.advance(ctx);
        });
    }

    fn load(&mut self, types: Arc<JobTypes>, asked: Uptime, ctx: &mut Context<Self>) {
        let (steps, loading) = (self.steps.clone(), types.clone());
        self.step(ctx, async move { steps.load(&loading, asked).await }, move |scheduler, result, began| {
            scheduler.registering.note(&result);
            let Ok(loaded) = result else {
                scheduler.to_load.get_or_insert((types, asked));
                return;
            };
            scheduler.clock.observe(loaded.now, began);
            scheduler.loaded_at = loaded.now;
            scheduler.steps.registration =
                Registration { phase: scheduler.steps.registration.phase, ..loaded.registration };
            scheduler.agenda = Agenda::new(loaded.cursors);
        });
    }

    fn beat(&mut self, ctx: &mut Context<Self>) {
        let steps = self.steps.clone();
        self.next_heartbeat = Uptime::now() + HEARTBEAT;
        self.step(ctx, async move { steps.beat().await }, |scheduler, result, began| {
            scheduler.registering.note(&result);
            let Ok((now, edits)) = result else { return scheduler.next_heartbeat = Uptime::default() };
            now.into_iter().for_each(|now| scheduler.clock.observe(now, began));
            let was_edited = scheduler.schedule_edits.replace(edits).is_some_and(|before| before != edits);
            scheduler.agenda.review(was_edited);
        });
    }

    fn fire(&mut self, ctx: &mut Context<Self>) {
        let (steps, now) = (self.steps.clone(), self.clock.now());
        let cursors = self.agenda.take_due(now);
        let names: Vec<String> = cursors.iter().map(|cursor| cursor.name.clone()).collect();
        self.step(ctx, async move { steps.fire(cursors).await }, move |scheduler, result, began| {
            scheduler.firing.note(&result);
            let Ok(fired) = result else { return scheduler.agenda.make_due(names) };
            scheduler.clock.observe(fired.now, began);
            let metrics = &scheduler.metrics.scheduler;
            metrics.ticks_fired.add(fired.lateness.len());
            metrics.ticks_skipped.add(fired.skipped as usize);
            fired.lateness.into_iter().for_each(|lateness| metrics.lateness_p99_ms.record(lateness));
            names
                .into_iter()
                .zip(fired.handled)
                .for_each(|(name, handled)| scheduler.agenda.reschedule(name, handled));
        });
    }

    fn enter(&mut self, phase: Phase, ctx: &mut Context<Self>) -> Done {
        self.steps.registration.phase = phase.max(self.steps.registration.phase);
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
        let next_tick = self.agenda.next().filter(|_| self.steps.registration.phase == Phase::Active);
        self.metrics.scheduler.backlog.set(self.agenda.count_due(self.clock.now()));
        if self.to_load.is_none() && next_tick.is_none_or(|tick| tick > self.loaded_at) {
            self.loaded.answer(Ok(()));
        }
        let register_at = if self.to_load.is_some() { Uptime::default() } else { self.next_heartbeat };
        let register_at = register_at.max(self.registering.retry_at());
        let fire_at = next_tick.map(|tick| self.clock.uptime_at(tick).max(self.firing.retry_at()));
        if register_at.has_passed() {
            match self.to_load.take() {
                Some((types, asked)) => self.load(types, asked, ctx),
                None => self.beat(ctx),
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

    fn handle(&mut self, Load(types): Load, ctx: &mut Context<Self>) -> Self::Result {
        self.to_load = Some((types, Uptime::now()));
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
