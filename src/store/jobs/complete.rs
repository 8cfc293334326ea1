//! Saves the results of many attempts in one commit. Plain successes need only an update; the others go on to
//! [`end_attempts`].

use super::end::succeed_directly;
use super::end_attempt::{LockedAttempt, end_attempts, success_columns};
use super::rows::lock_jobs;
use crate::domain::ids::Token;
use crate::domain::job::{attempt::FinishedAttempt, state::Outcome, usage::UsageByAttempt};
use crate::store::db::batch::{fitting, update_statement};
use crate::store::db::{error::Result, session::Session, transaction::Tx};
use entity::jobs::{self, Column, Entity as Jobs};
use sea_orm::ActiveValue::{NotSet, Set};
use sea_orm::{QueryFilter, UpdateMany};
use std::collections::HashMap;

/// The results that one commit saves.
pub struct Completion<'a> {
    /// Successes that will most likely need nothing but an update of their own rows, in the order of their ids.
    direct: Vec<&'a FinishedAttempt>,
    others: Vec<&'a FinishedAttempt>,
}

impl<'a> Completion<'a> {
    /// For [`Self::save`], in which a job's gates are freed the long way.
    pub fn new(finished: impl IntoIterator<Item = &'a FinishedAttempt>) -> Self {
        Self::split(finished, |attempt| is_plain_success(attempt) && attempt.job.gates.is_empty())
    }

    /// For a caller that runs the [`Self::direct_updates`] itself, and frees the jobs' locks with them.
    pub fn if_all_direct(finished: &'a [FinishedAttempt]) -> Option<Self> {
        finished.iter().all(is_plain_success).then(|| Self::split(finished, |_| true))
    }

    fn split(
        finished: impl IntoIterator<Item = &'a FinishedAttempt>,
        is_direct: fn(&FinishedAttempt) -> bool,
    ) -> Self {
        let (mut direct, others): (Vec<_>, Vec<_>) = finished.into_iter().partition(|it| is_direct(it));
        direct.sort_by_key(|attempt| attempt.job.id);
        Self { direct, others }
    }

    /// A result whose token is no longer on its job changes nothing.
    pub async fn save(&self, tx: &Tx) -> Result<()> {
        let mut saved = 0;
        for update in self.direct_updates(tx) {
            saved += tx.run(update?).await?;
        }
        // If a direct update missed a row, all direct results go on to `end_attempts`. Those that were saved
        // no longer carry their tokens, and so are left out below.
        let left = if saved < self.direct.len() { &self.direct[..] } else { &[] };
        let by_token: HashMap<Token, &FinishedAttempt> =
            self.others.iter().chain(left).map(|attempt| (attempt.job.token, *attempt)).collect();
        let rows = lock_jobs(tx, by_token.values().map(|attempt| attempt.job.id)).await?;
        let attempts = rows.iter().filter_map(|row| {
            let FinishedAttempt { job, result, children, finished, .. } = by_token.get(&row.token?)?;
            let finished_at = (tx.now - finished.elapsed()).max(row.started_at.unwrap_or_default());
            Some(LockedAttempt { row, result, children, policy: &job.job_type.policy, finished_at })
        });
        end_attempts(tx, attempts.collect()).await
    }

    pub fn direct(&self) -> &[&'a FinishedAttempt] {
        &self.direct
    }

    /// Statements that save successes without reading their rows first.
    pub fn direct_updates(&self, db: &Session) -> impl Iterator<Item = Result<UpdateMany<Jobs>>> {
        let mut rest = &self.direct[..];
        std::iter::from_fn(move || {
            let sizes = rest.iter().map(|attempt| attempt.result.stored_bytes());
            let batch = rest.split_off(..fitting(sizes))?;
            let still_ours = db.is_among(Column::Token, batch.iter().map(|attempt| attempt.job.token));
            Some(
                write_results(db, batch).map(|update| succeed_directly(db, update.filter(still_ours), batch)),
            )
        })
    }
}

fn is_plain_success(FinishedAttempt { job, result, children, .. }: &FinishedAttempt) -> bool {
    // What earlier attempts used must be read, to be kept.
    let adds_to_usage = result.usage.is_some() && job.attempt > 1;
    result.outcome == Outcome::Succeeded
        && result.output.is_some()
        && !job.has_follow_up
        && children.is_empty()
        && !adds_to_usage
}

/// One statement that writes each success to its job's row.
fn write_results(db: &Session, batch: &[&FinishedAttempt]) -> Result<UpdateMany<Jobs>> {
    // All rows of a statement must set the same columns, so either all of them write their usage or none does.
    let has_usage = batch.iter().any(|attempt| attempt.result.usage.is_some());
    let columns = |FinishedAttempt { job, result, .. }: &FinishedAttempt| {
        let usage = result.usage.and_then(|usage| UsageByAttempt::default().stored_with(job.attempt, usage));
        let attempt_usage = if has_usage { Set(usage) } else { NotSet };
        jobs::ActiveModel { attempt_usage, ..success_columns(result, result.output.as_ref()) }
    };
    match batch {
        // Successes are mostly alike, and a model for each costs a busy node a few percent of its speed.
        [first, others @ ..] if others.iter().all(|other| other.result == first.result) => {
            let ids = batch.iter().map(|attempt| attempt.job.id);
            Ok(db.update(Jobs).set(columns(first)).filter(db.is_among(Column::Id, ids)))
        }
        _ => update_statement(db, Column::Id, batch.iter().map(|attempt| (attempt.job.id, columns(attempt)))),
    }
}
