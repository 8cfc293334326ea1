//! Promotes delayed jobs whose time has come.

use super::lines::take_last_steps;
use super::queue::{Move, move_jobs};
use super::rows::{JobRow, RankRow, from_head, in_order, lock_or_skip_jobs, not_set_aside_in, read_jobs};
use crate::domain::job::{job_type::OnLocked, state::Stage};
use crate::domain::queue::head::{Head, TypedHead};
use crate::domain::queue::{line::HeldUp, placement::place_batch};
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::parts::DispatcherStore;
use sea_orm::{QueryFilter, QuerySelect};

const BATCH: usize = 512;

impl DispatcherStore {
    /// Promotes a batch of one type's delayed jobs. Returns the head of those that remain.
    pub async fn promote(&self, TypedHead { head, job_type, .. }: &TypedHead) -> Result<Option<Head>> {
        self.db
            .write_setting_aside(async |tx| {
                // An ordered job must be seen even if it is set aside or was passed over, since later ones wait for it.
                let delayed = match job_type.is_ordered {
                    true => in_order(tx, Stage::Delayed, &head.job_type),
                    false => from_head(tx, head).filter(not_set_aside_in(tx, &head.job_type)),
                };
                let first: Vec<RankRow> = tx.rows(delayed.limit(BATCH as u64 + 1)).await?;
                let due = first.iter().take(BATCH).take_while(|job| job.place <= tx.now.0).count();
                let mut rows = lock_or_skip_jobs(tx, first[..due].iter().map(|job| job.id)).await?;
                if job_type.is_ordered && rows.len() < due {
                    keep_order_with_other_nodes(tx, &first[..due], &mut rows).await?;
                }
                rows.retain(|row| row.stage == Stage::Delayed);

                let waits_for_lock = job_type.on_locked == OnLocked::Wait;
                let with_gates =
                    rows.iter().map(|row| (row.placement(), row.lock_key.clone().filter(|_| waits_for_lock)));
                let placed = place_batch(with_gates, &tx.shared.held_gates.names(), tx.now);
                move_jobs(tx, rows.iter().zip(placed.placements).map(|(row, to)| Move::new(row.id, to)))
                    .await?;
                take_last_steps(tx, placed.last_steps).await?;
                let would_spin = job_type.is_ordered && due == BATCH && rows.is_empty();
                Ok(first
                    .get(due)
                    .filter(|_| !would_spin)
                    .map(|next| Head { rank: next.rank(), ..head.clone() }))
            })
            .await
    }
}

/// Leaves out of `locked` the jobs that would overtake one of `due` which another node is promoting.
async fn keep_order_with_other_nodes(tx: &Tx, due: &[RankRow], locked: &mut Vec<JobRow>) -> Result<()> {
    let mut held_up = HeldUp::default();
    for row in
        read_jobs(tx, due.iter().map(|job| job.id)).await?.iter().filter(|row| row.stage == Stage::Delayed)
    {
        let position = locked.binary_search_by_key(&row.id, |row| row.id);
        if !held_up.lets_pass(row.lines(), position.is_ok())
            && let Ok(position) = position
        {
            locked.remove(position);
        }
    }
    Ok(())
}
