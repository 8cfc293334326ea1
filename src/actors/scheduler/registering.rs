//! Tells the cluster what this node holds and how it is: loads configs, and sends heartbeats.

use super::activities::Call;
use super::agenda::Agenda;
use super::setup::Loaded;
use super::state::Scheduler;
use crate::actors::messages::WorkError;
use crate::actors::support::Driven;
use crate::domain::cluster::{Phase, Registration};
use crate::domain::health::{Health, Trouble};
use crate::domain::{uptime::Uptime, words::counted};
use crate::store::RefusedJob;
use actix::Context;
use std::time::Duration;

/// The time between heartbeats. It is also how soon the node notices that the clock was set, or that another
/// node has edited a schedule.
const HEARTBEAT: Duration = Duration::from_secs(2);
const RESTORE_POLICIES_EVERY: Duration = Duration::from_secs(30);
/// This bounds the size of a heartbeat.
const MOST_REFUSED_TYPES_SHOWN: usize = 20;

pub fn run_if_due(scheduler: &mut Scheduler, ctx: &mut Context<Scheduler>) {
    let state = &scheduler.registering;
    if state.busy_with.is_some() {
        return;
    }
    let is_active = scheduler.setup.registration.phase == Phase::Active;
    let load =
        state.to_load.as_ref().filter(|_| !scheduler.firing.is_busy()).map(|_| state.loading.retry_at());
    let calls = [
        (load, Call::Load),
        (Some(state.next_heartbeat.max(state.beating.retry_at())), Call::Heartbeat),
        (state.policies.as_ref().filter(|_| is_active).map(|(_, due)| *due), Call::RestorePolicies),
    ];
    let planned = calls.into_iter().filter_map(|(due, call)| Some((due?, call)));
    let Some((due, call)) = planned.min_by_key(|(due, _)| *due) else { return };
    if !due.has_passed() {
        return scheduler.advance_at(due, ctx);
    }
    match call {
        Call::Load => self::load(scheduler, ctx),
        Call::Heartbeat => heartbeat(scheduler, ctx),
        Call::RestorePolicies => restore_policies(scheduler, ctx),
    }
}

fn load(scheduler: &mut Scheduler, ctx: &mut Context<Scheduler>) {
    let Some((config, asked)) = scheduler.registering.to_load.take() else { return };
    scheduler.registering.busy_with = Some(Call::Load);
    let (setup, loading, health) = (scheduler.setup.clone(), config.clone(), health(scheduler));
    let stand_in = scheduler.registering.stand_in.clone();
    scheduler.call(
        ctx,
        async move { setup.load(&loading, asked, health, stand_in).await },
        move |scheduler, result, began| {
            let state = &mut scheduler.registering;
            state.busy_with = None;
            let error = match result {
                Ok(Loaded::Whole { clock, registration, cursors }) => {
                    state.loading.succeeded();
                    state.stand_in = None;
                    scheduler.runtime.load(&config.types);
                    state.policies = Some((config.types, Uptime::now() + RESTORE_POLICIES_EVERY));
                    state.tick_clock_lead_ms = clock.lead_ms;
                    scheduler.clock.observe(clock.now, began);
                    scheduler.loaded_at = clock.now;
                    // The phase may have changed during the call.
                    let phase = scheduler.setup.registration.phase;
                    scheduler.setup.registration = Registration { phase, ..registration };
                    scheduler.agenda = Agenda::new(cursors);
                    return scheduler.firing.forget_failures(&scheduler.metrics.troubles);
                }
                Ok(Loaded::TypesOnly { registration, error }) => {
                    state.stand_in = Some(registration);
                    WorkError::Backend(error.into())
                }
                Err(error) => error,
            };
            state.loading.failed(&error);
            // It is tried again, unless a newer config has arrived meanwhile.
            state.to_load.get_or_insert((config, asked));
            scheduler.fail_load(error);
        },
    );
}

fn heartbeat(scheduler: &mut Scheduler, ctx: &mut Context<Scheduler>) {
    let (mut setup, health) = (scheduler.setup.clone(), health(scheduler));
    let state = &mut scheduler.registering;
    if let Some(stand_in) = &state.stand_in {
        setup.registration = Registration { phase: setup.registration.phase, ..stand_in.clone() };
    }
    state.busy_with = Some(Call::Heartbeat);
    state.next_heartbeat = Uptime::now() + HEARTBEAT;
    scheduler.call(ctx, async move { setup.heartbeat(&health).await }, |scheduler, result, began| {
        let state = &mut scheduler.registering;
        state.busy_with = None;
        state.beating.note(&result);
        let Ok(pulse) = result else {
            state.next_heartbeat = Uptime::default();
            return;
        };
        if let Some(clock) = pulse.clock {
            state.tick_clock_lead_ms = clock.lead_ms;
            scheduler.clock.observe(clock.now, began);
        }
        let edits_before = state.schedule_edits.replace(pulse.schedule_edits);
        if edits_before.is_some_and(|before| before != pulse.schedule_edits) {
            scheduler.agenda.make_all_due();
        } else {
            scheduler.agenda.make_yielded_due();
        }
    });
}

fn restore_policies(scheduler: &mut Scheduler, ctx: &mut Context<Scheduler>) {
    let Some((types, _)) = scheduler.registering.policies.take() else { return };
    let (store, stored) = (scheduler.setup.store.clone(), types.clone());
    scheduler.registering.busy_with = Some(Call::RestorePolicies);
    scheduler.call(ctx, async move { Ok(store.restore_policies(&stored).await?) }, |scheduler, result, _| {
        let state = &mut scheduler.registering;
        state.busy_with = None;
        state.restoring.note(&result);
        state.policies =
            Some((types, Uptime::now() + if result.is_ok() { RESTORE_POLICIES_EVERY } else { HEARTBEAT }));
    });
}

fn health(scheduler: &Scheduler) -> Health {
    let mut troubles = scheduler.metrics.troubles.current();
    troubles.extend(refusals(scheduler.setup.store.jobs_set_aside()));
    Health {
        troubles,
        tick_clock_lead_ms: scheduler.registering.tick_clock_lead_ms,
        usable_slots: Some(scheduler.metrics.usable_slots.get() as usize).filter(|slots| *slots > 0),
        knows_format_5: true,
        knows_format_6: true,
        knows_format_7: true,
        knows_format_8: true,
    }
}

/// One trouble for each type, which names its first job.
fn refusals(mut jobs: Vec<RefusedJob>) -> Vec<Trouble> {
    jobs.sort_by(|a, b| a.job_type.cmp(&b.job_type));
    let trouble = |of_type: &[RefusedJob]| {
        let RefusedJob { id, job_type, cause, .. } = &of_type[0];
        let more = match of_type.len() - 1 {
            0 => String::new(),
            others => format!(" and {}", counted(others, "other")),
        };
        let detail = format!("cannot change job {id} ({job_type}){more}: {cause}");
        Trouble { detail, job_type: Some(job_type.clone()) }
    };
    jobs.chunk_by(|a, b| a.job_type == b.job_type).take(MOST_REFUSED_TYPES_SHOWN).map(trouble).collect()
}
