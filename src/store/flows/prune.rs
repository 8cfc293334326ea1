//! Deletes flows whole, once all their jobs have ended and the last end is past its retention.

use super::rows::{delete_steps, read_steps};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::state::{Stage, State};
use crate::domain::{retention::Retentions, time::Time};
use crate::store::db::dialect::{literal, unindexed};
use crate::store::db::{batch::delete_each, error::Result, session::Session, sift::sift, transaction::Tx};
use crate::store::jobs::prune::{AlwaysKept, PrunedBatch, always_kept, delete_jobs};
use crate::store::jobs::rows::{existing_jobs, lock_or_skip_given_jobs};
use crate::store::parts::ReaperStore;
use entity::{Flag, Status, Text, flows, steps, waits};
use sea_orm::sea_query::{Expr, ExprTrait, JoinType};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

const MOST_FLOWS_AT_ONCE: u64 = 256;
/// A larger flow takes several transactions, one straight after another.
const MOST_JOBS_AT_ONCE: i64 = 4096;

/// The flows that may be past their retention, and how far their pruning has come.
#[derive(Clone)]
pub struct ExpiredFlows {
    retentions: Arc<Retentions>,
    now: Time,
    has_failed: Flag,
    /// By the shortest retention of any type.
    ended_before: Time,
    /// The end and the id from which to go on. `None` once all are dealt with.
    from: Option<(Time, FlowId)>,
    /// By type. `None` means all its jobs.
    always_kept: HashMap<String, Option<AlwaysKept>>,
}

#[derive(Clone, Copy, DerivePartialModel)]
#[sea_orm(entity = "flows::Entity")]
struct EndedFlow {
    id: FlowId,
    jobs: i64,
    ended_at: Time,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "steps::Entity")]
struct NewestOfType {
    flow_id: FlowId,
    job_type: Text,
    status: Status,
    #[sea_orm(from_expr = "steps::Column::JobId.max()")]
    newest: JobId,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "steps::Entity")]
struct Member {
    flow_id: FlowId,
    job_id: JobId,
}

impl ExpiredFlows {
    pub fn is_pruned(&self) -> bool {
        self.from.is_none()
    }

    /// Whether a job keeps its flow, which ended at `ended_at`.
    async fn is_needed(&mut self, db: &Session, job: (&str, JobId, State), ended_at: Time) -> Result<bool> {
        let (job_type, id, state) = job;
        Ok(ended_at + self.retentions.of(job_type).for_state(state) >= self.now
            || self.always_keeps(db, job_type, id).await?)
    }

    /// Whether this is one of the newest jobs of its type, which stay whatever their age.
    async fn always_keeps(&mut self, db: &Session, job_type: &str, job: JobId) -> Result<bool> {
        if !self.always_kept.contains_key(job_type) {
            let stages = Vec::from_iter(Stage::known().filter(|stage| State::of(*stage).is_final()));
            self.always_kept.insert(job_type.to_owned(), always_kept(db, job_type, &stages).await?);
        }
        Ok(self.always_kept.get(job_type).is_some_and(|kept| kept.is_none_or(|kept| kept.has(job))))
    }
}

impl ReaperStore {
    /// Of the `forgotten` types, not even the newest jobs keep a flow.
    pub async fn expired_flows(
        &self,
        retentions: &Retentions,
        forgotten: &HashSet<String>,
    ) -> Result<[ExpiredFlows; 2]> {
        let (now, shortest) = (self.db.now().await?, retentions.shortest());
        let retentions = Arc::new(retentions.clone());
        let expired = |has_failed, kept_for| ExpiredFlows {
            retentions: retentions.clone(),
            now,
            has_failed,
            ended_before: now - kept_for,
            from: Some((Time(0), FlowId(0))),
            always_kept: forgotten.iter().map(|name| (name.clone(), Some(AlwaysKept::NONE))).collect(),
        };
        Ok([expired(Flag::No, shortest.succeeded), expired(Flag::Yes, shortest.failed)])
    }

    /// Deletes the next batch of `expired`.
    pub async fn prune_flows(&self, expired: &mut ExpiredFlows) -> Result<PrunedBatch> {
        let find = async |db: &Session| {
            let mut looking = expired.clone();
            let found = oldest_expired(db, &looking).await?;
            Ok((without_needed(db, &found, &mut looking).await?, found.last().copied(), looking.always_kept))
        };
        let (unneeded, last, always_kept) = self.db.read(find).await?;
        expired.always_kept = always_kept;
        let (db, ended_before) = (self.db.impatient(), expired.ended_before);
        let delete = async |flows: &[FlowId]| {
            db.write(async |tx| delete_if_still_expired(tx, flows, ended_before).await).await
        };
        let next = last.map(|last| (last.ended_at, FlowId(last.id.0 + 1)));
        if unneeded.is_empty() {
            expired.from = next;
            return Ok(PrunedBatch::default());
        }
        let sifted = sift(&unneeded, delete).await.unless_outage()?;
        let deleted = sifted.done.iter().map(|(_, count)| count).sum();
        // A full transaction may have left a part of its flow.
        if deleted < MOST_JOBS_AT_ONCE as usize {
            expired.from = next;
        }
        let refused =
            sifted.failed.iter().find_map(|(flows, error)| Some((flows.first()?.first_job(), error.clone())));
        Ok(PrunedBatch { deleted, refused })
    }
}

/// As many as one transaction can delete whole, or else one.
async fn oldest_expired(db: &Session, expired: &ExpiredFlows) -> Result<Vec<EndedFlow>> {
    use flows::Column::{EndedAt, HasFailed, Id};
    let Some((time, id)) = expired.from else { return Ok(Vec::new()) };
    let oldest = db
        .select_via(flows::Entity, flows::Index::ByEnd)
        .filter(HasFailed.eq(expired.has_failed))
        .filter(db.dialect.pair_at_least([EndedAt.into_expr(), Id.into_expr()], [time.into(), id.into()]))
        .filter(EndedAt.lt(expired.ended_before))
        .order_by_asc(EndedAt)
        .order_by_asc(Id);
    let (mut found, mut jobs): (Vec<EndedFlow>, _) = (db.rows(oldest.limit(MOST_FLOWS_AT_ONCE)).await?, 0);
    let fitting = found.iter().take_while(|flow| {
        jobs += flow.jobs;
        jobs <= MOST_JOBS_AT_ONCE
    });
    found.truncate(fitting.count().max(1));
    Ok(found)
}

/// Leaves out the flows that one of their jobs keeps, by its type's retention or as one of its newest. Nearly all of
/// those show it by their first job, so a large flow that stays is not read at every pass.
async fn without_needed(
    db: &Session,
    found: &[EndedFlow],
    expired: &mut ExpiredFlows,
) -> Result<Vec<FlowId>> {
    let mut unneeded: BTreeMap<FlowId, Time> = found.iter().map(|flow| (flow.id, flow.ended_at)).collect();
    for first in read_steps(db, found.iter().map(|flow| flow.id.first_job())).await? {
        if let Some(&ended_at) = unneeded.get(&first.flow)
            && expired.is_needed(db, (&first.job_type, first.job, first.state), ended_at).await?
        {
            unneeded.remove(&first.flow);
        }
    }
    let alike = db
        .select_via(steps::Entity, steps::Index::ByFlow)
        .group_by(steps::Column::FlowId)
        .group_by(steps::Column::JobType)
        .group_by(steps::Column::Status);
    let groups: Vec<NewestOfType> =
        db.rows_among(alike, steps::Column::FlowId, unneeded.keys().copied()).await?;
    for NewestOfType { flow_id, job_type, status, newest } in groups {
        if let Some(&ended_at) = unneeded.get(&flow_id)
            && expired.is_needed(db, (&job_type, newest, State::of_status(status)), ended_at).await?
        {
            unneeded.remove(&flow_id);
        }
    }
    Ok(unneeded.into_keys().collect())
}

/// Returns how many jobs it deleted.
async fn delete_if_still_expired(tx: &Tx, ids: &[FlowId], ended_before: Time) -> Result<usize> {
    // A retry or a new job may have opened one of them since.
    let still_expired =
        tx.select_via_primary_key(flows::Entity).filter(unindexed(flows::Column::EndedAt).lt(ended_before));
    let locked: Vec<EndedFlow> =
        tx.rows_among(tx.dialect.lock_or_skip(still_expired), flows::Column::Id, ids.iter().copied()).await?;
    let mut flows: BTreeSet<FlowId> = locked.iter().map(|flow| flow.id).collect();
    for flow in still_awaited(tx, &flows).await? {
        flows.remove(&flow);
    }
    let newest_first = tx
        .select_via(steps::Entity, steps::Index::ByFlow)
        .order_by_desc(steps::Column::FlowId)
        .order_by_desc(steps::Column::JobId)
        .limit(MOST_JOBS_AT_ONCE as u64 + 1);
    let mut members: Vec<Member> = tx.rows_among(newest_first, steps::Column::FlowId, flows.clone()).await?;
    let has_more = members.len() > MOST_JOBS_AT_ONCE as usize;
    members.truncate(MOST_JOBS_AT_ONCE as usize);

    // A flow stays if the row of one of its jobs is locked, or if an older release has retried that job.
    let rows = lock_or_skip_given_jobs(tx, members.iter().map(|member| member.job_id)).await?;
    let row_of = |id| rows.binary_search_by_key(&id, |row| row.id).ok().map(|position| &rows[position]);
    let held =
        existing_jobs(tx, members.iter().map(|it| it.job_id).filter(|id| row_of(*id).is_none())).await?;
    let own_row = |member: &Member| row_of(member.job_id).filter(|row| row.flow_id == Some(member.flow_id));
    for member in &members {
        if held.contains(&member.job_id) || own_row(member).is_some_and(|row| !row.state().is_final()) {
            flows.remove(&member.flow_id);
        }
    }
    members.retain(|member| flows.contains(&member.flow_id));

    delete_jobs(tx, &Vec::from_iter(members.iter().filter_map(own_row).map(|row| row.id))).await?;
    delete_steps(tx, &Vec::from_iter(members.iter().map(|member| member.job_id))).await?;
    delete_each(tx, flows::Entity, flows::Column::Id, flows.into_iter().filter(|_| !has_more)).await?;
    Ok(members.len())
}

/// Those of these ended flows whose jobs have a waiter that is open, and may need their results, or that still counts
/// something as open.
async fn still_awaited(tx: &Tx, flows: &BTreeSet<FlowId>) -> Result<Vec<FlowId>> {
    let of_waiter = |column: steps::Column| Expr::col(("waiter", column));
    let mut query = tx
        .select_via(steps::Entity, steps::Index::ByFlow)
        .filter(tx.dialect.is_among(steps::Column::FlowId.into_expr(), flows.iter().copied()))
        .column(steps::Column::FlowId)
        .distinct()
        .into_query();
    let is_for_it = waits::Column::AwaitedId.into_expr().eq(steps::Column::JobId.into_expr());
    let is_its_waiter = of_waiter(steps::Column::JobId).eq(waits::Column::WaiterId.into_expr());
    query
        .join(JoinType::InnerJoin, tx.aliased(waits::Entity), is_for_it)
        .join_as(JoinType::InnerJoin, tx.table(steps::Entity), "waiter", is_its_waiter)
        .and_where(
            of_waiter(steps::Column::Status)
                .add(literal(0))
                .eq(literal(State::Pending.status()))
                .or(of_waiter(steps::Column::AwaitedOpen).gt(literal(0))),
        );
    tx.first_column(&query).await
}
