//! Reading rows of `jobs`, and the columns that each move between stages sets.

use super::Result;
use super::session::{Row, Session, Tx, row};
use super::sql::{Param, Sql, sql};
use crate::domain::frontier::{Rank, place};
use crate::domain::gate::GateName;
use crate::domain::ids::JobId;
use crate::domain::state::{Reason, Stage};
use crate::domain::time::Time;
use entity::jobs;
use sea_orm::{IdenStatic, Iterable};

pub type JobRow = jobs::Model;

pub const NO_NUMBER: Option<i64> = None;
pub const NO_BYTES: Option<Vec<u8>> = None;
pub const NO_TEXT: Option<String> = None;

/// Which of the large columns to read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bulk {
    Neither,
    PayloadStart,
    Payload,
    PayloadAndOutput,
}

/// The columns of a [`JobRow`], tamed where applications write them.
pub fn columns(bulk: Bulk) -> Sql {
    let columns = jobs::Column::iter().map(|column| match column.as_str() {
        "payload" if bulk == Bulk::Neither => "NULL AS payload",
        "payload" if bulk == Bulk::PayloadStart => "substr(payload, 1, 200) AS payload",
        "payload" => "substr(payload, 1, 1048576) AS payload",
        "output" if bulk < Bulk::PayloadAndOutput => "NULL AS output",
        "idempotency_key" => "substr(idempotency_key, 1, 1025) AS idempotency_key",
        "run_at" => "CAST(run_at AS $integer) AS run_at",
        "priority" => "CAST(priority AS $integer) AS priority",
        name => name,
    });
    sql!(columns.collect::<Vec<_>>().join(", "))
}

pub fn stage_of(row: &JobRow) -> Stage {
    Stage::from_code(row.stage).unwrap_or(Stage::New)
}

/// Where a pending job waits.
pub struct Waiting<'a> {
    pub job_type: &'a str,
    pub priority: i64,
    pub ready_at: Time,
    pub lock: Option<GateName>,
    pub has_deadline: bool,
    pub parked_at: Option<GateName>,
}

impl<'a> Waiting<'a> {
    pub fn of(row: &'a JobRow) -> Self {
        Self {
            job_type: &row.job_type.0,
            priority: row.priority.unwrap_or(0),
            ready_at: Time(row.ready_at.unwrap_or(0)),
            lock: row.lock_key.as_deref().map(GateName::from_bytes),
            has_deadline: row.start_by.is_some(),
            parked_at: None,
        }
    }

    pub fn position(&self, now: Time) -> (Stage, i64) {
        match &self.parked_at {
            _ if self.ready_at > now => (Stage::Delayed, self.ready_at.0),
            Some(_) => (Stage::Parked, place(self.priority, self.ready_at)),
            None if self.lock.is_some() || self.has_deadline => {
                (Stage::Gated, place(self.priority, self.ready_at))
            }
            None => (Stage::Ready, place(self.priority, self.ready_at)),
        }
    }

    pub fn columns(&self, now: Time) -> Row {
        let (stage, place) = self.position(now);
        let is_due = stage != Stage::Delayed;
        row![
            stage: stage, status: stage.state(), place: place, ready_at: self.ready_at, run_at: self.ready_at.seconds(),
            line: self.lock.as_ref().filter(|_| is_due), gate: self.parked_at.as_ref().filter(|_| is_due),
        ]
    }
}

/// The columns of a job that has ended. Every final state frees the unique key.
pub fn ended(stage: Stage, at: Time, reason: Option<Reason>, detail: Option<String>) -> Row {
    row![
        stage: stage, status: stage.state(), place: at, finished_at: at, reason: reason, detail: detail,
        unique_slot: NO_BYTES, line: NO_BYTES, gate: NO_BYTES, start_by: NO_NUMBER,
    ]
}

pub fn without_lease() -> Row {
    row![token: NO_NUMBER, locked_until: NO_NUMBER, node_id: NO_NUMBER]
}

impl Session<'_> {
    pub async fn jobs(&self, ids: impl IntoIterator<Item = JobId>, bulk: Bulk) -> Result<Vec<JobRow>> {
        self.select_jobs(ids, bulk, "").await
    }

    pub async fn lock_jobs(&self, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<JobRow>> {
        self.select_jobs(ids, Bulk::Neither, "$lock").await
    }

    /// Leaves out the rows that another transaction is working on.
    pub async fn lock_idle_jobs(
        &self,
        ids: impl IntoIterator<Item = JobId>,
        bulk: Bulk,
    ) -> Result<Vec<JobRow>> {
        self.select_jobs(ids, bulk, "$lock_or_skip").await
    }

    async fn select_jobs(
        &self,
        ids: impl IntoIterator<Item = JobId>,
        bulk: Bulk,
        locking: &'static str,
    ) -> Result<Vec<JobRow>> {
        // Locks are always taken in the order of ids, which rules out most deadlocks.
        let mut ids: Vec<JobId> = ids.into_iter().collect();
        ids.sort_unstable();
        self.in_chunks(ids, async |ids| {
            self.models(sql!(
                "SELECT ? FROM @jobs[id] WHERE id IN ? ORDER BY id ?",
                columns(bulk),
                ids,
                sql!(locking)
            ))
            .await
        })
        .await
    }

    pub async fn ids(&self, query: Sql) -> Result<Vec<JobId>> {
        Ok(self.all(query).await?.into_iter().map(JobId).collect())
    }

    /// Rows may differ in their columns; each shape gets its own statement.
    pub async fn update_jobs(&self, mut changes: Vec<(JobId, Row)>) -> Result<()> {
        while let Some((_, first)) = changes.first() {
            let shape: Vec<&str> = first.iter().map(|(name, _)| *name).collect();
            let alike = changes.extract_if(.., |(_, row)| row.iter().map(|(name, _)| name).eq(&shape));
            self.update("jobs", "id", alike.map(|(id, row)| (Param::from(id), row)).collect()).await?;
        }
        Ok(())
    }
}

impl Tx<'_> {
    /// The columns that put job `id` in the queue. The nodes are told.
    pub fn queued(&self, id: JobId, waiting: &Waiting) -> Row {
        self.offer_waiting(id, waiting);
        waiting.columns(self.now)
    }

    pub fn offer_waiting(&self, id: JobId, waiting: &Waiting) {
        match waiting.position(self.now) {
            (Stage::Parked, _) => {}
            (stage, place) => self.offer(waiting.job_type, stage, Rank { place, id }),
        }
    }

    /// The columns that send a job through admission again.
    pub fn unadmitted(&self, row: &JobRow) -> Row {
        self.offer(&row.job_type.0, Stage::New, Rank { place: 0, id: JobId(row.id) });
        row![stage: Stage::New, status: Stage::New.state(), place: 0i64, line: NO_BYTES, gate: NO_BYTES]
    }
}
