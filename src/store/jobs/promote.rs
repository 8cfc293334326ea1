//! Promotes delayed jobs whose time has come.

use super::queue::{Move, move_jobs};
use super::rows::{RankRow, from_head, lock_or_skip_jobs, not_set_aside_in};
use crate::domain::job::{job_type::OnLocked, state::Stage};
use crate::domain::queue::head::{Head, TypedHead};
use crate::domain::queue::placement::park_backlogs;
use crate::store::db::error::Result;
use crate::store::gates::parking::make_gates_due;
use crate::store::parts::DispatcherStore;
use sea_orm::{QueryFilter, QuerySelect};

const BATCH: usize = 512;

impl DispatcherStore {
    /// Promotes a batch of one type's delayed jobs. Returns the head of those that remain.
    pub async fn promote(&self, TypedHead { head, job_type }: &TypedHead) -> Result<Option<Head>> {
        self.db
            .write_setting_aside(async |tx| {
                let delayed = from_head(tx, head).filter(not_set_aside_in(tx, &head.job_type));
                let first: Vec<RankRow> = tx.rows(delayed.limit(BATCH as u64 + 1)).await?;
                let due = first.iter().take(BATCH).take_while(|job| job.place <= tx.now.0).count();
                let mut rows = lock_or_skip_jobs(tx, first[..due].iter().map(|job| job.id)).await?;
                rows.retain(|row| row.stage == Stage::Delayed);

                let waits_for_lock = job_type.on_locked == OnLocked::Wait;
                let with_gates =
                    rows.iter().map(|row| (row.placement(), row.lock_key.clone().filter(|_| waits_for_lock)));
                let placed = park_backlogs(with_gates.collect(), &tx.shared.held_gates.names(), tx.now);
                move_jobs(tx, rows.iter().zip(placed.placements).map(|(row, to)| Move::new(row.id, to)))
                    .await?;
                make_gates_due(tx, placed.gates_to_make_due).await?;
                Ok(first.get(due).map(|next| Head { rank: next.rank(), ..head.clone() }))
            })
            .await
    }
}
