//! Deletes old history, in small batches along an index. The jobs of flows are left to [`crate::store::flows::prune`].

use super::heads::heads_of_stages;
use super::rows::{IdRow, RankRow, in_order, in_stage};
use crate::domain::job::state::{Stage, State};
use crate::domain::queue::head::Head;
use crate::domain::{ids::FlowId, ids::JobId, retention::Retentions, time::Time};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::{batch::delete_each, dialect::unindexed};
use crate::store::db::{session::MOST_LISTED, session::Session, sift::sift, transaction::Tx};
use crate::store::parts::ReaperStore;
use entity::attempts;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

const BATCH: usize = 1024;
/// A batch that fails is sifted only at this size, since each job in it may cost two transactions.
const SMALL_BATCH: usize = 16;
/// The newest jobs of each type stay whatever their age, so that a rare job keeps some history.
const ALWAYS_KEPT: usize = 10;
/// Jobs end in nearly the order of their ids, so the newest are among this many that ended last.
const LAST_TO_END: u64 = 64;

/// The ended jobs of one type that are past their retention, and how far their pruning has come.
#[derive(Default)]
pub struct ExpiredHistory {
    pub job_type: String,
    /// Every final stage in which the type has jobs.
    stages: Vec<Stage>,
    to_prune: Vec<ExpiredStage>,
    /// It is looked up when the type's turn comes.
    always_kept: Option<AlwaysKept>,
    /// Set after a batch has failed. It doubles with each that passes.
    reduced_batch: Option<usize>,
}

/// The jobs of one type that stay whatever their age.
#[derive(Clone, Copy)]
pub struct AlwaysKept {
    /// Those from this id on.
    from: JobId,
    /// Set while the type has a failed job, which would otherwise come to look like its last result.
    last_success: Option<JobId>,
}

impl AlwaysKept {
    /// For a type that has gone.
    pub const NONE: Self = Self { from: JobId(i64::MAX), last_success: None };

    pub fn has(self, job: JobId) -> bool {
        job >= self.from || Some(job) == self.last_success
    }
}

struct ExpiredStage {
    head: Head,
    ended_before: Time,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct ExpiredJob {
    #[sea_orm(nested)]
    rank: RankRow,
    flow_id: Option<FlowId>,
}

#[derive(Default)]
pub struct PrunedBatch {
    pub deleted: usize,
    /// A job that the database would not delete, as when an application's foreign key refers to it.
    pub refused: Option<(JobId, Arc<StoreError>)>,
}

impl ExpiredHistory {
    pub fn is_pruned(&self) -> bool {
        self.to_prune.is_empty()
    }
}

impl ReaperStore {
    /// Of the `forgotten` types, not even the newest jobs stay.
    pub async fn expired_history(
        &self,
        retentions: &Retentions,
        forgotten: &HashSet<String>,
    ) -> Result<Vec<ExpiredHistory>> {
        let now = self.db.now().await?;
        let mut by_type = BTreeMap::<String, ExpiredHistory>::new();
        for head in
            self.db.read(async |db| heads_of_stages(db, Stage::Succeeded..=Stage::Skipped).await).await?
        {
            let ended_before = now - retentions.of(&head.job_type).for_state(State::of(head.stage));
            let history = by_type.entry(head.job_type.clone()).or_default();
            history.job_type.clone_from(&head.job_type);
            history.always_kept = forgotten.contains(&head.job_type).then_some(AlwaysKept::NONE);
            history.stages.push(head.stage);
            if head.rank.place < ended_before.0 {
                history.to_prune.push(ExpiredStage { head, ended_before });
            }
        }
        Ok(by_type.into_values().filter(|history| !history.is_pruned()).collect())
    }

    /// Deletes the next batch of `history`.
    pub async fn prune(&self, history: &mut ExpiredHistory) -> Result<PrunedBatch> {
        if history.always_kept.is_none() {
            let find = async |db: &Session| always_kept(db, &history.job_type, &history.stages).await;
            history.always_kept = self.db.read(find).await?;
        }
        let (Some(kept), Some(expired)) = (history.always_kept, history.to_prune.last_mut()) else {
            history.to_prune.clear();
            return Ok(PrunedBatch::default());
        };
        let size = history.reduced_batch.unwrap_or(BATCH);
        let found = self.db.read(async |db| oldest_expired(db, expired, kept.from, size).await).await?;
        // A flow may keep any number of expired jobs. They are read too, so that no statement has to scan past them all.
        let last = found.get(size - 1).map(|job| job.rank);
        let found: Vec<RankRow> = found
            .iter()
            .filter(|job| job.flow_id.is_none() && !kept.has(job.rank.id))
            .map(|job| job.rank)
            .collect();
        let db = self.db.impatient();
        let delete = async |jobs: &[RankRow]| {
            db.write(async |tx| delete_if_still_expired(tx, jobs, expired).await).await
        };
        let batch = if found.is_empty() {
            PrunedBatch::default()
        } else if found.len() <= SMALL_BATCH {
            let sifted = sift(&found, delete).await.unless_outage()?;
            PrunedBatch {
                deleted: sifted.done.iter().map(|(_, count)| count).sum(),
                refused: sifted
                    .failed
                    .iter()
                    .find_map(|(jobs, error)| Some((jobs.first()?.id, error.clone()))),
            }
        } else {
            match delete(&found).await {
                Err(error) if error.concerns_rows() => {
                    history.reduced_batch = Some(SMALL_BATCH);
                    return Ok(PrunedBatch::default());
                }
                deleted => PrunedBatch { deleted: deleted?, refused: None },
            }
        };
        if batch.refused.is_none() {
            history.reduced_batch = Some(2 * size).filter(|doubled| *doubled < BATCH);
        }
        match last {
            Some(last) => expired.head.rank = last.rank().next(),
            None => drop(history.to_prune.pop()),
        }
        Ok(batch)
    }
}

/// `None` if the type has no more jobs than always stay.
pub async fn always_kept(db: &Session, job_type: &str, stages: &[Stage]) -> Result<Option<AlwaysKept>> {
    let (mut newest, mut last_success, mut has_failed) = (Vec::<JobId>::new(), None, false);
    for stage in stages {
        let last_to_end = in_stage(db, *stage)
            .filter(Column::JobType.eq(job_type))
            .order_by_desc(Column::Place)
            .order_by_desc(Column::Id)
            .limit(LAST_TO_END);
        let ids: Vec<JobId> = db.column(last_to_end, Column::Id).await?;
        last_success = ids.first().copied().filter(|_| *stage == Stage::Succeeded).or(last_success);
        has_failed |= *stage == Stage::Failed && !ids.is_empty();
        newest.extend(ids);
    }
    newest.sort_unstable_by(|a, b| b.cmp(a));
    let last_success = last_success.filter(|_| has_failed);
    Ok((newest.len() > ALWAYS_KEPT).then(|| AlwaysKept { from: newest[ALWAYS_KEPT - 1], last_success }))
}

async fn oldest_expired(
    db: &Session,
    expired: &ExpiredStage,
    kept_from: JobId,
    size: usize,
) -> Result<Vec<ExpiredJob>> {
    let ExpiredStage { head, ended_before } = expired;
    // The read starts at the head on SQLite too, to get past the jobs that could not be deleted.
    let rank = [Column::Place.into_expr(), Column::Id.into_expr()];
    let oldest = in_order(db, head.stage, &head.job_type)
        .filter(db.dialect.pair_at_least(rank, [head.rank.place.into(), head.rank.id.into()]))
        .filter(Column::Place.lt(*ended_before))
        .filter(unindexed(Column::Id).lt(kept_from));
    db.rows(oldest.limit(size as u64)).await
}

async fn delete_if_still_expired(tx: &Tx, found: &[RankRow], expired: &ExpiredStage) -> Result<usize> {
    let ExpiredStage { head, ended_before } = expired;
    // An operator may have retried one of them since, or a new job may have come to wait for it.
    let still_expired = tx
        .select_via_primary_key(Jobs)
        .filter(unindexed(Column::Stage).eq(head.stage))
        .filter(unindexed(Column::Place).lt(*ended_before))
        .filter(Column::FlowId.is_null());
    let locked: Vec<IdRow> = tx
        .rows_among(tx.dialect.lock_or_skip(still_expired), Column::Id, found.iter().map(|job| job.id))
        .await?;
    delete_jobs(tx, &Vec::from_iter(locked.iter().map(|job| job.id))).await.map(|()| locked.len())
}

pub async fn delete_jobs(tx: &Tx, ids: &[JobId]) -> Result<()> {
    for ids in ids.chunks(MOST_LISTED) {
        let is_theirs = tx.is_among(attempts::Column::JobId, ids.iter().copied());
        tx.execute(tx.delete(attempts::Entity).and_where(is_theirs)).await?;
    }
    delete_each(tx, Jobs, Column::Id, ids.iter().copied()).await
}
