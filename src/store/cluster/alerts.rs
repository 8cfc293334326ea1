//! Keeps the phase of each alert, so that the nodes together send it once.

use super::nodes::live_nodes;
use crate::domain::alert::{Alert, AlertName, AlertPhase, message, subject_of};
use crate::domain::job::{payload::Payload, record::Job};
use crate::domain::problem::{Problem, ProblemKind};
use crate::domain::time::{Time, millis};
use crate::domain::words::on_host;
use crate::store::db::{batch::insert_all, error::Result, session::Session, transaction::Tx};
use crate::store::jobs::hook_rows::enqueue_hooks;
use crate::store::parts::OpsStore;
use entity::alerts::{self, Column, Entity as Alerts};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ActiveValue::Set, QueryFilter};
use std::time::Duration;

/// A problem that may have no alert yet.
pub struct NewAlert {
    pub name: AlertName,
    pub after: Duration,
}

impl OpsStore {
    pub async fn alerts(&self) -> Result<Vec<Alert>> {
        let read = async |db: &Session| db.rows::<alerts::Model>(db.select(Alerts)).await;
        Ok(self.db.read(read).await?.into_iter().filter_map(alert_of).collect())
    }

    pub async fn add_alerts(&self, new: &[NewAlert]) -> Result<()> {
        if new.is_empty() { Ok(()) } else { self.db.write(async |tx| create_and_lock(tx, new).await).await }
    }

    /// Moves an alert on to `phase`, or with none deletes it, and in the same commit enqueues any `message`. It does
    /// nothing, and returns false, if another node has moved the alert since it was read.
    pub async fn move_alert(
        &self,
        alert: &Alert,
        phase: Option<AlertPhase>,
        message: Option<&Payload>,
    ) -> Result<bool> {
        self.db.write(async |tx| move_alert(tx, alert, phase, message).await).await
    }
}

/// Tells `notify` at once that the type of a job which has just failed is failing, unless it has been told so.
pub async fn alert_of_failure(tx: &Tx, job: &Job, notify: &str, after: Duration) -> Result<()> {
    let node = job.history.iter().flatten().last().and_then(|attempt| attempt.node.as_deref());
    let detail =
        format!("{}{}", job.summary(), if job.host.is_none() { on_host(node) } else { String::new() });
    let problem =
        Problem::new(ProblemKind::Failing, Some(&job.job_type), job.host.as_deref(), detail).shown_by(job.id);
    let name = AlertName { notify: notify.to_owned(), subject: subject_of(&problem) };
    let is_named = Expr::col(Column::Name).eq(name.stored().into_bytes());
    create_and_lock(tx, &[NewAlert { name, after }]).await?;
    let row = tx.rows::<alerts::Model>(tx.select_via_primary_key(Alerts).filter(is_named)).await?.pop();
    match row.and_then(alert_of) {
        Some(mut alert) if alert.phase == AlertPhase::Waiting => {
            alert.problem = serde_json::to_string(&problem)?;
            let message = message::of_problem(&problem, Some(job.clone()), &live_nodes(tx).await?.nodes);
            move_alert(tx, &alert, Some(AlertPhase::Told), Some(&message)).await.map(drop)
        }
        Some(alert) if alert.phase == AlertPhase::Gone => {
            move_alert(tx, &alert, Some(AlertPhase::Told), None).await.map(drop)
        }
        _ => Ok(()),
    }
}

/// One that exists stays as it is.
async fn create_and_lock(tx: &Tx, new: &[NewAlert]) -> Result<()> {
    let row = |alert: &NewAlert| alerts::ActiveModel {
        name: Set(alert.name.stored().into_bytes()),
        phase: Set(AlertPhase::Waiting.to_string()),
        began_at: Set(tx.now.0),
        changed_at: Set(tx.now.0),
        wait_ms: Set(millis(alert.after)),
        problem: Set(String::new()),
    };
    insert_all(tx, new.iter().map(row), tx.dialect.lock_existing(Column::Name)).await
}

async fn move_alert(
    tx: &Tx,
    alert: &Alert,
    phase: Option<AlertPhase>,
    message: Option<&Payload>,
) -> Result<bool> {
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
}

/// `None` for a phase that only a later release knows.
fn alert_of(row: alerts::Model) -> Option<Alert> {
    Some(Alert {
        name: AlertName::from_stored(&String::from_utf8_lossy(&row.name)),
        phase: row.phase.parse().ok()?,
        began_at: Time(row.began_at),
        changed_at: Time(row.changed_at),
        after: Duration::from_millis(row.wait_ms as u64),
        problem: row.problem,
    })
}
