//! Ends what dead nodes left running, and the jobs that did not start in time.

use super::setup::ReaperSetup;
use crate::domain::{cluster::Departure, scan_cost::ScanCost, time::Time, uptime::Uptime};
use crate::locks::BackendError;
use crate::runner::presence::Proof;
use std::time::Duration;
use tokio::task::spawn_blocking;

/// The longest pause between two looks at the leases, while those looks are costly.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Tells whether a lease has run out.
#[derive(Default)]
pub struct LeaseWatch {
    first_end: Option<Time>,
    cost: ScanCost,
}

impl LeaseWatch {
    /// `round_trip` is how long the query took that gave `now`.
    pub async fn has_expired(
        &mut self,
        setup: &ReaperSetup,
        now: Time,
        round_trip: Duration,
    ) -> Result<bool, BackendError> {
        // A job that has started since the last look cannot be lost sooner than its lease.
        let shortest_lease =
            setup.config.borrow().types.values().map(|it| it.lease.length()).fold(LONGEST_PAUSE, Ord::min);
        if self.first_end.is_some_and(|end| end <= now) || self.cost.allows_scan(shortest_lease) {
            let began = Uptime::now();
            self.first_end = setup.store.first_lease_end().await?;
            self.cost.note(began.elapsed(), round_trip);
        }
        Ok(self.first_end.is_some_and(|end| end <= now))
    }
}

pub async fn recover_expired(setup: &ReaperSetup) -> Result<(), BackendError> {
    while let count @ 1.. = setup.store.recover_expired().await? {
        setup.metrics.reaper.jobs_recovered.add(count);
        tracing::warn!(count, "recovered jobs whose lease ran out");
    }
    Ok(())
}

pub async fn skip_late_jobs(setup: &ReaperSetup) -> Result<(), BackendError> {
    while setup.store.skip_late_jobs().await? > 0 {}
    Ok(())
}

/// Recovers the nodes on this machine that died along with their sentinels.
/// One that fails does not stop the others.
pub async fn recover_dead_neighbours(setup: &ReaperSetup) -> Result<(), BackendError> {
    let mut last_failure = Ok(());
    for node in setup.store.presences().await?.into_iter().filter(|node| node.id != setup.node.id) {
        let find_proof =
            move || serde_json::from_str::<Proof>(&node.presence).ok().filter(Proof::shows_death);
        let Ok(Some(proof)) = spawn_blocking(find_proof).await else { continue };
        match setup.locks.recover(node.id, Departure::Died).await {
            Ok(count) => {
                spawn_blocking(move || proof.discard());
                setup.metrics.reaper.jobs_recovered.add(count);
                if count > 0 {
                    tracing::warn!(count, "recovered the jobs of a node that died on this machine");
                }
            }
            Err(error) => last_failure = Err(error),
        }
    }
    last_failure
}
