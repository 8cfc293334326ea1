//! Watches the types that have `expect_success_within`, and raises their alerts.

use super::types::{TypeRow, is_named};
use crate::domain::cluster::{scoped_name, split_scoped_name};
use crate::domain::job::overdue::WatchedType;
use crate::domain::job::{filter::Filter, record::Job};
use crate::domain::time::Time;
use crate::store::db::{error::Result, session::Session};
use crate::store::jobs::hook_rows::enqueue_hooks;
use crate::store::parts::{OpsStore, ReaperStore};
use crate::store::reports::list::{Payloads, list_jobs};
use entity::Flag;
use entity::job_types::{Column, Entity as Types};
use sea_orm::{ColumnTrait, Condition, QueryFilter};
use std::collections::HashMap;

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
            self.db.read(async |db| list_jobs(db, &of_type, 1, Payloads::Whole).await).await?.items.pop();
        // Another host's job would only mislead.
        let latest_job = latest_job.filter(|job| watched.host.is_none() || job.host == watched.host);
        self.db
            .impatient()
            .write(async |tx| {
                let is_unalerted = Condition::any()
                    .add(Column::AlertedFor.is_null())
                    .add(Column::AlertedFor.ne(watched.last_success));
                let mark_alerted = tx
                    .update(Types)
                    .col_expr(Column::AlertedFor, watched.last_success.into())
                    .filter(is_named(&scoped_name(&watched.name, watched.host.as_deref())))
                    .filter(Column::LastSuccess.eq(watched.last_success))
                    .filter(is_unalerted);
                if tx.run(mark_alerted).await? == 0 {
                    return Ok(false);
                }
                let payload =
                    Job::hook_payload(latest_job.clone(), "overdue", &watched.overdue_summary(tx.now), None);
                enqueue_hooks(tx, &watched.policy.on_failure, &payload).await?;
                Ok(true)
            })
            .await
    }
}

async fn watched_types(db: &Session) -> Result<Vec<WatchedType>> {
    let rows: Vec<TypeRow> = db.rows(db.select(Types).filter(Column::LastSuccess.is_not_null())).await?;
    let by_name: HashMap<&str, &TypeRow> = rows.iter().map(|row| (&*row.name.0, row)).collect();
    let watched = rows.iter().filter_map(|row| {
        let (name, host) = split_scoped_name(&row.name.0);
        let of_type = by_name.get(name)?;
        Some(WatchedType {
            name: name.to_owned(),
            host: host.map(str::to_owned),
            policy: of_type.policy()?,
            last_success: row.last_success?,
            is_alerted: row.alerted_for == row.last_success,
            is_paused: of_type.paused == Flag::Yes,
            resumed_at: of_type.resumed_at,
        })
    });
    Ok(watched.collect())
}
