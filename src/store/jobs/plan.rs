//! Reads the first jobs at several heads, without locking any, so that free slots can be shared among them.

use super::rows::{from_head, may_run_on, not_set_aside_in, payload_size};
use crate::domain::gate::name::GateName;
use crate::domain::queue::claim_plan::{ClaimPlan, QueuedJob};
use crate::domain::queue::head::{Head, TypedHead};
use crate::domain::queue::rank::Rank;
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::session::Session;
use crate::store::db::{dialect::literal, error::Result};
use crate::store::gates::held::not_behind_held_gate;
use crate::store::parts::DispatcherStore;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::{FromQueryResult, QueryFilter, QuerySelect, Select};

#[derive(FromQueryResult)]
struct QueuedRow {
    head: i64,
    place: i64,
    id: JobId,
    ready_at: Time,
    size: i64,
    lock_key: Option<GateName>,
    limit_key: Option<GateName>,
}

impl DispatcherStore {
    /// Plans `slots` starts on `host`. At each gated head it also reads up to `runners_up` further jobs.
    pub async fn plan(
        &self,
        heads: &[TypedHead],
        slots: usize,
        runners_up: usize,
        host: &str,
    ) -> Result<ClaimPlan> {
        if let Some(plan) = ClaimPlan::without_reading(heads, slots) {
            return Ok(plan);
        }
        let rows: Vec<QueuedRow> = self
            .db
            .read(async |db| {
                let at_head = |(position, head): (usize, &TypedHead)| {
                    let count = slots + 1 + if head.needs_gated_claim() { runners_up } else { 0 };
                    let position = db.dialect.to_i64(literal(position as i64));
                    first_jobs(db, head, host).column_as(position, "head").limit(count as u64)
                };
                db.fetch_union(heads.iter().enumerate().map(at_head)).await
            })
            .await?;
        let jobs = rows.into_iter().map(|row| QueuedJob {
            head: row.head as usize,
            rank: Rank { place: row.place, id: row.id },
            ready_at: row.ready_at,
            payload_bytes: row.size as usize,
            lock: row.lock_key,
            limit: row.limit_key,
        });
        Ok(ClaimPlan::share_slots(heads, jobs.collect(), slots, host))
    }
}

fn first_jobs(db: &Session, TypedHead { head, job_type }: &TypedHead, host: &str) -> Select<Jobs> {
    // Jobs that run one at a time must keep their order, even if this node missed the wake for an earlier one,
    // or has set that one aside.
    let jobs = match job_type.policy.one_at_a_time {
        true => from_head(db, &Head { rank: Rank::FIRST, ..head.clone() }),
        false => from_head(db, head)
            .filter(not_set_aside_in(db, &job_type.name))
            .filter(not_behind_held_gate(db, job_type)),
    };
    jobs.filter(may_run_on(host))
        .columns([Column::Place, Column::Id, Column::ReadyAt, Column::LockKey, Column::LimitKey])
        .column_as(payload_size(db.dialect), "size")
}
