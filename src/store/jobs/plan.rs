//! Reads the first jobs at several heads, without locking any, so that free slots can be shared among them.

use super::rows::{from_head, may_run_on, not_set_aside_in, payload_size};
use super::start::may_start;
use crate::domain::gate::name::GateName;
use crate::domain::queue::claim_plan::{ClaimPlan, QueuedJob, Vacancies};
use crate::domain::queue::head::{Head, TypedHead};
use crate::domain::queue::rank::Rank;
use crate::domain::{ids::JobId, time::Time};
use crate::store::cluster::types::is_not_paused;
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
    /// Plans the starts that fill `vacancies` on `host`. At each gated head it also reads up to `runners_up` further jobs.
    pub async fn plan(
        &self,
        heads: &[TypedHead],
        vacancies: &Vacancies,
        runners_up: usize,
        host: &str,
    ) -> Result<ClaimPlan> {
        if let Some(plan) = ClaimPlan::without_reading(heads, vacancies) {
            return Ok(plan);
        }
        let rows: Vec<QueuedRow> = self
            .db
            .read(async |db| {
                let at_head = |(position, head): (usize, &TypedHead)| {
                    let count = vacancies.for_type(&head.job_type)
                        + 1
                        + if head.needs_gated_claim() { runners_up } else { 0 };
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
        Ok(ClaimPlan::share_slots(heads, jobs.collect(), vacancies.clone(), host))
    }

    /// How many jobs could start at each head, up to `most`.
    pub async fn count_at_heads(&self, heads: &[TypedHead], most: usize, host: &str) -> Result<Vec<usize>> {
        self.db
            .read(async |db| {
                let mut counts = Vec::new();
                for typed in heads {
                    let name = &typed.job_type.name;
                    // A hold may concern only some of a gated head's jobs, and it takes a claim to park those.
                    let startable = match typed.needs_gated_claim() {
                        true => not_set_aside_in(db, name).add(is_not_paused(db, name)),
                        false => may_start(db, name),
                    };
                    let jobs = from_head(db, &typed.head).filter(may_run_on(host)).filter(startable);
                    let limit = most.min(typed.job_type.most_at_once());
                    counts.push(db.column::<JobId, _>(jobs.limit(limit as u64), Column::Id).await?.len());
                }
                Ok(counts)
            })
            .await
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
