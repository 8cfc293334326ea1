//! Watches the types that have `expect_success_within`, and raises their alerts.

use super::types::{TypeRow, is_named};
use crate::domain::job::overdue::WatchedType;
use crate::domain::job::record::{Filter, Job};
use crate::domain::time::Time;
use crate::store::db::{error::Result, session::Session};
use crate::store::jobs::hooks::enqueue_hooks;
use crate::store::parts::{OpsStore, ReaperStore};
use crate::store::reports::list::{Payloads, list_jobs};
use entity::job_types::{Column, Entity as Types};
use sea_orm::{ColumnTrait, Condition, QueryFilter};

impl OpsStore {
    pub async fn watched_types(&self) -> Result<Vec<WatchedType>> {
        self.db.read(watched_types).await
    }
}

impl ReaperStore {
    pub async fn watched_types(&self) -> Result<Vec<WatchedType>> {
        self.db.read(watched_types).await
    }

    /// Records a success that another host had, where hosts share only Redis.
    pub async fn note_success_elsewhere(&self, name: &str, at: Time) -> Result<()> {
        self.db
            .write_each(async |db| {
                let update = db.update(Types).col_expr(Column::LastSuccess, at.into());
                db.run(update.filter(is_named(name)).filter(Column::LastSuccess.lt(at))).await.map(drop)
            })
            .await
    }

    /// Enqueues the `on_failure` hooks, unless there has been a success or an alert since `watched` was read.
    /// Returns whether it did.
    pub async fn alert_overdue(&self, watched: &WatchedType) -> Result<bool> {
        let of_type = Filter { job_type: Some(watched.name.clone()), ..Filter::default() };
        let latest_job =
            self.db.read(async |db| list_jobs(db, &of_type, 1, Payloads::Whole).await).await?.pop();
        self.db
            .write(async |tx| {
                let is_unalerted = Condition::any()
                    .add(Column::AlertedFor.is_null())
                    .add(Column::AlertedFor.ne(watched.last_success));
                let mark_alerted = tx
                    .update(Types)
                    .col_expr(Column::AlertedFor, watched.last_success.into())
                    .filter(is_named(&watched.name))
                    .filter(Column::LastSuccess.eq(watched.last_success))
                    .filter(is_unalerted);
                if tx.run(mark_alerted).await? == 0 {
                    return Ok(false);
                }
                let payload =
                    Job::hook_payload(latest_job.clone(), "overdue", &watched.overdue_summary(tx.now));
                enqueue_hooks(tx, &watched.policy.on_failure, &payload).await?;
                Ok(true)
            })
            .await
    }
}

async fn watched_types(db: &Session) -> Result<Vec<WatchedType>> {
    let rows: Vec<TypeRow> = db.rows(db.select(Types).filter(Column::LastSuccess.is_not_null())).await?;
    let watched = rows.into_iter().filter_map(|row| {
        Some(WatchedType {
            policy: row.policy()?,
            last_success: row.last_success?,
            is_alerted: row.alerted_for == row.last_success,
            name: row.name.0,
        })
    });
    Ok(watched.collect())
}
