//! Ends what dead nodes left running, and the jobs that did not start in time.

use super::setup::ReaperSetup;
use crate::domain::cluster::Departure;
use crate::locks::BackendError;
use crate::runner::presence::Proof;
use tokio::task::spawn_blocking;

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
