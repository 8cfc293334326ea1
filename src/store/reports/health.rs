//! The facts from which problems are worked out, besides the counts.

use crate::domain::gate::{name::GateName, state::Gates};
use crate::domain::ids::{JobId, NodeId, Token};
use crate::domain::job::slots::{RunningJob, Slots};
use crate::domain::job::state::{Outcome, Stage};
use crate::domain::{health::Health, time::Time};
use crate::domain::{job::wait::Wait, queue::line::LineStates};
use crate::store::cluster::nodes::{DIED, LIVE_FOR, is_alive};
use crate::store::db::{dialect::literal, error::Result, session::Session, values::BinaryText};
use crate::store::gates::rows::read_gates;
use crate::store::jobs::lines::read_lines;
use crate::store::jobs::rows::{cut_to, in_order, in_stage};
use crate::store::parts::OpsStore;
use entity::jobs::{Column, Entity as Jobs};
use entity::{Text, attempts, job_types, nodes};
use migration::FORMAT_WITH_HEALTH_AND_ABSORBED_KEYS;
use sea_orm::sea_query::{Expr, ExprTrait, JoinType, Order, Query};
use sea_orm::{
    ColumnTrait, DerivePartialModel, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
};
use std::collections::{BTreeSet, HashMap};

/// Failed attempts are looked for among this many of the newest jobs' attempts, so that the cost is bounded.
const RECENT_ATTEMPTS: u64 = 10_000;
const MOST_ERROR_CHARACTERS: usize = 200;

/// A node that is on the register, but no longer live.
#[derive(DerivePartialModel)]
#[sea_orm(entity = "nodes::Entity")]
pub struct SilentNode {
    pub id: NodeId,
    pub name: String,
    pub host: String,
    phase: String,
    alive_until: Time,
}

/// A failed attempt of a job that will be tried again, or is being tried again.
#[derive(Clone, FromQueryResult)]
pub struct FailedAttempt {
    pub job_id: JobId,
    #[sea_orm(from_alias = "type")]
    pub job_type: Text,
    pub host: Option<String>,
    pub node: Option<String>,
    pub finished_at: Time,
    pub error: Option<String>,
}

/// The jobs of one type in one stage. With a host, only those that belong to it.
pub struct JobGroup<'a> {
    pub job_type: &'a str,
    pub host: Option<&'a str>,
    pub stage: Stage,
}

/// The job that stands for a [`JobGroup`]: the next to start, or the last to end.
#[derive(Clone, Debug, FromQueryResult)]
pub struct Sample {
    group_number: i64,
    pub id: JobId,
    pub tick: Option<Time>,
    pub created_at: Option<Time>,
    pub ready_at: Option<Time>,
    pub reason: Option<String>,
    pub detail: Option<String>,
    /// That of its last attempt.
    pub node: Option<String>,
    #[sea_orm(from_alias = "gate")]
    waits_at: Option<GateName>,
    pub lock_key: Option<GateName>,
}

/// A sample of each group that has jobs, and the gates and lines that those wait at.
pub struct Samples {
    pub jobs: Vec<Option<Sample>>,
    pub gates: Gates,
    pub lines: LineStates,
}

impl Sample {
    pub fn wait(&self, group: &JobGroup) -> Wait {
        Wait::of(group.job_type, group.host, group.stage, self.waits_at.as_ref())
    }
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "nodes::Entity")]
struct HealthRow {
    id: NodeId,
    health: Option<String>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "job_types::Entity")]
struct ResumedRow {
    name: BinaryText,
    resumed_at: Time,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct RunningRow {
    id: JobId,
    job_type: Text,
    host: Option<String>,
    token: Token,
    node_id: Option<NodeId>,
    node: Option<String>,
    started_at: Option<Time>,
}

impl SilentNode {
    pub fn last_heard(&self) -> Time {
        if self.has_died() { self.alive_until } else { self.alive_until - LIVE_FOR }
    }

    /// Whether its death is certain, and all that it held is free again.
    pub fn has_died(&self) -> bool {
        self.phase == DIED
    }
}

impl OpsStore {
    /// What each live node last said of itself. Older nodes say nothing.
    pub async fn node_health(&self) -> Result<HashMap<NodeId, Health>> {
        self.db.read(node_health).await
    }

    pub async fn silent_nodes(&self) -> Result<Vec<SilentNode>> {
        self.db.read(async |db| db.rows(db.select(nodes::Entity).filter(is_alive(db).not())).await).await
    }

    pub async fn is_read_only(&self) -> Result<bool> {
        self.db
            .read(async |db| db.value(Query::select().expr(db.dialect.is_read_only())).await)
            .await
            .map(|flag: i64| flag != 0)
    }

    pub async fn slots(&self) -> Result<Slots> {
        self.db.read(slots).await
    }

    /// When each type that was ever paused was last resumed.
    pub async fn resumes(&self) -> Result<HashMap<String, Time>> {
        let resumed = async |db: &Session| {
            db.rows::<ResumedRow>(
                db.select(job_types::Entity).filter(job_types::Column::ResumedAt.is_not_null()),
            )
            .await
        };
        Ok(self.db.read(resumed).await?.into_iter().map(|row| (row.name.0, row.resumed_at)).collect())
    }

    pub async fn failed_attempts(&self) -> Result<Vec<FailedAttempt>> {
        self.db.read(failed_attempts).await
    }

    pub async fn samples(&self, groups: &[JobGroup<'_>]) -> Result<Samples> {
        self.db
            .read(async |db| {
                let (mut jobs, mut gates, mut lines) =
                    (vec![None; groups.len()], BTreeSet::new(), Vec::new());
                let queries =
                    groups.iter().enumerate().map(|(number, group)| sample_query(db, number, group));
                for sample in db.fetch_union::<Sample>(queries).await? {
                    let number = sample.group_number as usize;
                    let wait = sample.wait(&groups[number]);
                    gates.extend(wait.gates().into_iter().chain(sample.lock_key.clone()));
                    lines.extend(wait.line());
                    jobs[number] = Some(sample);
                }
                Ok(Samples {
                    jobs,
                    gates: read_gates(db, &gates).await?,
                    lines: read_lines(db, lines.into_iter()).await?,
                })
            })
            .await
    }
}

pub async fn slots(db: &Session) -> Result<Slots> {
    let rows: Vec<RunningRow> = db.rows(in_stage(db, Stage::Running)).await?;
    let job = |row: RunningRow| {
        let RunningRow { id, job_type, host, token, .. } = row;
        let (node_id, node, started_at) = (row.node_id?, row.node?, row.started_at?);
        Some(RunningJob { id, job_type: job_type.0, host, token, node_id, node, started_at })
    };
    let mut running: Vec<RunningJob> = rows.into_iter().filter_map(job).collect();
    running.sort_unstable_by_key(|job| (job.started_at, job.id));
    let usable =
        node_health(db).await?.into_iter().filter_map(|(node, health)| Some((node, health.usable_slots?)));
    Ok(Slots { running, usable: usable.collect() })
}

pub async fn node_health(db: &Session) -> Result<HashMap<NodeId, Health>> {
    if !db.has_format(FORMAT_WITH_HEALTH_AND_ABSORBED_KEYS) {
        return Ok(HashMap::new());
    }
    let rows: Vec<HealthRow> = db.rows(db.select(nodes::Entity).filter(is_alive(db))).await?;
    Ok(rows.into_iter().filter_map(|row| Some((row.id, serde_json::from_str(&row.health?).ok()?))).collect())
}

async fn failed_attempts(db: &Session) -> Result<Vec<FailedAttempt>> {
    use attempts::Column as Attempt;
    let recent = db
        .select(attempts::Entity)
        .columns([Attempt::JobId, Attempt::Attempt, Attempt::Node, Attempt::FinishedAt, Attempt::Outcome])
        .column_as(cut_to(Attempt::Error.into_expr(), MOST_ERROR_CHARACTERS), "error")
        .order_by(Attempt::JobId, Order::Desc)
        .limit(RECENT_ATTEMPTS);
    let of_recent = |column: Attempt| Expr::col(("recent", column));
    let failures = [Outcome::Failed, Outcome::TimedOut].map(|outcome| literal(outcome.as_str()));
    let mut query = Query::select();
    query
        .exprs([Attempt::JobId, Attempt::Node, Attempt::FinishedAt, Attempt::Error].map(of_recent))
        .exprs([Column::JobType, Column::Host].map(|column| column.into_expr()))
        .from_subquery(recent.into_query(), "recent")
        .join(JoinType::CrossJoin, db.aliased(Jobs), sea_orm::Condition::all())
        .and_where(Column::Id.into_expr().eq(of_recent(Attempt::JobId)))
        .and_where(Column::Status.into_expr().lte(literal(entity::Status::Running)))
        // An operator's retry forgives the attempts before it, and `TRUNCATE jobs` leaves some of other jobs behind.
        .and_where(of_recent(Attempt::Attempt).gt(Column::AttemptsForgiven.into_expr()))
        .and_where(of_recent(Attempt::Attempt).lte(Column::Attempts.into_expr()))
        .and_where(of_recent(Attempt::Outcome).is_in(failures));
    db.fetch(&query).await
}

fn sample_query(db: &Session, number: usize, group: &JobGroup) -> sea_orm::Select<Jobs> {
    let jobs = match group.stage {
        Stage::Skipped | Stage::Failed => in_stage(db, group.stage)
            .filter(Column::JobType.eq(group.job_type))
            .order_by_desc(Column::Place)
            .order_by_desc(Column::Id),
        Stage::Behind => in_order(db, Stage::Behind, group.job_type)
            .filter(Column::ReadyAt.into_expr().lte(db.dialect.now())),
        waiting => in_order(db, waiting, group.job_type),
    };
    jobs.apply_if(group.host, |jobs, host| jobs.filter(Column::Host.eq(host)))
        .columns([
            Column::Id,
            Column::Tick,
            Column::CreatedAt,
            Column::ReadyAt,
            Column::Reason,
            Column::Detail,
            Column::Node,
            Column::ParkedAt,
            Column::LockKey,
        ])
        .column_as(db.dialect.to_i64(literal(number as i64)), "group_number")
        .limit(1)
}
