//! How much more work the node can take on: by slots, by descriptors, and by the size of one claim.

use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::queue::claim_plan::CLAIM_BYTES;
use crate::runner::Descriptors;
use crate::telemetry::Metrics;
use std::{sync::Arc, time::Duration};

const MOST_JOBS_AT_ONCE: usize = 1024;
/// From this concurrency, a node claims for a third of its slots at a time, so that some jobs run while the database
/// serves others. With halves, the two wait for each other. Below it, the further commits cost more than that gains.
const IN_THIRDS_FROM: usize = 128;
/// Alerts have slots of their own. They are most needed when all others are taken, and a mail server that hangs must
/// not take those.
const SLOTS_FOR_ALERTS: usize = 4;
/// A shortage that lasts is met again within this time, since the node keeps trying for more slots.
const SHORTAGE_LASTS: Duration = Duration::from_secs(6);
/// A declined job is offered again sooner than this. One decline alone, as at a restart, is over before troubles are shown.
const DECLINE_LASTS: Duration = Duration::from_millis(1990);

pub struct Room {
    concurrency: usize,
    descriptors: Descriptors,
    metrics: Arc<Metrics>,
    /// Slots taken by running attempts, and by claims on their way.
    pub busy_slots: usize,
    running: usize,
    /// They count among `busy_slots` and `running` too.
    running_alerts: usize,
    /// After a claim that its payloads filled, the next asks for fewer jobs, so that it locks few that it leaves.
    most_in_next_claim: usize,
}

impl Room {
    pub fn new(concurrency: usize, descriptors: Descriptors, metrics: Arc<Metrics>) -> Self {
        let most_in_next_claim = MOST_JOBS_AT_ONCE;
        Self {
            concurrency,
            descriptors,
            metrics,
            busy_slots: 0,
            running: 0,
            running_alerts: 0,
            most_in_next_claim,
        }
    }

    /// How many jobs the next claim may ask for.
    pub fn slots_to_fill(&self) -> usize {
        let most =
            if self.concurrency < IN_THIRDS_FROM { self.concurrency } else { self.concurrency.div_ceil(3) };
        most.min(self.most_in_next_claim)
            .min((self.usable_slots() + self.running_alerts).saturating_sub(self.busy_slots))
    }

    pub fn slots_for_alerts(&self) -> usize {
        SLOTS_FOR_ALERTS.saturating_sub(self.running_alerts)
    }

    pub fn start(&mut self, jobs: &[ClaimedJob]) {
        let bytes: usize = jobs.iter().map(|job| job.payload_bytes).sum();
        self.busy_slots += jobs.len();
        self.running += jobs.len();
        self.running_alerts += jobs.iter().filter(|job| job.job_type.sends_alerts).count();
        let base = if bytes >= CLAIM_BYTES { jobs.len() } else { self.most_in_next_claim };
        self.most_in_next_claim = (2 * base).min(MOST_JOBS_AT_ONCE);
    }

    pub fn end(&mut self, attempt: &FinishedAttempt) {
        self.busy_slots -= 1;
        self.running -= 1;
        self.running_alerts -= usize::from(attempt.job.job_type.sends_alerts);
        if attempt.result.is_declined() {
            let cause = format_args!(
                "job {} ({}) is declined by its worker",
                attempt.job.id, attempt.job.job_type.name
            );
            self.metrics.troubles.report_for(DECLINE_LASTS, "hand over a job", cause);
        }
        if let Some(cause) = attempt.result.error.as_ref().filter(|_| attempt.result.is_shortage()) {
            self.report(&format!("job {} ({}): {cause}", attempt.job.id, attempt.job.job_type.name));
        }
    }

    /// Tells the cluster if fewer slots can be filled than `concurrency` says.
    pub fn publish(&self, has_waiting_jobs: bool) {
        let usable = self.usable_slots();
        self.metrics.usable_slots.set(if usable < self.concurrency { usable.max(1) } else { 0 });
        let Descriptors { limit, attempts, .. } = self.descriptors;
        if has_waiting_jobs && attempts < self.concurrency && self.running >= attempts {
            let all = self.concurrency;
            self.report(&format!(
                "the limit of {limit} open files allows only {attempts} of its {all} slots"
            ));
        }
    }

    fn usable_slots(&self) -> usize {
        self.concurrency.min(self.descriptors.attempts)
    }

    pub fn report(&self, cause: &str) {
        if self.metrics.troubles.report_for(SHORTAGE_LASTS, "start more jobs", cause) {
            tracing::warn!(error = cause, "cannot start more jobs; they wait, and spend no attempt");
        }
    }
}

/// How many of the first results one commit saves. Their output is bounded like the payloads of a claim.
pub fn fitting_results(results: &[FinishedAttempt]) -> usize {
    let mut bytes = 0;
    let has_room = |attempt: &&FinishedAttempt| {
        let had_room = bytes < CLAIM_BYTES;
        bytes += attempt.stored_bytes();
        had_room
    };
    results.iter().take(MOST_JOBS_AT_ONCE).take_while(has_room).count()
}
