//! Finds the job whose turn it is at a free lock.

use crate::domain::cluster::Cluster;
use crate::domain::gate::name::GateName;
use crate::domain::ids::JobId;
use crate::domain::job::state::Stage;
use crate::store::cluster::{nodes::live_nodes, types::paused_types};
use crate::store::db::session::Session;
use crate::store::db::{dialect::literal, error::Result};
use crate::store::jobs::rows::{JobRow, RankRow, in_order, may_run_on};
use entity::Text;
use entity::jobs::{Column, Entity as Jobs, Index};
use sea_orm::sea_query::{Expr, ExprTrait, Func, Order, Query};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect, Select};
use std::collections::{HashMap, HashSet};

/// How many waiting jobs one query reads for each lock key, on average.
const WAITERS_READ_PER_KEY: usize = 4;

/// Tells which jobs some node could start now. It reads the cluster once, and only if it has to.
#[derive(Default)]
pub struct StartableJobs {
    /// Types that the caller itself runs, and knows not to be paused.
    own_types: HashSet<String>,
    cluster_and_paused: Option<(Cluster, HashSet<String>)>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct Waiter {
    id: JobId,
    job_type: Text,
    host: Option<String>,
    stage: Stage,
    parked_at: Option<GateName>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct WaiterAtLock {
    awaited_lock: GateName,
    id: JobId,
}

impl StartableJobs {
    pub fn knowing(own_types: HashSet<String>) -> Self {
        Self { own_types, cluster_and_paused: None }
    }

    async fn includes(&mut self, db: &Session, job: &Waiter) -> Result<bool> {
        if job.host.is_none() && self.own_types.contains(&*job.job_type) {
            return Ok(true);
        }
        let (cluster, paused) = match &mut self.cluster_and_paused {
            Some(read) => read,
            unread => unread.insert((live_nodes(db).await?, paused_types(db).await?)),
        };
        Ok(!paused.contains(&*job.job_type) && cluster.runs(&job.job_type, job.host.as_deref()))
    }
}

/// The oldest due job that wants a lock key, among those that some node could start now.
///
/// A job that is parked at another gate lets other types go first. If there are none it keeps the turn, so that
/// the jobs of one type stay in order.
pub async fn turn_at_lock_key(
    db: &Session,
    lock: &GateName,
    startable: &mut StartableJobs,
) -> Result<Option<JobId>> {
    // Each job that cannot start rules out all jobs of its type and host, written as `TYPE/HOST`.
    let mut ruled_out: Vec<String> = Vec::new();
    let mut parked_elsewhere = None;
    let host = Func::coalesce([Column::Host.into_expr(), literal("")]);
    let type_and_host = Func::cust("CONCAT").args([Column::JobType.into_expr(), literal("/"), host.into()]);
    loop {
        let oldest = oldest_first(db.select_via(Jobs, Index::ByAwaitedLock))
            .filter(Column::AwaitedLock.eq(lock))
            .filter(db.dialect.is_among(type_and_host.clone().into(), &ruled_out).not())
            .limit(1);
        let Some(job) = db.rows::<Waiter>(oldest).await?.pop() else { return Ok(parked_elsewhere) };
        if startable.includes(db, &job).await? {
            if job.stage != Stage::Parked || job.parked_at.as_ref() == Some(lock) {
                return Ok(Some(job.id));
            }
            parked_elsewhere.get_or_insert(job.id);
        }
        ruled_out.push(format!("{}/{}", job.job_type.0, job.host.unwrap_or_default()));
    }
}

/// The oldest due job for each of many lock keys, in one query. Keys are missing from the answer if earlier
/// ones have so many waiting jobs that those fill it.
pub async fn oldest_at_lock_keys(db: &Session, locks: &[&GateName]) -> Result<HashMap<GateName, JobId>> {
    let by_lock = db.select_via(Jobs, Index::ByAwaitedLock).order_by_asc(Column::AwaitedLock);
    let query = oldest_first(by_lock).limit((WAITERS_READ_PER_KEY * locks.len()) as u64);
    let mut oldest = HashMap::new();
    for job in db.rows_among::<WaiterAtLock, _>(query, Column::AwaitedLock, locks.iter().copied()).await? {
        oldest.entry(job.awaited_lock).or_insert(job.id);
    }
    Ok(oldest)
}

/// The id of the oldest due job that wants a lock key. `lock` may be a column of the job that the outer query reads.
pub fn oldest_at(db: &Session, lock: Expr) -> Expr {
    let waiter = |column: Column| ("waiter", column);
    let oldest = Query::select()
        .column(waiter(Column::Id))
        .from_as(db.table(Jobs), "waiter")
        .and_where(Expr::col(waiter(Column::AwaitedLock)).eq(lock))
        .order_by_columns([(waiter(Column::ReadyAt), Order::Asc), (waiter(Column::Id), Order::Asc)])
        .limit(1)
        .take();
    oldest.into()
}

/// The best-ranked job that is parked at the overlap lock of `job`, or is in the queue on its way there.
pub async fn turn_at_overlap_lock(
    db: &Session,
    lock: &GateName,
    job: &JobRow,
    host: &str,
) -> Result<Option<JobId>> {
    let has_same_lock = match &job.schedule_key {
        Some(key) => Column::ScheduleKey.eq(key.0.as_bytes()),
        None => Column::ScheduleKey.is_null(),
    };
    let queued =
        |stage| in_order(db, stage, &job.job_type).filter(may_run_on(host)).filter(has_same_lock.clone());
    let mut firsts: Vec<RankRow> = Vec::new();
    for jobs in [parked_in_order(db, lock), queued(Stage::Ready), queued(Stage::Gated)] {
        firsts.extend(db.rows::<RankRow>(jobs.limit(1)).await?);
    }
    Ok(firsts.into_iter().min_by_key(|job| job.rank()).map(|job| job.id))
}

/// The jobs parked at a gate, in the order of their ranks.
pub fn parked_in_order(db: &Session, gate: &GateName) -> Select<Jobs> {
    db.select_via(Jobs, Index::ByParkedAt)
        .filter(Column::ParkedAt.eq(gate))
        .order_by_asc(Column::Place)
        .order_by_asc(Column::Id)
}

fn oldest_first(jobs: Select<Jobs>) -> Select<Jobs> {
    jobs.order_by_asc(Column::ReadyAt).order_by_asc(Column::Id)
}
