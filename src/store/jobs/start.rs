//! Starts attempts: the one place where a job's row becomes running, and where a [`ClaimedJob`] is built from it.

use super::renew::lease_end_in_seconds;
use super::rows::{from_head, may_run_on, not_set_aside_in, payload_size};
use crate::domain::cluster::Claimer;
use crate::domain::gate::{check::Candidate, lease::Lease, name::GateName};
use crate::domain::ids::{ClaimId, Fence, FlowId, JobId};
use crate::domain::job::{attempt::ClaimedJob, job_type::JobType, state::Stage};
use crate::domain::queue::{claim_plan::CLAIM_BYTES, claim_plan::PlainClaim, head::Head, rank::Rank};
use crate::domain::time::Time;
use crate::store::cluster::types::none_is_paused;
use crate::store::db::dialect::{Dialect, literal, unindexed};
use crate::store::db::one_statement::array_of;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{error::Result, transaction::Tx, values::BinaryText};
use crate::store::gates::holds::none_is_on_hold;
use entity::jobs::{self, Column, Entity as Jobs};
use entity::{Flag, Text};
use sea_orm::sea_query::extension::postgres::PgFunc;
use sea_orm::sea_query::{Expr, ExprTrait, Query, UpdateStatement};
use sea_orm::{
    ActiveValue::NotSet, ActiveValue::Set, ColumnTrait, Condition, FromQueryResult, QueryFilter, QuerySelect,
    QueryTrait, Select, UpdateMany, Value,
};
use std::{collections::HashMap, sync::Arc};

const STARTED_COLUMNS: [Column; 14] = [
    Column::Id,
    Column::Place,
    Column::Attempts,
    Column::AttemptsForgiven,
    Column::Snoozes,
    Column::Label,
    Column::Fence,
    Column::Payload,
    Column::IdempotencyKey,
    Column::WebhookId,
    Column::Tick,
    Column::ScheduleKey,
    Column::FlowId,
    Column::HasFollowUp,
];

/// The [`STARTED_COLUMNS`] of a job that has just been started.
#[derive(FromQueryResult)]
pub struct StartedRow {
    id: JobId,
    place: i64,
    attempts: i64,
    attempts_forgiven: i64,
    snoozes: Option<i64>,
    label: Option<Text>,
    fence: Fence,
    payload: Option<Text>,
    idempotency_key: Text,
    webhook_id: Option<String>,
    tick: Option<Time>,
    schedule_key: Option<BinaryText>,
    flow_id: Option<FlowId>,
    has_follow_up: Flag,
}

#[derive(FromQueryResult)]
struct SizedRow {
    size: i64,
    #[sea_orm(nested)]
    row: StartedRow,
}

impl StartedRow {
    pub fn payload_bytes(&self) -> usize {
        self.payload.as_ref().map_or(0, |payload| payload.len())
    }

    pub fn rank(&self) -> Rank {
        Rank { place: self.place, id: self.id }
    }

    pub fn into_claimed(self, job_type: &Arc<JobType>, gates: Vec<GateName>, claim: ClaimId) -> ClaimedJob {
        let (due_at, payload) =
            (self.rank().due_at(), self.payload.map_or_else(|| "null".to_owned(), |it| it.0));
        ClaimedJob {
            id: self.id,
            job_type: job_type.clone(),
            token: claim.token(self.id),
            attempt: self.attempts,
            attempts_spent: self.attempts - self.attempts_forgiven,
            snoozes: self.snoozes.unwrap_or(0),
            label: self.label.map(|label| label.0),
            fence: self.fence,
            payload_bytes: payload.len(),
            payload,
            inputs: None,
            due_at,
            idempotency_key: self.idempotency_key.0,
            webhook_id: self.webhook_id,
            tick: self.tick,
            schedule_key: self.schedule_key.map(|key| key.0),
            flow: self.flow_id,
            gates,
            has_follow_up: self.has_follow_up == Flag::Yes,
        }
    }
}

/// What one plain claim got.
pub struct StartedPlain {
    pub rows: Vec<StartedRow>,
    /// Whether another node took some of the jobs first, so that a short count does not mean an empty queue.
    pub lost_a_race: bool,
}

/// Starts the next ready jobs of a type that has no gates, until their payloads reach [`CLAIM_BYTES`].
pub async fn start_plain(tx: &Tx, wanted: &PlainClaim, claimer: Claimer<'_>) -> Result<StartedPlain> {
    start_among(tx, next_ready(tx, wanted, claimer), wanted, claimer).await
}

/// Like [`start_plain`], but it names its jobs first, so that one which the database refuses can be set aside.
pub async fn start_chosen(tx: &Tx, wanted: &PlainClaim, claimer: Claimer<'_>) -> Result<StartedPlain> {
    let next_ready = next_ready(tx, wanted, claimer);
    let seen: Vec<JobId> = tx.column(next_ready.clone(), Column::Id).await?;
    let ids = tx.choose(seen.iter().copied());
    if ids.is_empty() {
        return Ok(StartedPlain { rows: Vec::new(), lost_a_race: !seen.is_empty() });
    }
    let chosen = next_ready.limit(ids.len() as u64).filter(tx.dialect.is_among(unindexed(Column::Id), ids));
    let rows = start_among(tx, chosen, wanted, claimer).await?.rows;
    Ok(StartedPlain { lost_a_race: rows.len() < seen.len(), rows })
}

/// [`start_plain`] as one statement that returns [`StartedRow`]s, for the databases that have `RETURNING`.
pub fn start_plain_statement(db: &Session, wanted: &PlainClaim, claimer: Claimer) -> UpdateStatement {
    start_statement(db, next_ready(db, wanted, claimer), &wanted.job_type, claimer)
}

async fn start_among(
    tx: &Tx,
    ready: Select<Jobs>,
    wanted: &PlainClaim,
    claimer: Claimer<'_>,
) -> Result<StartedPlain> {
    let Dialect::MySql { skips_locked } = tx.dialect else {
        let rows = tx.fetch(&start_statement(tx, ready, &wanted.job_type, claimer)).await?;
        return Ok(StartedPlain { rows, lost_a_race: false });
    };
    // MySQL has no `RETURNING`, so the rows are read as they are locked, and then updated.
    let (locked, seen) = if skips_locked {
        (tx.dialect.lock_or_skip(ready), 0)
    } else {
        // Without `SKIP LOCKED`, a locking scan would wait for every uncommitted row in its way.
        let ids: Vec<JobId> = tx.column(ready, Column::Id).await?;
        let still_ready = tx.select_via_primary_key(Jobs).filter(Column::Stage.eq(Stage::Ready));
        (still_ready.filter(tx.is_among(Column::Id, ids.iter().copied())).lock_exclusive(), ids.len())
    };
    let mut rows = read_until_full(tx, locked, wanted.count).await?;
    if !rows.is_empty() {
        let ids = rows.iter().map(|row| row.id);
        tx.run(start_as_plain(tx, &wanted.job_type, claimer).filter(tx.is_among(Column::Id, ids))).await?;
    }
    for row in &mut rows {
        row.attempts += 1;
        row.fence = row.fence.next();
        if wanted.job_type.policy.follows_up_success() {
            row.has_follow_up = Flag::Yes;
        }
    }
    Ok(StartedPlain { lost_a_race: rows.len() < seen, rows })
}

/// Reads the best of up to `count` jobs, until their payloads reach [`CLAIM_BYTES`]. The first read leaves out any
/// payload that is larger than its share of that, so only large payloads need a second.
async fn read_until_full(tx: &Tx, jobs: Select<Jobs>, count: usize) -> Result<Vec<StartedRow>> {
    let share = (CLAIM_BYTES / count.max(1)) as i64;
    let small_payload: Expr =
        Expr::case(payload_size(tx.dialect).lte(share), Column::Payload.into_expr()).into();
    let query = jobs
        .columns(STARTED_COLUMNS.into_iter().filter(|column| !matches!(column, Column::Payload)))
        .column_as(small_payload, "payload")
        .column_as(payload_size(tx.dialect), "size");
    let mut sized: Vec<SizedRow> = tx.fetch(query.as_query()).await?;
    if sized.iter().all(|job| job.size <= share) {
        return Ok(sized.into_iter().map(|job| job.row).collect());
    }
    sized.sort_unstable_by_key(|job| job.row.rank());
    let mut bytes = 0;
    let fitting = sized.iter().take_while(|job| {
        let has_room = bytes < CLAIM_BYTES;
        bytes += job.size as usize;
        has_room
    });
    let whole =
        tx.select_via_primary_key(Jobs).filter(tx.is_among(Column::Id, fitting.map(|job| job.row.id)));
    tx.fetch(whole.columns(STARTED_COLUMNS).as_query()).await
}

fn start_statement(
    db: &Session,
    ready: Select<Jobs>,
    job_type: &JobType,
    claimer: Claimer,
) -> UpdateStatement {
    let locked =
        db.dialect.lock_or_skip(ready).column(Column::Id).column_as(payload_size(db.dialect), "size");
    let summed = Query::select()
        .column(Column::Id)
        .expr_as(Expr::cust("SUM(size) OVER (ROWS UNBOUNDED PRECEDING) - size"), "bytes_before")
        .from_subquery(locked.into_query(), "locked")
        .take();
    let ids = Query::select()
        .column(Column::Id)
        .from_subquery(summed, "summed")
        .and_where(Expr::col("bytes_before").lt(literal(CLAIM_BYTES as i64)))
        .take();
    let is_chosen = match db.dialect {
        // With `IN`, PostgreSQL may claim too many.
        Dialect::Postgres => Expr::col(Column::Id).eq(PgFunc::any(array_of(ids))),
        _ => Column::Id.in_subquery(ids),
    };
    returning_started(start_as_plain(db, job_type, claimer).filter(is_chosen))
}

/// Starts jobs that have passed their gates, each with the fence that those gave it. Their rows must be locked.
pub async fn start_gated(
    tx: &Tx,
    passed: &[(&Candidate, Fence)],
    claimer: Claimer<'_>,
) -> Result<Vec<ClaimedJob>> {
    let mut started = Vec::new();
    let same_lease = passed.chunk_by(|(a, _), (b, _)| a.job_type.lease == b.job_type.lease);
    for batch in same_lease.flat_map(|alike| alike.chunks(MOST_LISTED)) {
        let (candidates, fences): (Vec<&Candidate>, Vec<Value>) =
            batch.iter().map(|(candidate, fence)| (*candidate, (*fence).into())).unzip();
        let ids: Vec<Value> = candidates.iter().map(|candidate| candidate.id.into()).collect();
        let is_chosen = tx.is_among(Column::Id, ids.iter().cloned());
        // The end of the attempt must free its gates.
        let has_follow_up =
            candidates.iter().any(|it| !it.gates.is_empty() || it.job_type.policy.follows_up_success());
        let update = start_candidates(tx, &candidates, has_follow_up, claimer)
            .col_expr(Column::Fence, tx.dialect.value_by_key(Column::Id, &ids, fences))
            .filter(is_chosen.clone());
        started.extend(if tx.dialect.has_returning() {
            tx.fetch(&returning_started(update)).await?
        } else {
            tx.run(update).await?;
            tx.fetch(tx.select_via_primary_key(Jobs).filter(is_chosen).columns(STARTED_COLUMNS).as_query())
                .await?
        });
    }
    Ok(claimed_in_order(started, passed.iter().map(|(candidate, _)| *candidate), claimer))
}

/// The start of candidates that have the same lease. The caller adds the fences, and names the rows.
pub fn start_candidates(
    db: &Session,
    candidates: &[&Candidate],
    has_follow_up: bool,
    claimer: Claimer,
) -> UpdateMany<Jobs> {
    let (mut ids, mut rules) = (Vec::new(), Vec::new());
    for same_type in candidates.chunk_by(|a, b| a.job_type.name == b.job_type.name) {
        ids.extend(same_type.iter().map(|candidate| Value::from(candidate.id)));
        rules.resize(ids.len(), start_rules(&same_type[0].job_type));
    }
    start_attempt(db, candidates[0].job_type.lease, has_follow_up, claimer)
        .col_expr(Column::StartedUnder, db.dialect.value_by_key(Column::Id, &ids, rules))
}

/// Those of the candidates that are among the started `rows`.
pub fn claimed_in_order<'a>(
    rows: Vec<StartedRow>,
    candidates: impl Iterator<Item = &'a Candidate>,
    claimer: Claimer,
) -> Vec<ClaimedJob> {
    let mut rows: HashMap<JobId, StartedRow> = rows.into_iter().map(|row| (row.id, row)).collect();
    let claimed = |Candidate { id, job_type, gates, .. }: &Candidate| {
        Some(rows.remove(id)?.into_claimed(job_type, gates.clone(), claimer.claim))
    };
    candidates.filter_map(claimed).collect()
}

fn next_ready(db: &Session, wanted: &PlainClaim, claimer: Claimer) -> Select<Jobs> {
    let head = Head { rank: wanted.from, job_type: wanted.job_type.name.clone(), stage: Stage::Ready };
    from_head(db, &head)
        .filter(may_run_on(&claimer.node.host))
        .filter(may_start(db, &head.job_type))
        .limit(wanted.count as u64)
}

/// The claim itself checks for a pause and a hold, so that both apply even on a node that has not heard of them.
pub fn may_start(db: &Session, job_type: &str) -> Condition {
    not_set_aside_in(db, job_type).add(none_is_paused(db, [job_type])).add(none_is_on_hold(db, [job_type]))
}

fn start_as_plain(db: &Session, job_type: &JobType, claimer: Claimer) -> UpdateMany<Jobs> {
    start_attempt(db, job_type.lease, job_type.policy.follows_up_success(), claimer)
        .col_expr(Column::Fence, Column::Fence.into_expr().add(1i64))
        .col_expr(Column::StartedUnder, start_rules(job_type).into())
}

fn start_rules(job_type: &JobType) -> Value {
    serde_json::to_string(&job_type.policy.start_rules()).ok().into()
}

/// What every start writes, apart from the fence and the rules.
fn start_attempt(db: &Session, lease: Lease, has_follow_up: bool, claimer: Claimer) -> UpdateMany<Jobs> {
    let running = jobs::ActiveModel {
        stage: Set(Stage::Running),
        status: Set(Stage::Running.status()),
        node_id: Set(Some(claimer.node.id.0)),
        node: Set(Some(claimer.node.name.clone())),
        awaited_lock: Set(None),
        parked_at: Set(None),
        has_follow_up: if has_follow_up { Set(Flag::Yes) } else { NotSet },
        ..Default::default()
    };
    let unique_slot_unless_freed =
        Expr::case(Column::UniqueUntilStarted.eq(Flag::No), Column::UniqueSlot.into_expr());
    db.update(Jobs)
        .set(running)
        .col_expr(Column::Token, Column::Id.into_expr().add(claimer.claim))
        .col_expr(Column::Attempts, Column::Attempts.into_expr().add(1i64))
        .col_expr(Column::StartedAt, db.dialect.now())
        .col_expr(Column::LockedUntil, lease_end_in_seconds(db, lease))
        .col_expr(Column::UniqueSlot, unique_slot_unless_freed.into())
}

pub fn returning_started(update: UpdateMany<Jobs>) -> UpdateStatement {
    update.into_query().returning(Query::returning().columns(STARTED_COLUMNS)).take()
}
