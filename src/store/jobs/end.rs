//! Ends jobs. However a job ends, it comes through [`end_jobs`], so whatever must follow an end belongs there.
//!
//! The one shortcut is [`succeed_directly`], for a success that nothing follows. It leaves alone any row that has
//! `has_follow_up` set, and that job then comes through [`end_jobs`] too. So a feature that needs to act when a
//! job succeeds adds its step there, and sets that column at any time before the job ends.
//!
//! The record of a skipped tick is no job that ends: it is inserted in its final state. And a job whose flow skips it
//! is ended by [`settle`], which has passed that on already.

use super::ended::{end_columns, final_columns};
use super::hooks::enqueue_hooks_for;
use super::lines::advance_lines;
use super::rows::{JobRow, update_jobs};
use crate::domain::cluster::scoped_name;
use crate::domain::job::attempt::FinishedAttempt;
use crate::domain::job::end::JobEnd;
use crate::domain::job::policy::Policy;
use crate::domain::job::state::{Stage, State};
use crate::domain::queue::line::{Lines, add_lines};
use crate::domain::time::{Time, millis};
use crate::store::cluster::types::{note_success, stored_policies};
use crate::store::db::{error::Result, session::Session, transaction::Tx};
use crate::store::flows::settle::{ToSettle, settle};
use entity::Flag;
use entity::jobs::{self, Column, Entity as Jobs};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ActiveValue::Set, ColumnTrait, QueryFilter, UpdateMany, Value};
use std::collections::BTreeSet;

/// A job that is about to end. Its row is locked.
pub struct EndingJob<'a> {
    pub row: &'a JobRow,
    pub end: JobEnd,
    pub at: Time,
    /// The rules that its last attempt ran under. With none, the type's stored policy applies.
    pub policy: Option<&'a Policy>,
    /// Other columns to write in the same statement.
    pub also: jobs::ActiveModel,
}

impl<'a> EndingJob<'a> {
    /// For a job that ends while it is pending.
    pub fn waiting(row: &'a JobRow, end: JobEnd, now: Time) -> Self {
        // A row that was never admitted has no `created_at` yet.
        let also = jobs::ActiveModel {
            created_at: Set(Some(row.created_at.unwrap_or(now).0)),
            ..Default::default()
        };
        Self { row, end, at: now, policy: None, also }
    }
}

pub async fn end_jobs(tx: &Tx, jobs: Vec<EndingJob<'_>>) -> Result<()> {
    end_jobs_and_advance(tx, jobs, Lines::new()).await
}

/// Advances `lines` together with those of the jobs, so that all their rows are locked in order.
pub async fn end_jobs_and_advance(tx: &Tx, mut jobs: Vec<EndingJob<'_>>, mut lines: Lines) -> Result<()> {
    let changes =
        jobs.iter_mut().map(|job| (job.row.id, end_columns(&job.end, job.at, std::mem::take(&mut job.also))));
    update_jobs(tx, changes).await?;
    let in_flows = jobs.iter().filter_map(|job| ToSettle::of_row(job.row, Some(State::of(job.end.stage()))));
    add_lines(&mut lines, settle(tx, in_flows.collect()).await?.into_keys());
    add_lines(&mut lines, jobs.iter().flat_map(|job| job.row.lines()));
    advance_lines(tx, lines).await?;
    // Any job that has started may have printed something.
    jobs.retain(|job| matches!(job.end.stage(), Stage::Succeeded | Stage::Failed) || job.row.attempts > 0);
    enqueue_hooks_and_note_successes(tx, &jobs).await
}

/// Enqueues the hooks of jobs that have ended, and notes the successes of watched types.
async fn enqueue_hooks_and_note_successes(tx: &Tx, jobs: &[EndingJob<'_>]) -> Result<()> {
    let stored =
        stored_policies(tx, jobs.iter().filter(|job| job.policy.is_none()).map(|job| &*job.row.job_type))
            .await?;
    let mut watched_types = BTreeSet::new();
    for job in jobs {
        let Some(policy) = job.policy.or_else(|| stored.get(&*job.row.job_type)) else { continue };
        let has_succeeded = job.end == JobEnd::Succeeded;
        enqueue_hooks_for(tx, job.row.id, State::of(job.end.stage()), policy).await?;
        if has_succeeded && policy.expect_success_within.is_some() {
            watched_types.insert(job.row.job_type.to_string());
            watched_types.insert(scoped_name(&job.row.job_type, job.row.host.as_deref()));
        }
    }
    for name in watched_types {
        note_success(tx, &name, tx.now).await?;
    }
    Ok(())
}

/// Makes `update`, which saves the results of `attempts`, also end their jobs as succeeded. It needs no
/// transaction and no read, and so is several times as fast as [`end_jobs`].
pub fn succeed_directly(
    db: &Session,
    update: UpdateMany<Jobs>,
    attempts: &[&FinishedAttempt],
) -> UpdateMany<Jobs> {
    let ids: Vec<Value> = attempts.iter().map(|attempt| attempt.job.id.into()).collect();
    // Rounded down to tenths of a second, so that a batch nearly always shares one value.
    let ages =
        attempts.iter().map(|attempt| (millis(attempt.finished.elapsed()) / 100 * 100).into()).collect();
    update
        .set(final_columns(Stage::Succeeded, None, None, Default::default()))
        .col_expr(Column::Place, db.dialect.now())
        .col_expr(Column::FinishedAt, db.dialect.now().sub(db.dialect.value_by_key(Column::Id, &ids, ages)))
        .filter(Column::HasFollowUp.eq(Flag::No))
}
