//! Ends the attempts that dead nodes left running, and the jobs that did not start within `start_within`.

use super::complete::{LockedAttempt, end_attempts};
use super::end::{EndingJob, end_jobs};
use super::rows::{JobRow, in_stage, lock_jobs, lock_or_skip_jobs};
use crate::domain::ids::{JobId, NodeId};
use crate::domain::job::{end::JobEnd, job_type::Policy, result::AttemptResult, state::Stage};
use crate::domain::time::Time;
use crate::store::cluster::{nodes::unregister, types::stored_policies};
use crate::store::db::session::{Session, subquery};
use crate::store::db::{dialect::literal, error::Result, transaction::Tx};
use crate::store::gates::release::release_locks_of_node;
use crate::store::parts::{LockStore, ReaperStore};
use entity::jobs::{Column, Entity as Jobs, Index};
use sea_orm::sea_query::{ExprTrait, Query};
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QuerySelect, Select};

const BATCH: u64 = 256;

#[derive(FromQueryResult)]
pub struct RecoveryNeeds {
    pub now: Time,
    pub has_expired_leases: bool,
    pub has_late_jobs: bool,
}

impl ReaperStore {
    /// One cheap query, which every node makes each second.
    pub async fn recovery_needs(&self) -> Result<RecoveryNeeds> {
        self.db
            .read(async |db| {
                let any = |jobs: Select<Jobs>| subquery(jobs.column(Column::Id).limit(1)).is_not_null();
                let mut query = Query::select();
                query
                    .expr_as(db.dialect.now(), "now")
                    .expr_as(any(with_expired_lease(db)), "has_expired_leases")
                    .expr_as(any(past_start_by(db)), "has_late_jobs");
                db.fetch_one(&query).await
            })
            .await
    }

    /// Ends a batch of attempts whose lease ran out, and returns how many.
    pub async fn recover_expired(&self) -> Result<usize> {
        self.db
            .write(async |tx| {
                let ids: Vec<JobId> = tx.column(with_expired_lease(tx).limit(BATCH), Column::Id).await?;
                let mut rows = lock_or_skip_jobs(tx, ids).await?;
                // A renewal or a result may have come in before the rows were locked.
                rows.retain(|row| row.locked_until.is_some_and(|until| Time::from_seconds(until) <= tx.now));
                end_lost_attempts(tx, &rows, &AttemptResult::lease_ran_out()).await?;
                Ok(rows.len())
            })
            .await
    }

    /// Ends a batch of jobs that did not start within `start_within`, and returns how many.
    pub async fn skip_late_jobs(&self) -> Result<usize> {
        self.db
            .write(async |tx| {
                let ids: Vec<JobId> = tx.column(past_start_by(tx).limit(BATCH), Column::Id).await?;
                let mut rows = lock_or_skip_jobs(tx, ids).await?;
                rows.retain(|row| row.attempts == 0 && row.start_by.is_some());
                end_jobs(
                    tx,
                    rows.iter().map(|row| EndingJob::waiting(row, JobEnd::TooLate, tx.now)).collect(),
                )
                .await?;
                Ok(rows.len())
            })
            .await
    }
}

impl LockStore {
    /// Ends all leases of a node at once, and unregisters it. Its processes must all be dead.
    /// Returns how many jobs it was running.
    pub async fn recover_node(&self, node: NodeId) -> Result<usize> {
        self.db
            .write(async |tx| {
                let running = in_stage(tx, Stage::Running).filter(Column::NodeId.eq(node));
                let mut rows = lock_jobs(tx, tx.column::<JobId, _>(running, Column::Id).await?).await?;
                rows.retain(|row| row.node_id == Some(node));
                end_lost_attempts(tx, &rows, &AttemptResult::node_died()).await?;
                release_locks_of_node(tx, node).await?;
                unregister(tx, node).await?;
                Ok(rows.len())
            })
            .await
    }
}

fn with_expired_lease(db: &Session) -> Select<Jobs> {
    in_stage(db, Stage::Running)
        .filter(Column::LockedUntil.into_expr().mul(literal(1000)).lte(db.dialect.now()))
}

fn past_start_by(db: &Session) -> Select<Jobs> {
    db.select_via(Jobs, Index::ByStart)
        .filter(Column::StartBy.into_expr().lt(db.dialect.now()))
        .filter(Column::Attempts.eq(0i64))
}

/// The jobs are judged by their types' stored policies, since this node's config may not define them.
async fn end_lost_attempts(tx: &Tx, rows: &[JobRow], result: &AttemptResult) -> Result<()> {
    let policies = stored_policies(tx, rows.iter().map(|row| &*row.job_type)).await?;
    let default_policy = Policy::default();
    let attempts = rows.iter().map(|row| {
        let policy = policies.get(&*row.job_type).unwrap_or(&default_policy);
        LockedAttempt { row, result, policy, finished_at: tx.now }
    });
    end_attempts(tx, attempts.collect()).await
}
