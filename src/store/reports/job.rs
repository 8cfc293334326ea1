//! Jobs as users see them.

use super::health::{node_health, slots};
use crate::domain::gate::name::GateName;
use crate::domain::job::new_job::MAX_LABEL_BYTES;
use crate::domain::job::payload::{MAX_BYTES, Payload};
use crate::domain::job::record::{Attempt, Job};
use crate::domain::job::state::{Outcome, Stage, State};
use crate::domain::job::wait::{AwaitedJobs, LastAttempt, Obstacles, Wait, WaitingJob};
use crate::domain::job::{output::Output, reply::Progress, usage::UsageByAttempt};
use crate::domain::{ids::FlowId, ids::JobId, time::Time};
use crate::store::cluster::{nodes::live_nodes, types::paused_types};
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{error::Result, values::BinaryText, values::Number};
use crate::store::flows::awaited::{Kind, newest_awaited};
use crate::store::flows::rows::read_steps;
use crate::store::gates::rows::read_gates;
use crate::store::jobs::lines::read_lines;
use crate::store::jobs::rows::{IdRow, cut_to, readable_stage};
use crate::store::parts::OpsStore;
use entity::jobs::{Column, Entity as Jobs};
use entity::{Text, attempts};
use migration::{FORMAT_WITH_FLEET, FORMAT_WITH_FLOWS, FORMAT_WITH_REPLIES, FORMAT_WITH_TENANTS};
use sea_orm::sea_query::{Expr, ExprTrait, JoinType};
use sea_orm::{
    ColumnTrait, DerivePartialModel, FromQueryResult, PartialModelTrait, QueryFilter, QueryOrder,
    QuerySelect, QueryTrait, Select,
};
use std::collections::{BTreeSet, HashMap};

/// The small columns that a job shows.
#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct ShortColumns {
    id: JobId,
    job_type: Text,
    #[sea_orm(from_expr = "readable_stage()")]
    stage: Stage,
    priority: Option<Number>,
    attempts: i64,
    tick: Option<Time>,
    ticks: Option<i64>,
    host: Option<String>,
    /// Unix seconds.
    run_at: Option<Number>,
    ready_at: Option<Time>,
    created_at: Option<Time>,
    finished_at: Option<Time>,
    reason: Option<String>,
    detail: Option<String>,
    parked_at: Option<GateName>,
    unique_key: Option<BinaryText>,
    lock_key: Option<GateName>,
    limit_key: Option<GateName>,
}

/// All that a job shows, apart from its attempts. [`select_shown`] names its columns.
#[derive(FromQueryResult)]
pub struct ShownRow {
    #[sea_orm(nested)]
    short: ShortColumns,
    payload: Option<Text>,
    label: Option<Text>,
    progress: Option<String>,
    result: Option<String>,
    schedule_key: Option<BinaryText>,
    flow_id: Option<FlowId>,
}

#[derive(FromQueryResult)]
struct WholeRow {
    #[sea_orm(nested)]
    shown: ShownRow,
    #[sea_orm(nested)]
    attempt: AttemptOnRow,
    attempt_usage: Option<String>,
}

/// The running or successful attempt, which is kept on the job's own row.
#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct AttemptOnRow {
    node: Option<String>,
    started_at: Option<Time>,
    exit_code: Option<i64>,
    http_status: Option<i64>,
    output: Option<Vec<u8>>,
    output_bytes: i64,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct TypedRow {
    id: JobId,
    job_type: Text,
}

#[derive(FromQueryResult)]
struct LastAttemptRow {
    job_id: JobId,
    outcome: Option<String>,
    error: Option<String>,
}

impl OpsStore {
    /// Those of these jobs that have not ended.
    pub async fn still_open(&self, ids: &[JobId]) -> Result<Vec<JobId>> {
        self.db
            .read(async |db| {
                let open =
                    db.select_via_primary_key(Jobs).filter(Column::Status.lte(entity::Status::Running));
                let rows: Vec<IdRow> = db.rows_among(open, Column::Id, ids.iter().copied()).await?;
                Ok(rows.into_iter().map(|row| row.id).collect())
            })
            .await
    }

    /// How many of these jobs are, or were when they ended, only due after `now`.
    pub async fn count_not_yet_due(&self, ids: &[JobId], now: Time) -> Result<usize> {
        let read = async |db: &Session| {
            let later = db.select_via_primary_key(Jobs).filter(Column::ReadyAt.gt(now));
            db.rows_among::<IdRow, _>(later, Column::Id, ids.iter().copied()).await
        };
        Ok(self.db.read(read).await?.len())
    }

    /// The type of each of these jobs that exists.
    pub async fn types_of(&self, ids: &[JobId]) -> Result<HashMap<JobId, String>> {
        let read = async |db: &Session| {
            db.rows_among::<TypedRow, _>(db.select_via_primary_key(Jobs), Column::Id, ids.iter().copied())
                .await
        };
        Ok(self.db.read(read).await?.into_iter().map(|row| (row.id, row.job_type.0)).collect())
    }

    pub async fn job(&self, id: JobId) -> Result<Option<Job>> {
        self.db.read(async |db| job_with_history(db, id).await).await
    }
}

/// A text column that came with replies. A command may run on tables that do not have it yet.
pub fn newer_text(db: &Session, column: Column) -> Expr {
    db.column_since(FORMAT_WITH_REPLIES, column)
}

/// Adds the columns of a [`ShownRow`]. The payload and the result are each cut to `length` characters.
pub fn select_shown(db: &Session, jobs: Select<Jobs>, length: usize) -> Select<Jobs> {
    ShortColumns::select_cols(jobs)
        .column_as(cut_to(Column::Payload.into_expr(), length), "payload")
        .column_as(cut_to(newer_text(db, Column::Result), length), "result")
        .column_as(cut_to(newer_text(db, Column::Label), MAX_LABEL_BYTES), "label")
        .column_as(newer_text(db, Column::Progress), "progress")
        .column_as(db.column_since(FORMAT_WITH_TENANTS, Column::ScheduleKey), "schedule_key")
        .column_as(db.column_since(FORMAT_WITH_FLOWS, Column::FlowId), "flow_id")
}

pub async fn job_with_history(db: &Session, id: JobId) -> Result<Option<Job>> {
    let query = select_shown(db, db.select_via_primary_key(Jobs).filter(Column::Id.eq(id)), MAX_BYTES)
        .column_as(db.column_since(FORMAT_WITH_FLEET, Column::AttemptUsage), "attempt_usage");
    let Some(WholeRow { shown, attempt, attempt_usage }) =
        db.fetch(AttemptOnRow::select_cols(query).as_query()).await?.pop()
    else {
        return Ok(None);
    };
    let row = &shown.short;
    let on_row = matches!(row.stage, Stage::Running | Stage::Succeeded).then(|| Attempt {
        attempt: row.attempts,
        node: attempt.node,
        started_at: attempt.started_at,
        finished_at: row.finished_at,
        outcome: row.finished_at.map(|_| Outcome::Succeeded),
        exit_code: attempt.exit_code,
        http_status: attempt.http_status,
        error: None,
        cpu_ms: None,
        peak_memory: None,
        output: Output::from_parts(attempt.output.unwrap_or_default(), attempt.output_bytes as u64),
    });
    // An attempt may have ended since the row was read. It is left out, so that the history fits the job's state.
    let earlier = db
        .select(attempts::Entity)
        .filter(attempts::Column::JobId.eq(id))
        .filter(attempts::Column::Attempt.lte(row.attempts - i64::from(on_row.is_some())))
        .order_by_asc(attempts::Column::Attempt);
    let usage = UsageByAttempt::from_stored(attempt_usage.as_deref());
    let with_usage = |attempt: Attempt| {
        let (cpu_ms, peak_memory) = usage.of(attempt.attempt).map(|it| (it.cpu_ms, it.peak_memory)).unzip();
        Attempt { cpu_ms, peak_memory, ..attempt }
    };
    let history =
        db.rows(earlier).await?.into_iter().map(ended_attempt).chain(on_row).map(with_usage).collect();
    let job = shown_jobs(db, vec![shown]).await?.pop();
    Ok(job.map(|job| Job { history: Some(history), ..job }))
}

/// Makes jobs of rows, and says of each pending one why it waits.
pub async fn shown_jobs(db: &Session, rows: Vec<ShownRow>) -> Result<Vec<Job>> {
    let pending = || rows.iter().map(|row| &row.short).filter(|row| State::of(row.stage) == State::Pending);
    if pending().next().is_none() {
        return Ok(rows.into_iter().map(|row| job_of(row, Time::default())).collect());
    }
    let hold_of = |row: &ShortColumns| GateName::hold(&row.job_type, row.limit_key.as_ref());
    let wait_of =
        |row: &ShortColumns| Wait::of(&row.job_type, row.host.as_deref(), row.stage, row.parked_at.as_ref());
    let gates: BTreeSet<GateName> =
        pending().flat_map(|row| wait_of(row).gates().into_iter().chain([hold_of(row)])).collect();
    let obstacles = Obstacles {
        now: db.clock().await?,
        cluster: live_nodes(db).await?,
        paused: paused_types(db).await?,
        slots: slots(db).await?,
        health: node_health(db).await?,
        gates: read_gates(db, &gates).await?,
        lines: read_lines(db, pending().filter_map(|row| wait_of(row).line())).await?,
    };
    // An operator's retry makes the earlier attempts irrelevant, and also makes the job due.
    let not_yet_due = pending().filter(|row| row.attempts > 0 && row.ready_at > Some(obstacles.now));
    let mut last_attempts = last_attempts(db, &Vec::from_iter(not_yet_due.map(|row| row.id))).await?;
    let mut awaited = awaited_by(
        db,
        &Vec::from_iter(pending().filter(|row| row.stage == Stage::Waiting).map(|row| row.id)),
    )
    .await?;
    let explained = |row: ShownRow| {
        let waiting = WaitingJob {
            wait: wait_of(&row.short),
            hold: hold_of(&row.short),
            last_attempt: last_attempts.remove(&row.short.id),
            awaited: awaited.remove(&row.short.id),
        };
        let mut job = job_of(row, obstacles.now);
        if job.state == State::Pending {
            obstacles.explain(&mut job, waiting);
        }
        job
    };
    Ok(rows.into_iter().map(explained).collect())
}

/// It has an entry for each of the `waiting` jobs.
async fn awaited_by(db: &Session, waiting: &[JobId]) -> Result<HashMap<JobId, AwaitedJobs>> {
    let mut newest = newest_awaited(db, waiting, Kind::Open).await?;
    let mut awaited: HashMap<JobId, AwaitedJobs> =
        waiting.iter().map(|id| (*id, AwaitedJobs { newest: newest.remove(id), count: 1 })).collect();
    for step in read_steps(db, waiting.iter().copied()).await? {
        awaited.entry(step.job).and_modify(|it| it.count = step.awaited.open);
    }
    Ok(awaited)
}

/// Joins a job to its last attempt, if that is in the history.
pub fn is_last_attempt() -> Expr {
    let is_its_own = attempts::Column::JobId.into_expr().eq(Column::Id.into_expr());
    is_its_own.and(attempts::Column::Attempt.into_expr().eq(Column::Attempts.into_expr()))
}

pub async fn last_attempts(db: &Session, ids: &[JobId]) -> Result<HashMap<JobId, LastAttempt>> {
    use attempts::Column as Attempt;
    let mut last = HashMap::new();
    for ids in ids.chunks(MOST_LISTED) {
        let mut query =
            db.select_via_primary_key(Jobs).filter(db.is_among(Column::Id, ids.iter().copied())).into_query();
        query
            .exprs([Attempt::JobId, Attempt::Outcome, Attempt::Error].map(|column| column.into_expr()))
            .join(JoinType::InnerJoin, db.aliased(attempts::Entity), is_last_attempt());
        for LastAttemptRow { job_id, outcome, error } in db.fetch(&query).await? {
            last.insert(job_id, LastAttempt { outcome: outcome.and_then(|it| it.parse().ok()), error });
        }
    }
    Ok(last)
}

/// A pending row that is not admitted yet has no times of its own, and shows `now` in their place.
fn job_of(
    ShownRow { short: row, payload, label, progress, result, schedule_key, flow_id }: ShownRow,
    now: Time,
) -> Job {
    let Progress { progress, message } = Progress::from_stored(progress.as_deref());
    let state = State::of(row.stage);
    let created_at = row.created_at.unwrap_or(now);
    let run_at_if_not_admitted = match state {
        State::Pending => row.run_at.map_or(now, |seconds| Time::from_seconds(seconds.0)),
        _ => row.tick.unwrap_or(created_at),
    };
    Job {
        id: row.id,
        job_type: row.job_type.0,
        label: label.map(|label| label.0),
        state,
        payload: Payload::lenient(payload.map(|text| text.0)),
        priority: row.priority.map_or(0, |priority| priority.0),
        attempts: row.attempts,
        tick: row.tick,
        ticks: row.ticks,
        host: row.host,
        // A unique key is stored behind its type's name, which has no slash.
        unique_key: row.unique_key.and_then(|key| Some(key.0.split_once('/')?.1.to_owned())),
        lock_key: if let Some(GateName::Lock(key)) = row.lock_key { Some(key) } else { None },
        schedule_key: schedule_key.map(|key| key.0),
        flow: flow_id,
        run_at: row.ready_at.unwrap_or(run_at_if_not_admitted),
        created_at,
        finished_at: row.finished_at,
        reason: row.reason.as_ref().and_then(|reason| reason.parse().ok()),
        detail: row.detail,
        progress,
        message,
        // A command of an older release leaves the result on a job that it retries.
        result: Payload::lenient(result.filter(|_| state == State::Succeeded)),
        history: None,
    }
}

fn ended_attempt(row: attempts::Model) -> Attempt {
    Attempt {
        attempt: row.attempt,
        node: row.node,
        started_at: row.started_at.map(Time),
        finished_at: row.finished_at.map(Time),
        outcome: row.outcome.and_then(|outcome| outcome.parse().ok()),
        exit_code: row.exit_code,
        http_status: row.http_status,
        error: row.error,
        cpu_ms: None,
        peak_memory: None,
        output: Output::from_parts(row.output.unwrap_or_default(), row.output_bytes as u64),
    }
}
