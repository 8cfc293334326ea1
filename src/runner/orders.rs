//! What every attempt is given: orders to obey, facts about the job, and a place for what it has done so far.

use crate::domain::job::{attempt::ClaimedJob, output::Output, reply::Progress, state::Outcome};
use crate::domain::uptime::Uptime;

/// What a running attempt must obey.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Orders {
    /// The attempt must be dead by then, unless this moves.
    pub deadline: Uptime,
    /// `Lost` allows no grace.
    pub stop: Option<Outcome>,
}

/// What a running attempt has printed and replied so far.
#[derive(Clone, Default)]
pub struct Live {
    pub output: Output,
    pub progress: Progress,
}

/// What an attempt is told about itself: environment variable, header and value.
pub fn facts(
    job: &ClaimedJob,
    node_name: &str,
) -> impl Iterator<Item = (&'static str, &'static str, String)> {
    let always = [
        ("CRONCE_JOB_ID", "cronce-job-id", job.id.to_string()),
        ("CRONCE_JOB_TYPE", "cronce-job-type", job.job_type.name.clone()),
        ("CRONCE_ATTEMPT", "cronce-attempt", job.attempt.to_string()),
        ("CRONCE_NODE", "cronce-node", node_name.to_owned()),
        ("CRONCE_IDEMPOTENCY_KEY", "idempotency-key", job.idempotency_key.clone()),
        ("CRONCE_FENCE", "cronce-fence", job.fence.0.to_string()),
    ];
    let tick = job.tick.map(|tick| ("CRONCE_TICK", "cronce-tick", tick.to_string()));
    let schedule_key =
        job.schedule_key.clone().map(|key| ("CRONCE_SCHEDULE_KEY", "cronce-schedule-key", key));
    let flow = job.flow.map(|flow| ("CRONCE_FLOW", "cronce-flow", flow.to_string()));
    always.into_iter().chain(tick).chain(schedule_key).chain(flow)
}

/// Sleeps until `limit`, or for ever if there is none.
pub async fn sleep_until(limit: Option<Uptime>) {
    match limit {
        Some(limit) => tokio::time::sleep(limit.remaining()).await,
        None => std::future::pending().await,
    }
}
