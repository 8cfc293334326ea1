//! Why a pending job has not started, in the words that users see.

use super::record::Job;
use super::retry::AttemptCount;
use super::slots::Slots;
use super::state::Reason;
use crate::domain::cluster::Cluster;
use crate::domain::gate::{name::GateName, state::Gate};
use crate::domain::{time::Time, words::on_host};
use std::collections::HashSet;

/// What keeps jobs from starting at one moment.
pub struct Obstacles {
    pub now: Time,
    pub cluster: Cluster,
    pub paused: HashSet<String>,
    pub slots: Slots,
}

impl Obstacles {
    /// Fills in the `reason` and `detail` of a pending job. Both stay empty if it is about to start.
    pub fn explain(&self, job: &mut Job, attempts: AttemptCount, parked_at: Option<&Gate>) {
        let name = &job.job_type;
        if self.paused.contains(name) {
            job.reason = Some(Reason::Paused);
            job.detail = Some(format!("{name} is paused"));
        } else if job.run_at > self.now {
            if attempts.spent() > 0 {
                let next = job.run_at.relative_to(self.now);
                job.detail =
                    Some(format!("attempt {} did not succeed; the next starts {next}", attempts.total));
            }
        } else if !self.cluster.runs(name, job.host.as_deref()) {
            job.reason = Some(Reason::NoNode);
            job.detail = Some(format!("no live node{} runs {name}", on_host(job.host.as_deref())));
        } else if let Some(gate) = parked_at {
            job.reason = Some(match gate.name {
                GateName::Overlap(_) => Reason::Overlap,
                GateName::Limit(_) => Reason::Limited,
                _ => Reason::Locked,
            });
            job.detail = Some(format!("it waits for {}", what_opens(gate, self.now)));
        } else if let Some(cause) =
            self.slots.why_none_free(&self.cluster, name, job.host.as_deref(), self.now)
        {
            job.detail = Some(format!("it waits for a slot: {cause}"));
        }
    }
}

/// What a job that is parked at `gate` waits for.
pub fn what_opens(gate: &Gate, now: Time) -> String {
    let name = &gate.name;
    match gate.holder_at(now) {
        Some(holder) => format!("{name}, held by {}", holder.description),
        None if name.is_lock() => {
            format!("{name}, behind an older job (or, if you use Redis, a holder there)")
        }
        None if gate.starts.is_some() => format!("room under {name} (rate_limit or max_running)"),
        None => format!("room under {name} (max_running)"),
    }
}
