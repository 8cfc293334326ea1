//! Why a pending job has not started, in the words that users see.

use super::record::Job;
use super::retry::AttemptCount;
use super::state::Reason;
use crate::domain::cluster::Cluster;
use crate::domain::gate::{name::GateName, state::Gate};
use crate::domain::time::Time;
use std::collections::HashSet;

/// What keeps jobs from starting at one moment.
pub struct Obstacles {
    pub now: Time,
    pub cluster: Cluster,
    pub paused: HashSet<String>,
}

impl Obstacles {
    /// Fills in the `reason` and `detail` of a pending job. Both stay empty if it only waits for a slot.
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
            let on_host = job.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
            job.reason = Some(Reason::NoNode);
            job.detail = Some(format!("no live node{on_host} runs {name}"));
        } else if let Some(gate) = parked_at {
            job.reason = Some(match gate.name {
                GateName::Overlap(_) => Reason::Overlap,
                GateName::Limit(_) => Reason::Limited,
                _ => Reason::Locked,
            });
            job.detail = Some(self.gate_detail(gate));
        }
    }

    fn gate_detail(&self, gate: &Gate) -> String {
        let name = &gate.name;
        match gate.holder_at(self.now) {
            Some(holder) => format!("it waits for {name}, held by {}", holder.description),
            None if name.is_lock() => {
                format!("it waits for {name}, behind an older job or a holder in Redis")
            }
            None if gate.starts.is_some() => {
                format!("it waits for room under {name} (rate_limit or max_running)")
            }
            None => format!("it waits for room under {name} (max_running)"),
        }
    }
}
