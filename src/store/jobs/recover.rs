//! Ends the attempts that dead nodes left running, and the jobs that did not start in time.

use super::end::{EndingJob, end_jobs};
use super::end_attempt::{LockedAttempt, end_attempts};
use super::rows::{JobRow, in_stage, lock_or_skip_jobs, not_set_aside};
use crate::domain::cluster::Departure;
use crate::domain::ids::{JobId, NodeId};
use crate::domain::job::{
    end::JobEnd, policy::Policy, policy::StartRules, result::AttemptResult, state::Stage,
};
use crate::domain::time::Time;
use crate::store::cluster::{
    nodes::{mark_as_died, unregister},
    types::stored_policies,
};
use crate::store::db::session::{Session, subquery};
use crate::store::db::{dialect::literal, error::Result, error::StoreError, transaction::Tx};
use crate::store::flows::repair::unsettled;
use crate::store::gates::release::release_locks_of_node;
use crate::store::parts::{LockStore, ReaperStore};
use entity::jobs::{Column, Entity as Jobs, Index};
use entity::{pauses, steps};
use sea_orm::sea_query::{ExprTrait, Query};
use sea_orm::{
    ColumnTrait, DerivePartialModel, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    Select,
};
use std::collections::HashMap;

const BATCH: u64 = 256;

#[derive(FromQueryResult)]
pub struct RecoveryNeeds {
    pub now: Time,
    pub has_late_jobs: bool,
    pub has_unsettled_jobs: bool,
    pub next_pause_end: Option<Time>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct StartedUnder {
    id: JobId,
    started_under: Option<String>,
}

impl ReaperStore {
    /// One cheap query, which every node makes each second.
    pub async fn recovery_needs(&self) -> Result<RecoveryNeeds> {
        self.db
            .read(async |db| {
                let any = |jobs: Select<Jobs>| subquery(jobs.column(Column::Id).limit(1)).is_not_null();
                let unsettled = unsettled(db).column(steps::Column::JobId).order_by_asc(steps::Column::JobId);
                let mut query = Query::select();
                query
                    .expr_as(db.dialect.now(), "now")
                    .expr_as(any(past_start_by(db)), "has_late_jobs")
                    .expr_as(subquery(unsettled.limit(1)).is_not_null(), "has_unsettled_jobs")
                    .expr_as(
                        subquery(db.select(pauses::Entity).expr(pauses::Column::EndsAt.min())),
                        "next_pause_end",
                    );
                db.fetch_one(&query).await
            })
            .await
    }

    /// When the first lease of a running job ends.
    pub async fn first_lease_end(&self) -> Result<Option<Time>> {
        let first = |db: &Session| {
            in_stage(db, Stage::Running).filter(not_set_aside(db)).expr(Column::LockedUntil.min())
        };
        let seconds: Option<i64> = self.db.read(async |db| db.value(first(db).as_query()).await).await?;
        Ok(seconds.map(Time::from_seconds))
    }

    /// Ends a batch of attempts whose lease ran out, and returns how many.
    pub async fn recover_expired(&self) -> Result<usize> {
        self.db
            .write_setting_aside(async |tx| {
                let ids: Vec<JobId> = tx.column(with_expired_lease(tx).limit(BATCH), Column::Id).await?;
                let mut rows = lock_or_skip_jobs(tx, ids).await?;
                // A renewal or a result may have come in before the rows were locked.
                rows.retain(|row| row.locked_until.is_some_and(|until| Time::from_seconds(until) <= tx.now));
                end_lost_attempts(tx, &rows, &AttemptResult::lease_ran_out()).await?;
                Ok(rows.len())
            })
            .await
    }

    /// Ends a batch of jobs that did not start within `start_within` or `expire_after`, and returns how many.
    pub async fn skip_late_jobs(&self) -> Result<usize> {
        self.db
            .write_setting_aside(async |tx| {
                let ids: Vec<JobId> = tx.column(past_start_by(tx).limit(BATCH), Column::Id).await?;
                let mut rows = lock_or_skip_jobs(tx, ids).await?;
                rows.retain(|row| row.attempts == 0 && row.start_by.is_some());
                end_jobs(
                    tx,
                    rows.iter()
                        .map(|row| EndingJob::waiting(row, JobEnd::too_late(row.is_scheduled()), tx.now))
                        .collect(),
                )
                .await?;
                Ok(rows.len())
            })
            .await
    }
}

impl LockStore {
    /// Ends all leases of a node at once, and takes it off the live nodes. Its processes must all be dead.
    /// Returns how many jobs it was running. If one of them cannot be ended now, the others are all the same, and
    /// the node stays on the register for another try.
    pub async fn recover_node(&self, node: NodeId, departure: Departure) -> Result<usize> {
        let mut recovered = 0;
        loop {
            let (count, left) =
                self.db.write_setting_aside(async |tx| recover_jobs_of(tx, node, departure).await).await?;
            recovered += count;
            match (count, left) {
                (_, None) => return Ok(recovered),
                (0, Some(job)) => return Err(StoreError::NotRecovered(job)),
                _ => {}
            }
        }
    }
}

/// Returns how many jobs were recovered, and one that was not.
async fn recover_jobs_of(tx: &Tx, node: NodeId, departure: Departure) -> Result<(usize, Option<JobId>)> {
    let running = in_stage(tx, Stage::Running).filter(Column::NodeId.eq(node));
    let ids: Vec<JobId> = tx.column(running, Column::Id).await?;
    let mut rows = lock_or_skip_jobs(tx, ids.iter().copied()).await?;
    let left = ids.into_iter().find(|id| rows.binary_search_by_key(id, |row| row.id).is_err());
    rows.retain(|row| row.node_id == Some(node));
    end_lost_attempts(tx, &rows, &AttemptResult::node_died()).await?;
    if left.is_none() {
        release_locks_of_node(tx, node).await?;
        match departure {
            Departure::Stopped => unregister(tx, node).await?,
            Departure::Died => mark_as_died(tx, node).await?,
        }
    }
    Ok((rows.len(), left))
}

fn with_expired_lease(db: &Session) -> Select<Jobs> {
    in_stage(db, Stage::Running)
        .filter(not_set_aside(db))
        .filter(Column::LockedUntil.into_expr().mul(literal(1000)).lte(db.dialect.now()))
}

fn past_start_by(db: &Session) -> Select<Jobs> {
    db.select_via(Jobs, Index::ByStart)
        .filter(not_set_aside(db))
        .filter(Column::StartBy.into_expr().lt(db.dialect.now()))
        .filter(Column::Attempts.eq(0i64))
}

/// Each job is judged by the rules that it was started under. An older node writes none on the row, and for its
/// jobs the type's stored policy stands in.
async fn end_lost_attempts(tx: &Tx, rows: &[JobRow], result: &AttemptResult) -> Result<()> {
    let own = started_policies(tx, rows).await?;
    let stored =
        stored_policies(tx, rows.iter().filter(|row| !own.contains_key(&row.id)).map(|row| &*row.job_type))
            .await?;
    let default_policy = Policy::default();
    let attempts = rows.iter().map(|row| {
        let policy = own.get(&row.id).or(stored.get(&*row.job_type)).unwrap_or(&default_policy);
        LockedAttempt { row, result, children: &[], policy, finished_at: tx.now }
    });
    end_attempts(tx, attempts.collect()).await
}

async fn started_policies(tx: &Tx, rows: &[JobRow]) -> Result<HashMap<JobId, Policy>> {
    let started: Vec<StartedUnder> =
        tx.rows_among(tx.select_via_primary_key(Jobs), Column::Id, rows.iter().map(|row| row.id)).await?;
    let policy = |row: StartedUnder| {
        Some((row.id, serde_json::from_str::<StartRules>(&row.started_under?).ok()?.into()))
    };
    Ok(started.into_iter().filter_map(policy).collect())
}
