//! Keeps the phase of each alert, so that the nodes together send it once.

use crate::domain::alert::{Alert, AlertName, AlertPhase};
use crate::domain::job::payload::Payload;
use crate::domain::time::{Time, millis};
use crate::store::db::{batch::insert_all, error::Result, session::Session, transaction::Tx};
use crate::store::jobs::hooks::enqueue_hooks;
use crate::store::parts::OpsStore;
use entity::alerts::{self, Column, Entity as Alerts};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ActiveValue::Set, QueryFilter};
use std::time::Duration;

/// A problem that has no alert yet.
pub struct NewAlert {
    pub name: AlertName,
    pub after: Duration,
}

impl OpsStore {
    pub async fn alerts(&self) -> Result<Vec<Alert>> {
        let read = async |db: &Session| db.rows::<alerts::Model>(db.select(Alerts)).await;
        let alert = |row: alerts::Model| {
            Some(Alert {
                name: AlertName::from_stored(&String::from_utf8_lossy(&row.name)),
                phase: row.phase.parse().ok()?,
                began_at: Time(row.began_at),
                changed_at: Time(row.changed_at),
                after: Duration::from_millis(row.wait_ms as u64),
                problem: row.problem,
            })
        };
        Ok(self.db.read(read).await?.into_iter().filter_map(alert).collect())
    }

    /// One that another node has added meanwhile stays as it is.
    pub async fn add_alerts(&self, new: &[NewAlert]) -> Result<()> {
        let insert = async |tx: &Tx| {
            let row = |alert: &NewAlert| alerts::ActiveModel {
                name: Set(alert.name.stored().into_bytes()),
                phase: Set(AlertPhase::Waiting.to_string()),
                began_at: Set(tx.now.0),
                changed_at: Set(tx.now.0),
                wait_ms: Set(millis(alert.after)),
                problem: Set(String::new()),
            };
            insert_all(tx, new.iter().map(row), tx.dialect.lock_existing(Column::Name)).await
        };
        if new.is_empty() { Ok(()) } else { self.db.write(insert).await }
    }

    /// Moves an alert on to `phase`, or with none deletes it, and in the same commit enqueues any `message`. It does
    /// nothing, and returns false, if another node has moved the alert since it was read.
    pub async fn move_alert(
        &self,
        alert: &Alert,
        phase: Option<AlertPhase>,
        message: Option<&Payload>,
    ) -> Result<bool> {
        let moving = async |tx: &Tx| {
            let is_as_read = Expr::col(Column::Name)
                .eq(alert.name.stored().into_bytes())
                .and(Expr::col(Column::Phase).eq(alert.phase.as_str()))
                .and(Expr::col(Column::ChangedAt).eq(alert.changed_at));
            let moved = match phase {
                None => tx.execute(tx.delete(Alerts).and_where(is_as_read)).await?.rows_affected() as usize,
                Some(phase) => {
                    let change = alerts::ActiveModel {
                        phase: Set(phase.to_string()),
                        changed_at: Set(tx.now.0),
                        problem: Set(alert.problem.clone()),
                        ..Default::default()
                    };
                    tx.run(tx.update(Alerts).set(change).filter(is_as_read)).await?
                }
            };
            if let Some(message) = message.filter(|_| moved > 0) {
                enqueue_hooks(tx, std::slice::from_ref(&alert.name.notify), message).await?;
            }
            Ok(moved > 0)
        };
        self.db.write(moving).await
    }
}
