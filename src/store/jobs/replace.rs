//! `on_duplicate = "replace"`: a duplicate gives its payload to the job that has its unique key.
//!
//! The decision is made under the lock of that job's row, which a claim needs too. So an edit either reaches the job
//! before it starts, or sees that it has started and makes a follow-up job.

use super::keys::{expire_and_find_unique_owners, payload_columns};
use super::queue::{Move, move_jobs};
use super::rows::{JobRow, lock_jobs, update_jobs};
use crate::domain::ids::JobId;
use crate::domain::job::{new_job::NewJob, state::Stage};
use crate::domain::queue::line::{Line, add_lines};
use crate::domain::queue::placement::{LastSteps, Placement, place_batch};
use crate::store::db::{error::Result, transaction::Tx};
use entity::{Flag, jobs};
use sea_orm::ActiveValue::Set;
use std::collections::{BTreeMap, HashMap};

/// Locks the jobs that have the unique keys of those of `jobs` that may replace. Returns them by key.
pub async fn lock_unique_owners(
    tx: &Tx,
    jobs: impl Iterator<Item = &NewJob> + Clone,
) -> Result<HashMap<Vec<u8>, JobRow>> {
    let keys = || {
        jobs.clone()
            .filter(|job| job.may_replace())
            .filter_map(|job| Some(job.unique_key.as_ref()?.as_bytes()))
    };
    let mut locked = HashMap::new();
    // A key may pass to another job during the wait for a row, so the owners are read again until all are locked.
    loop {
        let owners = expire_and_find_unique_owners(tx, keys()).await?;
        let unlocked: Vec<JobId> = owners.values().copied().filter(|id| !locked.contains_key(id)).collect();
        if unlocked.is_empty() {
            return Ok(owners.into_iter().filter_map(|(key, id)| Some((key, locked.remove(&id)?))).collect());
        }
        locked.extend(lock_jobs(tx, unlocked).await?.into_iter().map(|row| (row.id, row)));
    }
}

/// Takes the unique keys from jobs that have started, for their follow-up jobs. Their ends must then advance the lines
/// in which those wait. `has_follow_up` sees to that: it marks any job whose success needs more work.
pub async fn hand_over_unique_keys(tx: &Tx, started: impl Iterator<Item = JobId>) -> Result<()> {
    let change = || jobs::ActiveModel {
        unique_slot: Set(None),
        in_unique_line: Set(Some(Flag::Yes)),
        has_follow_up: Set(Flag::Yes),
        ..Default::default()
    };
    update_jobs(tx, started.map(|id| (id, change()))).await
}

/// Gives each stored job the payload, time and priority of the last new job that names it. None may have started.
pub async fn replace_jobs(
    tx: &Tx,
    replacements: impl Iterator<Item = (JobId, &NewJob)>,
) -> Result<LastSteps> {
    let mut last_for = BTreeMap::new();
    last_for.extend(replacements);
    let rows = lock_jobs(tx, last_for.keys().copied()).await?;
    let pairs: Vec<(&JobRow, &NewJob)> =
        rows.iter().filter_map(|row| Some((row, *last_for.get(&row.id)?))).collect();
    let placements = pairs.iter().map(|(row, job)| {
        let (created_at, due_before) = (row.created_at.unwrap_or(tx.now), row.ready_at.unwrap_or(tx.now));
        let placement = Placement {
            ready_at: job.due_when_replacing(created_at, due_before, tx.now),
            behind_in: row.behind_in().filter(|line| matches!(line, Line::Unique(_))),
            is_waiting: row.stage == Stage::Waiting,
            run: row.run(),
            ..Placement::of_new(job, tx.now)
        };
        (placement, job.gate_to_park_at())
    });
    let mut placed = place_batch(placements, &tx.shared.held_gates.names(), tx.now);
    let moves = pairs.iter().zip(placed.placements).map(|((row, job), to)| {
        let payload = Set(Some(job.payload.as_str().into()));
        Move { id: row.id, also: jobs::ActiveModel { payload, ..payload_columns(job, to.ready_at) }, to }
    });
    move_jobs(tx, moves).await?;
    // A job may have left the line of its old lock key.
    add_lines(&mut placed.last_steps.lines_to_advance, rows.iter().flat_map(JobRow::lines));
    Ok(placed.last_steps)
}
