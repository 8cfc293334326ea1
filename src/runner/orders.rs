//! What every attempt is given: orders to obey, facts about the job, and a place for what it has done so far.

use crate::domain::job::{attempt::ClaimedJob, output::Output, reply::Progress, state::Outcome};
use crate::domain::uptime::Uptime;
use std::time::Duration;
use tokio::sync::{mpsc, watch};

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

/// Takes all that an attempt prints, piece by piece. While it is full, the attempt waits.
pub type OutputRelay = mpsc::Sender<Vec<u8>>;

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

/// Does work that has no process of its own, or drops it and says why.
pub async fn unless_stopped<T>(
    mut orders: watch::Receiver<Orders>,
    timeout: Option<Duration>,
    work: impl Future<Output = T>,
) -> Result<T, Outcome> {
    let (timeout, mut work) = (timeout.map(|timeout| Uptime::now() + timeout), std::pin::pin!(work));
    loop {
        let Orders { deadline, stop } = *orders.borrow_and_update();
        let timed_out = timeout.filter(|timeout| timeout.has_passed()).map(|_| Outcome::TimedOut);
        if let Some(outcome) = stop.or(deadline.has_passed().then_some(Outcome::Lost)).or(timed_out) {
            return Err(outcome);
        }
        tokio::select! {
            biased;
            done = &mut work => return Ok(done),
            Ok(()) = orders.changed() => {}
            () = sleep_until(Some(timeout.map_or(deadline, |timeout| timeout.min(deadline)))) => {}
        }
    }
}

/// Sleeps until `limit`, or for ever if there is none.
pub async fn sleep_until(limit: Option<Uptime>) {
    match limit {
        Some(limit) => tokio::time::sleep(limit.remaining()).await,
        None => std::future::pending().await,
    }
}
