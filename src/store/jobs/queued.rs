//! What a plan reads of a job in the queue.

use super::rows::payload_size;
use crate::domain::queue::{claim_plan::QueuedJob, fair::FairKey, fair::Lane, rank::Rank};
use crate::domain::{gate::name::GateName, ids::JobId, job::job_type::GateKeys, time::Time};
use crate::store::db::{dialect::literal, session::Session, values::BinaryText};
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::{FromQueryResult, QuerySelect, Select};

#[derive(FromQueryResult)]
pub struct QueuedRow {
    head: i64,
    place: i64,
    id: JobId,
    ready_at: Time,
    size: i64,
    schedule_key: Option<BinaryText>,
    lock_key: Option<GateName>,
    limit_key: Option<GateName>,
    fair_key: Option<FairKey>,
    /// The name of its lane.
    gate: Option<BinaryText>,
}

impl QueuedRow {
    /// `head` is the position of the jobs' head among those of the plan.
    pub fn select(db: &Session, jobs: Select<Jobs>, head: usize) -> Select<Jobs> {
        use Column::*;
        jobs.columns([Place, Id, ReadyAt, ScheduleKey, LockKey, LimitKey, FairKey, ParkedAt])
            .column_as(payload_size(db.dialect), "size")
            .column_as(db.dialect.to_i64(literal(head as i64)), "head")
    }

    pub fn rank(&self) -> Rank {
        Rank { place: self.place, id: self.id }
    }

    pub fn lane(&self) -> Lane {
        Lane::of(self.rank().priority(), self.fair_key, self.gate.is_some())
    }

    pub fn into_job(self) -> QueuedJob {
        QueuedJob {
            head: self.head as usize,
            id: self.id,
            rank: self.rank(),
            ready_at: self.ready_at,
            lane: self.lane(),
            payload_bytes: self.size as usize,
            keys: GateKeys {
                schedule_key: self.schedule_key.map(|key| key.0),
                lock: self.lock_key,
                limit: self.limit_key,
            },
        }
    }
}
