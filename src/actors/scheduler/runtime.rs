//! Fires the schedules that were made at run time. It asks the store which is due next, and holds none of them.

use super::state::Scheduler;
use crate::actors::support::Driven;
use crate::domain::{cluster::Phase, uptime::Uptime, words::printable};
use crate::store::{FiredAtRuntime, WAIT_AFTER_FAILED_FIRING};
use actix::Context;
use std::time::Duration;

/// How soon the node notices a schedule that has been made or changed.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const WAIT_FOR_OTHER_NODE: Duration = Duration::from_millis(50);
const ACTIVITY: &str = "fire a schedule that was made at run time";

pub fn run_if_due(scheduler: &mut Scheduler, ctx: &mut Context<Scheduler>) {
    let state = &mut scheduler.runtime;
    if state.types.is_empty() {
        return state.caught_up.answer(Ok(()));
    }
    let phase = scheduler.setup.registration.phase;
    let may_fire = phase == Phase::Active || (phase == Phase::Finishing && !state.caught_up.is_empty());
    if state.is_busy || !may_fire {
        return;
    }
    let due = state.next_look.max(state.outage.retry_at());
    if !due.has_passed() {
        return scheduler.advance_at(due, ctx);
    }
    state.is_busy = true;
    let (store, types) = (scheduler.setup.store.clone(), state.types.clone());
    let firing = async move { Ok(store.fire_runtime_schedules(&types).await?) };
    scheduler.call(ctx, firing, |scheduler, result, began| {
        scheduler.runtime.is_busy = false;
        scheduler.runtime.outage.note(&result);
        match result {
            Ok(fired) => note_firing(scheduler, fired, began),
            Err(error) => scheduler.runtime.caught_up.answer(Err(error)),
        }
    });
}

fn note_firing(scheduler: &mut Scheduler, fired: FiredAtRuntime, began: Uptime) {
    let FiredAtRuntime { now, first_due, schedules, ticks, failures } = fired;
    let pause = match first_due {
        Some(due) if due <= now && schedules > 0 => Duration::ZERO,
        Some(due) if due <= now => WAIT_FOR_OTHER_NODE,
        Some(due) => due.since(now).min(LOOK_EVERY),
        None => LOOK_EVERY,
    };
    scheduler.runtime.next_look = began + pause;
    // What is due and could not be had is being fired by another node, or held by someone who must not hang this one.
    if schedules == 0 || first_due.is_none_or(|due| due > scheduler.loaded_at) {
        scheduler.runtime.caught_up.answer(Ok(()));
    }
    scheduler.count_ticks(ticks);
    if let Some((id, cause)) = failures.first() {
        let cause = printable(&format!("{id}: {cause}"));
        if scheduler.metrics.troubles.report_for(WAIT_AFTER_FAILED_FIRING + 4 * LOOK_EVERY, ACTIVITY, &cause)
        {
            tracing::warn!(error = cause, "cannot {ACTIVITY}");
        }
    }
}
