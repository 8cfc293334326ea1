//! Fires the cursors that are due.

use super::state::Scheduler;
use crate::actors::messages::WorkError;
use crate::actors::support::Driven;
use crate::domain::schedule::cursor::CursorProgress;
use crate::domain::{uptime::Uptime, words::printable};
use crate::locks::BackendError;
use crate::store::{Fired, StoreError};
use crate::telemetry::{Outage, Troubles};
use actix::Context;
use std::collections::HashSet;
use std::{sync::Arc, time::Duration};

const ACTIVITY: &str = "fire ticks";
/// A firing that takes longer counts as failing, for `/readyz`.
const SLOW: Duration = Duration::from_secs(2);

pub struct Firing {
    /// When the firing that is under way began.
    began: Option<Uptime>,
    outage: Outage,
    /// The types whose last firing the database refused.
    refused_types: HashSet<String>,
    /// The latest refusal, for the caller of `Load`.
    pub refusal: Option<WorkError>,
}

impl Firing {
    pub fn new(troubles: &Troubles) -> Self {
        Self {
            began: None,
            outage: Outage::new(ACTIVITY, troubles),
            refused_types: HashSet::new(),
            refusal: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.began.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.outage.is_on() || self.began.is_some_and(|began| began.elapsed() > SLOW)
    }

    /// For a new config, which may not have the cursors that failed.
    pub fn forget_failures(&mut self, troubles: &Troubles) {
        self.outage.succeeded();
        self.refused_types.clear();
        self.refusal = None;
        troubles.clear_for_all_types(ACTIVITY);
    }
}

pub fn run_if_due(scheduler: &mut Scheduler, ctx: &mut Context<Scheduler>) {
    let is_free = !scheduler.firing.is_busy() && !scheduler.registering.holds_up_firing();
    let Some(tick) = scheduler.next_tick().filter(|_| is_free) else { return };
    let due = scheduler.clock.uptime_at(tick).max(scheduler.firing.outage.retry_at());
    if !due.has_passed() {
        return scheduler.advance_at(due, ctx);
    }
    let (setup, cursors) = (scheduler.setup.clone(), scheduler.agenda.take_due(scheduler.clock.now()));
    let (names, types): (Vec<String>, Vec<String>) =
        cursors.iter().map(|cursor| (cursor.name.clone(), cursor.type_name.clone())).unzip();
    scheduler.firing.began = Some(Uptime::now());
    scheduler.call(ctx, async move { setup.fire(cursors).await }, move |scheduler, result, began| {
        scheduler.firing.began = None;
        scheduler.firing.outage.note(&result);
        let Ok(fired) = result else { return scheduler.agenda.make_due(names) };
        scheduler.clock.observe(fired.now, began);
        report_refusals(scheduler, &types, &fired);
        let metrics = &scheduler.metrics.scheduler;
        metrics.ticks_fired.add(fired.lateness.len());
        metrics.ticks_skipped.add(fired.skipped as usize);
        for lateness in fired.lateness {
            metrics.lateness_p99_ms.record(lateness);
        }
        for (name, progress) in names.into_iter().zip(fired.progress) {
            scheduler.agenda.reschedule(name, progress, fired.now);
        }
    });
}

/// `types` has the type of each cursor that was fired.
fn report_refusals(scheduler: &mut Scheduler, types: &[String], fired: &Fired) {
    let (firing, troubles) = (&mut scheduler.firing, &scheduler.metrics.troubles);
    for (job_type, progress) in types.iter().zip(&fired.progress) {
        if *progress != CursorProgress::Refused && firing.refused_types.remove(job_type) {
            troubles.clear(ACTIVITY, Some(job_type));
        }
    }
    for (job_type, cause) in &fired.refusals {
        troubles.report(ACTIVITY, Some(job_type), cause);
        firing.refusal =
            Some(WorkError::Backend(Arc::new(BackendError::Store(StoreError::Shared(cause.clone())))));
        if firing.refused_types.insert(job_type.clone()) {
            tracing::warn!(r#type = job_type, error = printable(&cause.to_string()), "cannot {ACTIVITY}");
        }
    }
}
