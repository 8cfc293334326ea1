//! Saves results whose shared commit failed, so that a locked or refused row holds up only its own job.

use super::complete::Completion;
use super::end_attempt::{LockedAttempt, end_attempts};
use super::rows::{IdRow, existing_jobs, lock_or_skip_given_jobs};
use crate::domain::gate::name::GateName;
use crate::domain::ids::{JobId, Token};
use crate::domain::job::attempt::{FinishedAttempt, GIVE_UP_RESULT_AFTER};
use crate::domain::job::{output::Output, reply::Progress, result::AttemptResult, retry::RetryRule};
use crate::domain::job::{policy::Policy, state::Outcome};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::{sift::sift, transaction::Tx};
use crate::store::parts::DispatcherStore;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::QueryFilter;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

/// Why a result is still not saved.
#[derive(Clone)]
pub struct Unsaved {
    pub cause: Arc<StoreError>,
    /// Whether the database refuses every way to end the attempt, so that its lease should be left to run out.
    pub is_given_up: bool,
}

impl DispatcherStore {
    /// Returns the results that are still not saved.
    pub async fn save_apart(&self, finished: &[FinishedAttempt]) -> HashMap<Token, Unsaved> {
        let (db, held_gates) = (self.db.impatient(), self.look_at_held_gates().await);
        let save = async |group| db.write(async |tx| save_unless_held(tx, group, &held_gates).await).await;
        let sifted = sift(finished, save).await;
        let mut unsaved = HashMap::new();
        for token in sifted.done.into_iter().flat_map(|(_, held)| held) {
            unsaved.insert(token, Unsaved { cause: StoreError::RowHeld.into(), is_given_up: false });
        }
        for (group, cause) in sifted.failed {
            for attempt in group {
                // The refused row may be that of a job which waits for this one. With no job to choose, those are
                // left unsettled, and the Reaper sets the refused one aside.
                let without_waiters = async |tx: &Tx| {
                    tx.choose_none();
                    save_unless_held(tx, std::slice::from_ref(attempt), &held_gates).await
                };
                if cause.is_refusal() && db.write(without_waiters).await.is_ok_and(|held| held.is_empty()) {
                    continue;
                }
                let gives_up = cause.is_refusal() && attempt.finished.elapsed() > GIVE_UP_RESULT_AFTER;
                let is_given_up = match gives_up {
                    false => false,
                    true => match self.save_less(attempt, &cause).await {
                        Ok(()) => continue,
                        Err(error) => error.is_refusal(),
                    },
                };
                unsaved.insert(attempt.job.token, Unsaved { cause: cause.clone(), is_given_up });
            }
        }
        unsaved
    }

    /// Ends the attempt with the first of its [`lesser_results`] that the database takes.
    async fn save_less(&self, attempt: &FinishedAttempt, refusal: &Arc<StoreError>) -> Result<()> {
        for (result, policy) in &lesser_results(attempt, refusal) {
            let saving = async |tx: &Tx| {
                let row =
                    lock_or_skip_given_jobs(tx, [attempt.job.id]).await?.pop().ok_or(StoreError::RowHeld)?;
                let children = if result.outcome == Outcome::Succeeded { &attempt.children[..] } else { &[] };
                let locked = LockedAttempt { row: &row, result, children, policy, finished_at: tx.now };
                end_attempts(tx, Vec::from_iter((row.token == Some(attempt.job.token)).then_some(locked)))
                    .await
            };
            match self.db.impatient().write(saving).await {
                Err(error) if error.is_refusal() => {}
                saved => {
                    let (job, outcome) = (attempt.job.id.0, result.outcome);
                    return saved
                        .inspect(|()| tracing::warn!(job, %outcome, "gave up on saving a whole result"));
                }
            }
        }
        Err(StoreError::Shared(refusal.clone()))
    }
}

/// Returns the tokens of the jobs whose rows, or whose gates' rows, another transaction has locked.
async fn save_unless_held(
    tx: &Tx,
    finished: &[FinishedAttempt],
    held_gates: &BTreeSet<GateName>,
) -> Result<Vec<Token>> {
    let ids = || finished.iter().map(|attempt| attempt.job.id);
    let with_free_gates = finished
        .iter()
        .map(|attempt| &attempt.job)
        .filter(|job| !job.gates.iter().any(|gate| held_gates.contains(gate)));
    let wanted =
        tx.select_via_primary_key(Jobs).filter(tx.is_among(Column::Id, with_free_gates.map(|job| job.id)));
    let locked: HashSet<JobId> =
        tx.lock_or_skip_rows::<IdRow>(wanted).await?.iter().map(|row| row.id).collect();
    Completion::new(finished.iter().filter(|attempt| locked.contains(&attempt.job.id))).save(tx).await?;
    // A row that could not be locked may also have been deleted.
    let missed = ids().filter(|id| !locked.contains(id));
    let held = existing_jobs(tx, missed).await?;
    let is_held = |attempt: &&FinishedAttempt| held.contains(&attempt.job.id);
    Ok(finished.iter().filter(is_held).map(|attempt| attempt.job.token).collect())
}

/// What to save in place of a refused result, best first: the result without its own text; a final failure, since
/// the work may well be done and must not run again; and that failure without its hooks.
fn lesser_results(attempt: &FinishedAttempt, refusal: &StoreError) -> [(AttemptResult, Policy); 3] {
    // ASCII fits every encoding.
    let ascii = |text: &str| text.replace(|c: char| !c.is_ascii(), "?");
    let (result, policy, refusal) =
        (&attempt.result, &attempt.job.job_type.policy, ascii(&refusal.to_string()));
    let mut note = Output::default();
    note.push(
        format!("[cronce dropped this output, because the result could not be saved: {refusal}]\n")
            .as_bytes(),
    );
    let without_text = AttemptResult {
        output: Some(note.clone()),
        error: result.error.as_deref().map(ascii),
        progress: Progress::default(),
        ..result.clone()
    };
    let error = format!("its result ({}) could not be saved: {refusal}", result.outcome);
    let failure = AttemptResult { output: Some(note), ..AttemptResult::failed(error) };
    let no_retry =
        Policy { retry: RetryRule { max_attempts: 0, ..RetryRule::default() }, ..Policy::default() };
    [
        (without_text, policy.clone()),
        (failure.clone(), Policy { on_failure: policy.on_failure.clone(), ..no_retry.clone() }),
        (failure, no_retry),
    ]
}
