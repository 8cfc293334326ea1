//! What a job's row remembers of its snoozes.

use super::rows::JobRow;
use crate::domain::{ids::JobId, job::state::Outcome, time::Time};
use crate::store::db::{error::Result, transaction::Tx};
use entity::attempts;
use entity::jobs::{self, Column, Entity as Jobs};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ActiveValue::Set, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect};
use std::{collections::HashMap, time::Duration};

const SNOOZES_KEPT: u64 = 20;

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
pub struct Snoozes {
    id: JobId,
    attempts: i64,
    snoozes: Option<i64>,
    snoozed_since: Option<Time>,
}

impl Snoozes {
    pub fn lasted_until(&self, now: Time) -> Duration {
        now.since(self.snoozed_since.unwrap_or(now))
    }

    /// The attempt is forgiven, which is how nodes of every release know not to count it.
    pub fn with_one_more(&self, row: &JobRow, at: Time, others: jobs::ActiveModel) -> jobs::ActiveModel {
        jobs::ActiveModel {
            attempts_forgiven: Set(row.attempts_forgiven + 1),
            snoozes: Set(Some(self.snoozes.unwrap_or(0) + 1)),
            snoozed_since: Set(Some(self.snoozed_since.unwrap_or(at).0)),
            ..others
        }
    }
}

pub async fn read_snoozes(tx: &Tx, ids: impl Iterator<Item = JobId>) -> Result<HashMap<JobId, Snoozes>> {
    let rows: Vec<Snoozes> = tx.rows_among(tx.select_via_primary_key(Jobs), Column::Id, ids).await?;
    Ok(rows.into_iter().map(|row| (row.id, row)).collect())
}

/// A job may snooze thousands of times, so its history keeps only the last few of those.
pub async fn trim_history(tx: &Tx, snoozed: &HashMap<JobId, Snoozes>) -> Result<()> {
    use attempts::Column::{Attempt, JobId, Outcome as OutcomeColumn};
    for job in snoozed.values().filter(|job| job.attempts > SNOOZES_KEPT as i64) {
        let is_its_snooze =
            Expr::col(JobId).eq(job.id).and(Expr::col(OutcomeColumn).eq(Outcome::Snoozed.as_str()));
        let newest_first = tx.select(attempts::Entity).filter(is_its_snooze.clone()).order_by_desc(Attempt);
        let too_old: Vec<i64> = tx.column(newest_first.offset(SNOOZES_KEPT).limit(1), Attempt).await?;
        if let Some(newest) = too_old.first() {
            tx.execute(
                tx.delete(attempts::Entity)
                    .and_where(is_its_snooze)
                    .and_where(Expr::col(Attempt).lte(*newest)),
            )
            .await?;
        }
    }
    Ok(())
}
