//! Jobs as users see them.

use super::health::slots;
use crate::domain::gate::name::GateName;
use crate::domain::job::payload::{MAX_BYTES, Payload};
use crate::domain::job::record::{Attempt, Job};
use crate::domain::job::state::{Outcome, Stage, State};
use crate::domain::job::{output::Output, retry::AttemptCount, wait::Obstacles};
use crate::domain::{ids::JobId, time::Time};
use crate::store::cluster::{nodes::live_nodes, types::paused_types};
use crate::store::db::{error::Result, session::Session, values::Number};
use crate::store::gates::rows::read_gates;
use crate::store::jobs::rows::{cut_to, readable_stage};
use crate::store::parts::OpsStore;
use entity::jobs::{Column, Entity as Jobs};
use entity::{Text, attempts};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder};

/// All that a job shows, apart from its payload and its attempts.
#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
pub struct ShownRow {
    pub id: JobId,
    job_type: Text,
    #[sea_orm(from_expr = "readable_stage()")]
    stage: Stage,
    priority: Option<Number>,
    attempts: i64,
    attempts_forgiven: i64,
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
}

/// A job with its running or successful attempt, which is kept on the same row.
#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct WholeRow {
    #[sea_orm(nested)]
    shown: ShownRow,
    #[sea_orm(from_expr = "cut_to(Column::Payload.into_expr(), MAX_BYTES)")]
    payload: Option<Text>,
    node: Option<String>,
    started_at: Option<Time>,
    exit_code: Option<i64>,
    http_status: Option<i64>,
    output: Option<Vec<u8>>,
    output_bytes: i64,
}

impl OpsStore {
    pub async fn job(&self, id: JobId) -> Result<Option<Job>> {
        self.db.read(async |db| job_with_history(db, id).await).await
    }
}

pub async fn job_with_history(db: &Session, id: JobId) -> Result<Option<Job>> {
    let query = db.select_via_primary_key(Jobs).filter(Column::Id.eq(id));
    let Some(row) = db.rows::<WholeRow>(query).await?.pop() else { return Ok(None) };
    let on_row = matches!(row.shown.stage, Stage::Running | Stage::Succeeded).then(|| Attempt {
        attempt: row.shown.attempts,
        node: row.node,
        started_at: row.started_at,
        finished_at: row.shown.finished_at,
        outcome: row.shown.finished_at.map(|_| Outcome::Succeeded),
        exit_code: row.exit_code,
        http_status: row.http_status,
        error: None,
        output: Output::from_parts(row.output.unwrap_or_default(), row.output_bytes as u64),
    });
    // An attempt may have ended since the row was read. It is left out, so that the history fits the job's state.
    let earlier = db
        .select(attempts::Entity)
        .filter(attempts::Column::JobId.eq(id))
        .filter(attempts::Column::Attempt.lte(row.shown.attempts - i64::from(on_row.is_some())))
        .order_by_asc(attempts::Column::Attempt);
    let history = db.rows(earlier).await?.into_iter().map(ended_attempt).chain(on_row).collect();
    let job = shown_jobs(db, vec![(row.shown, row.payload)]).await?.pop();
    Ok(job.map(|job| Job { history: Some(history), ..job }))
}

/// Makes jobs of rows and their payloads, and says of each pending one why it waits.
pub async fn shown_jobs(db: &Session, rows: Vec<(ShownRow, Option<Text>)>) -> Result<Vec<Job>> {
    let is_pending = |row: &ShownRow| State::of(row.stage) == State::Pending;
    if !rows.iter().any(|(row, _)| is_pending(row)) {
        return Ok(rows.into_iter().map(|(row, payload)| job_of(&row, payload, Time::default())).collect());
    }
    let obstacles = Obstacles {
        now: db.clock().await?,
        cluster: live_nodes(db).await?,
        paused: paused_types(db).await?,
        slots: slots(db).await?,
    };
    let gates = read_gates(db, &rows.iter().filter_map(|(row, _)| row.parked_at.clone()).collect()).await?;
    let mut jobs = Vec::with_capacity(rows.len());
    for (row, payload) in rows {
        let mut job = job_of(&row, payload, obstacles.now);
        if is_pending(&row) {
            let attempts = AttemptCount { total: row.attempts, forgiven: row.attempts_forgiven };
            obstacles.explain(&mut job, attempts, row.parked_at.and_then(|name| gates.get(&name)));
        }
        jobs.push(job);
    }
    Ok(jobs)
}

/// A pending row that is not admitted yet has no times of its own, and shows `now` in their place.
fn job_of(row: &ShownRow, payload: Option<Text>, now: Time) -> Job {
    let state = State::of(row.stage);
    let created_at = row.created_at.unwrap_or(now);
    let run_at_if_not_admitted = match state {
        State::Pending => row.run_at.map_or(now, |seconds| Time::from_seconds(seconds.0)),
        _ => row.tick.unwrap_or(created_at),
    };
    Job {
        id: row.id,
        job_type: row.job_type.0.clone(),
        state,
        payload: Payload::lenient(payload.map(|text| text.0)),
        priority: row.priority.map_or(0, |priority| priority.0),
        attempts: row.attempts,
        tick: row.tick,
        ticks: row.ticks,
        host: row.host.clone(),
        run_at: row.ready_at.unwrap_or(run_at_if_not_admitted),
        created_at,
        finished_at: row.finished_at,
        reason: row.reason.as_ref().and_then(|reason| reason.parse().ok()),
        detail: row.detail.clone(),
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
        output: Output::from_parts(row.output.unwrap_or_default(), row.output_bytes as u64),
    }
}
