//! Fires the cursors that are due.

use super::activities::FIRE_TICKS;
use super::state::Scheduler;
use crate::actors::messages::WorkError;
use crate::actors::support::Driven;
use crate::domain::schedule::cursor::CursorProgress;
use crate::domain::{uptime::Uptime, words::printable};
use crate::locks::BackendError;
use crate::store::{Fired, StoreError};
use actix::Context;
use std::sync::Arc;

pub fn run_if_due(scheduler: &mut Scheduler, ctx: &mut Context<Scheduler>) {
    let is_free = !scheduler.firing.is_busy() && !scheduler.registering.holds_up_firing();
    let Some(tick) = scheduler.next_tick().filter(|_| is_free) else { return };
    let due = scheduler.clock.uptime_at(tick).max(scheduler.firing.outage.retry_at());
    if !due.has_passed() {
        return scheduler.advance_at(due, ctx);
    }
    let (setup, now) = (scheduler.setup.clone(), scheduler.clock.now());
    let refused = scheduler.agenda.take_refused(now);
    let (were_refused, cursors) =
        (refused.is_some(), refused.unwrap_or_else(|| scheduler.agenda.take_due(now)));
    let (names, types): (Vec<String>, Vec<String>) =
        cursors.iter().map(|cursor| (cursor.name.clone(), cursor.type_name.clone())).unzip();
    scheduler.firing.began = Some(Uptime::now());
    scheduler.call(
        ctx,
        async move { setup.fire(cursors, were_refused).await },
        move |scheduler, result, began| {
            scheduler.firing.began = None;
            scheduler.firing.outage.note(&result);
            let Ok(fired) = result else { return scheduler.agenda.make_due(names) };
            scheduler.clock.observe(fired.now, began);
            report_refusals(scheduler, &types, &fired);
            scheduler.count_ticks(fired.ticks);
            for (name, progress) in names.into_iter().zip(fired.progress) {
                scheduler.agenda.reschedule(name, progress, fired.now);
            }
        },
    );
}

/// `types` has the type of each cursor that was fired.
fn report_refusals(scheduler: &mut Scheduler, types: &[String], fired: &Fired) {
    let (firing, troubles) = (&mut scheduler.firing, &scheduler.metrics.troubles);
    for (job_type, progress) in types.iter().zip(&fired.progress) {
        if *progress != CursorProgress::Refused && firing.refused_types.remove(job_type) {
            troubles.clear(FIRE_TICKS, Some(job_type));
        }
    }
    for (job_type, cause) in &fired.refusals {
        troubles.report(FIRE_TICKS, Some(job_type), cause);
        firing.refusal =
            Some(WorkError::Backend(Arc::new(BackendError::Store(StoreError::Shared(cause.clone())))));
        if firing.refused_types.insert(job_type.clone()) {
            tracing::warn!(r#type = job_type, error = printable(&cause.to_string()), "cannot {FIRE_TICKS}");
        }
    }
}
