//! Stores the policies of a node's types, so that any node can end their jobs.

use super::types::{create_and_lock_types, stored_policies};
use crate::domain::ids::JobId;
use crate::domain::job::job_type::{JobType, JobTypes};
use crate::domain::job::state::Stage;
use crate::store::db::{batch::update_each, error::Result, transaction::Tx};
use crate::store::jobs::queue::{Move, move_jobs};
use crate::store::jobs::rows::{in_stage, lock_or_skip_jobs};
use crate::store::parts::SchedulerStore;
use entity::{job_types, jobs};
use sea_orm::{ActiveValue::Set, ColumnTrait, QueryFilter};

/// Keeps each transaction short.
const BATCH: usize = 1024;

impl SchedulerStore {
    pub async fn save_policies(&self, types: &JobTypes) -> Result<()> {
        let stored =
            self.db.read(async |db| stored_policies(db, types.keys().map(String::as_str)).await).await?;
        let changed: Vec<&JobType> = types
            .values()
            .map(AsRef::as_ref)
            .filter(|it: &&JobType| stored.get(&it.name) != Some(&it.policy))
            .collect();
        for batch in changed.chunks(BATCH) {
            self.db.write(async |tx| write_policies(tx, batch).await).await?;
        }
        for job_type in changed {
            if stored.get(&job_type.name).is_some_and(|before| !before.has_same_gates(&job_type.policy)) {
                self.unpark_type(&job_type.name).await?;
            }
        }
        Ok(())
    }

    /// Gives the jobs that were parked under an old limit a try under the new one.
    async fn unpark_type(&self, name: &str) -> Result<()> {
        let parked: Vec<JobId> = self
            .db
            .read(async |db| {
                db.column(
                    in_stage(db, Stage::Parked).filter(jobs::Column::JobType.eq(name)),
                    jobs::Column::Id,
                )
                .await
            })
            .await?;
        for ids in parked.chunks(BATCH) {
            self.db
                .write(async |tx| {
                    let rows = lock_or_skip_jobs(tx, ids.iter().copied()).await?;
                    move_jobs(tx, rows.iter().filter(|row| row.stage == Stage::Parked).map(Move::back)).await
                })
                .await?;
        }
        Ok(())
    }
}

async fn write_policies(tx: &Tx, types: &[&JobType]) -> Result<()> {
    let rows = create_and_lock_types(tx, types.iter().map(|job_type| &*job_type.name).collect()).await?;
    let mut changes = Vec::new();
    for JobType { name, policy, .. } in types {
        // A type that has just come under `expect_success_within` is watched from now.
        let watched_since = rows.get(name).and_then(|row| row.last_success).unwrap_or(tx.now);
        let change = job_types::ActiveModel {
            policy: Set(Some(serde_json::to_string(policy)?)),
            last_success: Set(policy.expect_success_within.map(|_| watched_since.0)),
            ..Default::default()
        };
        changes.push((name.as_bytes(), change));
    }
    update_each(tx, job_types::Column::Name, changes).await
}
