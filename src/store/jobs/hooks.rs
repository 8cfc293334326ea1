//! Tells the types that `on_success`, `on_failure` and `on_output` name of a job that has just ended.

use super::hook_rows::enqueue_hooks;
use crate::domain::ids::JobId;
use crate::domain::job::{policy::Policy, record::Job, state::State};
use crate::store::cluster::alerts::alert_of_failure;
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::reports::job::job_with_history;

pub async fn enqueue_hooks_for(tx: &Tx, ended: JobId, state: State, policy: &Policy) -> Result<()> {
    let hooks = match state {
        State::Succeeded => &policy.on_success[..],
        State::Failed => &policy.on_failure,
        _ => &[],
    };
    if hooks.is_empty() && policy.on_output.is_empty() {
        return Ok(());
    }
    let Some(job) = job_with_history(tx, ended).await? else { return Ok(()) };
    let mut for_output = Vec::new();
    // A type that is in both lists hears of the job once.
    for name in policy.on_output.iter().filter(|name| job.has_printed() && !hooks.contains(name)) {
        match policy.alerted_hooks.get(name).filter(|_| state == State::Failed) {
            Some(after) => alert_of_failure(tx, &job, name, *after).await?,
            None => for_output.push(name.clone()),
        }
    }
    for (types, event) in [(hooks, state.as_str()), (&for_output, "output")] {
        if !types.is_empty() {
            enqueue_hooks(tx, types, &Job::hook_payload(Some(job.clone()), event, &job.summary(), None))
                .await?;
        }
    }
    Ok(())
}
