//! Writes, lists and prunes the audit trail.

use crate::domain::audit::{AuditAction, AuditEntry, Deed};
use crate::domain::{access::Scope, time::Time, words::printable};
use crate::store::db::batch::{delete_each, insert_all};
use crate::store::db::{error::Result, session::MOST_LISTED, session::Session, transaction::Tx};
use crate::store::parts::{OpsStore, ReaperStore};
use entity::audit::{self, Column, Entity as Audit, Index};
use migration::FORMAT_WITH_FLEET;
use sea_orm::{
    ActiveValue::Set, ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
};
use std::time::Duration;

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Audit")]
struct Age {
    id: i64,
    done_at: Time,
}

impl OpsStore {
    /// On older tables it does nothing, so that commands keep working until the first new node starts.
    pub async fn record(&self, by: &str, action: AuditAction, deeds: &[Deed]) -> Result<()> {
        let insert = async |tx: &Tx| {
            let row = |deed: &Deed| audit::ActiveModel {
                done_at: Set(tx.now.0),
                done_by: Set(by.to_owned()),
                action: Set(action.to_string()),
                job_type: Set(deed.job_type.clone().map(String::into_bytes)),
                detail: Set(printable(&deed.detail)),
                ..Default::default()
            };
            insert_all(tx, deeds.iter().filter(|_| tx.has_format(FORMAT_WITH_FLEET)).map(row), None).await
        };
        if deeds.is_empty() { Ok(()) } else { self.db.write(insert).await }
    }

    /// Newest first.
    pub async fn audit(&self, types: &Scope, before: Option<i64>, limit: usize) -> Result<Vec<AuditEntry>> {
        let read = async |db: &Session| {
            db.require_format(FORMAT_WITH_FLEET)?;
            let entries = match types.types() {
                Some(types) => db
                    .select_via(Audit, Index::ByType)
                    .filter(db.is_among(Column::JobType, types.iter().map(String::as_bytes))),
                None => db.select_via_primary_key(Audit),
            };
            let earlier = entries.apply_if(before, |entries, before| entries.filter(Column::Id.lt(before)));
            db.rows::<audit::Model>(earlier.order_by_desc(Column::Id).limit(limit as u64)).await
        };
        let entry = |row: audit::Model| AuditEntry {
            id: row.id,
            at: Time(row.done_at),
            by: row.done_by,
            action: row.action,
            job_type: row.job_type.map(|name| String::from_utf8_lossy(&name).into_owned()),
            detail: row.detail,
        };
        Ok(self.db.read(read).await?.into_iter().map(entry).collect())
    }
}

impl ReaperStore {
    /// Deletes one batch of old entries. Returns whether there may be more.
    pub async fn prune_audit(&self, kept_for: Duration) -> Result<bool> {
        let find = async |db: &Session| {
            let oldest = db.select_via_primary_key(Audit).order_by_asc(Column::Id).limit(MOST_LISTED as u64);
            let (oldest, now) = (db.rows::<Age>(oldest).await?, db.clock().await?);
            Ok(Vec::from_iter(oldest.iter().filter(|it| it.done_at + kept_for < now).map(|it| it.id)))
        };
        let ids = self.db.read(find).await?;
        if !ids.is_empty() {
            let delete = async |db: &Session| delete_each(db, Audit, Column::Id, ids.iter().copied()).await;
            self.db.impatient().write_each(delete).await?;
        }
        Ok(ids.len() == MOST_LISTED)
    }
}
