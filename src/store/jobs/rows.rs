//! The usual ways to find, lock and write rows of `jobs`.

use crate::domain::flow::run::{OverlapScope, Run};
use crate::domain::gate::name::GateName;
use crate::domain::ids::{Fence, FlowId, JobId, NodeId, Token};
use crate::domain::job::state::{Stage, State};
use crate::domain::job::{job_type::GateKeys, retry::AttemptCount};
use crate::domain::queue::{fair::FairKey, head::Head, line::Line, placement::Placement, rank::Rank};
use crate::domain::time::Time;
use crate::store::db::batch::{insert_for_ids, update_each};
use crate::store::db::dialect::{Dialect, literal, unindexed};
use crate::store::db::values::{BinaryText, Number};
use crate::store::db::{error::Result, session::MOST_LISTED, session::Session, transaction::Tx};
use entity::jobs::{self, Column, Entity as Jobs, Index};
use entity::{Flag, Text};
use migration::{FORMAT_WITH_FLOWS, FORMAT_WITH_TENANTS};
use sea_orm::sea_query::{Expr, ExprTrait, Func};
use sea_orm::{
    ColumnTrait, Condition, DerivePartialModel, FromQueryResult, QueryFilter, QueryOrder, QuerySelect,
    QueryTrait, Select,
};
use std::collections::BTreeSet;

/// The stages of a job that is admitted, has not ended, and is not held back by its flow.
pub const OPEN_STAGES: [Stage; 6] =
    [Stage::Behind, Stage::Delayed, Stage::Ready, Stage::Gated, Stage::Parked, Stage::Running];

/// The stages from which a job can be started.
pub const DUE_STAGES: [Stage; 3] = [Stage::Ready, Stage::Gated, Stage::Parked];

/// What is needed to move a job between stages. It leaves out the large columns.
#[derive(FromQueryResult)]
pub struct JobRow {
    pub id: JobId,
    #[sea_orm(from_alias = "type")]
    pub job_type: Text,
    pub stage: Stage,
    pub priority: Option<Number>,
    pub attempts: i64,
    pub attempts_forgiven: i64,
    pub cancel_requested: Flag,
    pub created_at: Option<Time>,
    pub ready_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub tick: Option<Time>,
    pub host: Option<String>,
    pub start_by: Option<Time>,
    pub unique_key: Option<Vec<u8>>,
    pub lock_key: Option<GateName>,
    pub limit_key: Option<GateName>,
    #[sea_orm(from_alias = "gate")]
    pub parked_at: Option<GateName>,
    pub token: Option<Token>,
    pub fence: Fence,
    /// Unix seconds.
    pub locked_until: Option<i64>,
    pub node_id: Option<NodeId>,
    pub node: Option<String>,
    pub started_at: Option<Time>,
    pub output_bytes: i64,
    pub schedule_key: Option<BinaryText>,
    pub fair_key: Option<FairKey>,
    pub is_backfill: Option<Flag>,
    pub is_ordered: Option<Flag>,
    pub in_unique_line: Option<Flag>,
    pub flow_id: Option<FlowId>,
    root_id: Option<JobId>,
    overlap_scope: Option<OverlapScope>,
}

/// Adds the columns of a [`JobRow`]. They are listed by hand, because a command may run on tables without the last few.
fn select_job_row(db: &Session, jobs: Select<Jobs>) -> Select<Jobs> {
    use Column::*;
    let jobs = jobs
        .columns([Id, JobType, Priority, Attempts, AttemptsForgiven, CancelRequested, CreatedAt, ReadyAt])
        .columns([FinishedAt, Tick, Host, StartBy, UniqueKey, LockKey, LimitKey, ParkedAt])
        .columns([Token, Fence, LockedUntil, NodeId, Node, StartedAt, OutputBytes])
        .column_as(readable_stage(), "stage");
    let of_tenants =
        [ScheduleKey, FairKey, IsBackfill, IsOrdered, InUniqueLine].map(|it| (FORMAT_WITH_TENANTS, it));
    let of_flows = [FlowId, RootId, OverlapScope].map(|it| (FORMAT_WITH_FLOWS, it));
    let newer = of_tenants.into_iter().chain(of_flows);
    newer.fold(jobs, |jobs, (format, column)| jobs.column_as(db.column_since(format, column), column))
}

#[derive(Clone, Copy, DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
pub struct RankRow {
    pub place: i64,
    pub id: JobId,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
pub struct IdRow {
    pub id: JobId,
}

impl JobRow {
    pub fn state(&self) -> State {
        State::of(self.stage)
    }

    pub fn is_due(&self) -> bool {
        DUE_STAGES.contains(&self.stage)
    }

    pub fn attempt_count(&self) -> AttemptCount {
        AttemptCount { total: self.attempts, forgiven: self.attempts_forgiven }
    }

    /// Where the job waits if it goes back to the queue as it is.
    pub fn placement(&self) -> Placement<'_> {
        Placement {
            job_type: &self.job_type,
            priority: self.priority.map_or(0, |priority| priority.0),
            ready_at: self.ready_at.unwrap_or_default(),
            lock: self.lock_key.clone(),
            has_start_by: self.start_by.is_some(),
            fair_key: self.fair_key,
            is_ordered: self.is_ordered.is_some(),
            parked_at: None,
            behind_in: None,
            is_waiting: false,
            run: self.run(),
        }
    }

    pub fn run(&self) -> Option<Run> {
        Run::from_stored(self.root_id, self.overlap_scope, self.flow_id)
    }

    pub fn gate_keys(&self) -> GateKeys {
        let schedule_key = self.schedule_key.clone().map(|key| key.0);
        GateKeys { schedule_key, lock: self.lock_key.clone(), limit: self.limit_key.clone() }
    }

    /// Whether the Scheduler made it for a tick. The later steps of a declared flow only share their root's tick.
    pub fn is_scheduled(&self) -> bool {
        let is_later_step = self.flow_id.is_some_and(|flow| flow.first_job() != self.id);
        self.tick.is_some() && self.is_backfill.is_none() && !is_later_step
    }

    pub fn unique_line(&self) -> Option<Line> {
        self.in_unique_line.and(self.unique_key.as_deref()).map(Line::of_unique_key)
    }

    /// The lines that the job may stand in.
    pub fn lines(&self) -> impl Iterator<Item = Line> + use<> {
        self.run()
            .map(|run| Line::Runs(run.scope))
            .into_iter()
            .chain(self.unique_line())
            .chain(self.is_ordered.and(self.lock_key.as_ref()).and_then(Line::of_lock))
    }

    /// The line in which it waits for another job.
    pub fn behind_in(&self) -> Option<Line> {
        Line::from_stored(&self.parked_at.as_ref().filter(|_| self.stage == Stage::Behind)?.stored())
    }
}

impl RankRow {
    pub fn rank(self) -> Rank {
        Rank { place: self.place, id: self.id }
    }
}

/// The `stage` column, for a query that may meet a stage from a later release.
pub fn readable_stage() -> Expr {
    let is_known = Column::Stage.into_expr().is_in(Stage::known().map(literal));
    Expr::case(is_known, Column::Stage.into_expr()).finally(literal(Stage::Unknown)).into()
}

/// The first `length` characters of a text, or bytes of a blob. An application may write any amount.
pub fn cut_to(text: Expr, length: usize) -> Expr {
    Func::cust("substr").args([text, literal(1), literal(length as i32)]).into()
}

/// The size of the payload in bytes.
pub fn payload_size(dialect: Dialect) -> Expr {
    size_of_text(dialect, Column::Payload.into_expr())
}

/// In bytes, and 0 for null.
pub fn size_of_text(dialect: Dialect, text: Expr) -> Expr {
    let size = Func::cust("octet_length").arg(text);
    dialect.to_i64(Func::coalesce([size.into(), literal(0)]).into())
}

/// Jobs that any host may run, or that `host` may.
pub fn may_run_on(host: &str) -> Condition {
    Condition::any().add(Column::Host.is_null()).add(Column::Host.eq(host))
}

/// Leaves out the jobs that are set aside, so that they cannot fill a batch.
pub fn not_set_aside(db: &Session) -> Condition {
    let ids = db.shared.set_aside.ids();
    Condition::all()
        .add_option((!ids.is_empty()).then(|| db.dialect.is_among(unindexed(Column::Id), ids).not()))
}

/// [`not_set_aside`] for a query on one type, which may be set aside as a whole.
pub fn not_set_aside_in(db: &Session, job_type: &str) -> Condition {
    not_set_aside(db).add_option(db.shared.set_aside.has_whole_type(job_type).then(|| literal(false)))
}

pub fn in_stage(db: &Session, stage: Stage) -> Select<Jobs> {
    db.select_via(Jobs, Index::ByStage).filter(Column::Stage.eq(stage))
}

/// A condition that none of the types has a job in the [`OPEN_STAGES`].
pub fn none_has_open_jobs<'a>(db: &Session, types: impl Iterator<Item = &'a str>) -> Expr {
    let open = db.select_via(Jobs, Index::ByStage).filter(Column::Stage.is_in(OPEN_STAGES));
    Expr::not_exists(open.filter(db.is_among(Column::JobType, types)).expr(literal(1)).into_query())
}

/// The jobs of one type in one stage, in the order of their ranks.
pub fn in_order(db: &Session, stage: Stage, job_type: &str) -> Select<Jobs> {
    in_stage(db, stage)
        .filter(Column::JobType.eq(job_type))
        .order_by_asc(Column::Place)
        .order_by_asc(Column::Id)
}

/// [`in_order`], starting at a head.
pub fn from_head(db: &Session, head: &Head) -> Select<Jobs> {
    let jobs = in_order(db, head.stage, &head.job_type);
    // Starting there only serves to skip the index entries of moved rows, which SQLite does not keep.
    if db.dialect == Dialect::Sqlite {
        return jobs;
    }
    let rank = [Column::Place.into_expr(), Column::Id.into_expr()];
    jobs.filter(db.dialect.pair_at_least(rank, [head.rank.place.into(), head.rank.id.into()]))
}

/// Reads the jobs that exist, without locking them.
pub async fn read_jobs(db: &Session, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<JobRow>> {
    rows_in_id_order(db, db.select_via_primary_key(Jobs), ids).await
}

pub async fn existing_jobs(db: &Session, ids: impl IntoIterator<Item = JobId>) -> Result<BTreeSet<JobId>> {
    let rows: Vec<IdRow> = db.rows_among(db.select_via_primary_key(Jobs), Column::Id, ids).await?;
    Ok(rows.iter().map(|row| row.id).collect())
}

/// Locks the jobs that exist, waiting for other transactions if need be.
pub async fn lock_jobs(tx: &Tx, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<JobRow>> {
    rows_in_id_order(tx, tx.select_via_primary_key(Jobs).lock_exclusive(), ids).await
}

/// Locks the jobs that exist, that no other transaction is working on, and that are not set aside. It is
/// for jobs that the transaction has picked itself: if it fails, one of them may be set aside.
pub async fn lock_or_skip_jobs(tx: &Tx, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<JobRow>> {
    lock_or_skip_given_jobs(tx, tx.choose(ids)).await
}

/// Like [`lock_or_skip_jobs`], for jobs that the caller was given and must deal with, even if they are set aside.
pub async fn lock_or_skip_given_jobs(tx: &Tx, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<JobRow>> {
    rows_in_id_order(tx, tx.dialect.lock_or_skip(tx.select_via_primary_key(Jobs)), ids).await
}

/// All transactions lock jobs in the order of their ids, which rules out most deadlocks.
async fn rows_in_id_order(
    db: &Session,
    query: Select<Jobs>,
    ids: impl IntoIterator<Item = JobId>,
) -> Result<Vec<JobRow>> {
    let mut ids: Vec<JobId> = ids.into_iter().collect();
    ids.sort_unstable();
    let mut rows = Vec::new();
    for ids in ids.chunks(MOST_LISTED) {
        let listed =
            query.clone().filter(db.is_among(Column::Id, ids.iter().copied())).order_by_asc(Column::Id);
        rows.extend(db.fetch(select_job_row(db, listed).as_query()).await?);
    }
    Ok(rows)
}

pub async fn insert_jobs(tx: &Tx, rows: impl IntoIterator<Item = jobs::ActiveModel>) -> Result<Vec<JobId>> {
    Ok(insert_for_ids(tx, rows, Column::Id).await?.into_iter().map(JobId).collect())
}

pub async fn update_jobs(
    tx: &Tx,
    changes: impl IntoIterator<Item = (JobId, jobs::ActiveModel)>,
) -> Result<()> {
    update_each(tx, Column::Id, changes).await
}
