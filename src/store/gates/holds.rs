//! Holds, which keep the jobs of a type or of one limit key from starting for a while.
//!
//! A hold is a gate's row that has not expired. A plain claim finds no jobs while there is one, and a gated claim
//! parks its jobs at it.

use super::rows::{create_and_lock_gates, lock_gates, save_and_announce_gates};
use crate::domain::gate::name::GateName;
use crate::domain::{job::result::Hold, time::Time};
use crate::store::db::{
    dialect::literal, error::Result, session::Session, transaction::Tx, values::gate_bytes,
};
use crate::store::parts::OpsStore;
use entity::cron_locks::{Column, Entity as Locks};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use serde::Serialize;

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct HoldInForce {
    #[serde(rename = "type")]
    pub job_type: String,
    /// The `limit_key` whose jobs wait. Null for those that have none.
    pub key: Option<String>,
    pub until: Time,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Locks")]
struct HoldRow {
    name: GateName,
    expires_at: Time,
}

/// Each hold comes with the time at which it began. None is made shorter.
pub async fn begin_holds(tx: &Tx, holds: Vec<(&Hold, Time)>) -> Result<()> {
    let mut gates =
        create_and_lock_gates(tx, &holds.iter().map(|(hold, _)| hold.gate.clone()).collect()).await?;
    for (hold, began) in holds {
        if let Some(gate) = gates.get_mut(&hold.gate) {
            gate.expires_at = Ord::max(gate.expires_at, began + hold.length);
        }
    }
    save_and_announce_gates(tx, gates.values()).await
}

/// A condition for jobs that have no limit key.
pub fn none_is_on_hold<'a>(db: &Session, types: impl IntoIterator<Item = &'a str>) -> Expr {
    let names = types.into_iter().map(|job_type| gate_bytes(&GateName::hold(job_type, None)));
    let holds = db.select(Locks).filter(db.is_among(Column::Name, names)).filter(has_not_ended(db));
    Expr::not_exists(holds.expr(literal(1)).into_query())
}

impl OpsStore {
    /// In the order of their types and keys.
    pub async fn holds(&self) -> Result<Vec<HoldInForce>> {
        let rows = self.db.read(holds_in_force).await?;
        Ok(rows.iter().filter_map(HoldRow::shown).collect())
    }

    /// Returns whether the type had any.
    pub async fn end_holds(&self, job_type: &str) -> Result<bool> {
        self.db
            .write(async |tx| {
                let mut rows = holds_in_force(tx).await?;
                rows.retain(|row| row.shown().is_some_and(|hold| hold.job_type == job_type));
                let mut gates = lock_gates(tx, &rows.into_iter().map(|row| row.name).collect()).await?;
                for gate in gates.values_mut() {
                    gate.expires_at = tx.now;
                    gate.unpark_at = gate.unpark_at.map(|_| tx.now);
                    tx.announce_poll();
                }
                save_and_announce_gates(tx, gates.values()).await?;
                Ok(!gates.is_empty())
            })
            .await
    }
}

impl HoldRow {
    fn shown(&self) -> Option<HoldInForce> {
        let GateName::Hold(subject) = &self.name else { return None };
        // No type's name has a slash.
        let (job_type, key) =
            subject.split_once('/').map_or((&**subject, None), |(name, key)| (name, Some(key)));
        Some(HoldInForce {
            job_type: job_type.to_owned(),
            key: key.map(str::to_owned),
            until: self.expires_at,
        })
    }
}

async fn holds_in_force(db: &Session) -> Result<Vec<HoldRow>> {
    // Holds sort first among the gates, and limits next.
    let holds = db.select_via_primary_key(Locks).filter(Column::Name.lt(&GateName::Limit(String::new())));
    db.rows(holds.filter(has_not_ended(db)).order_by_asc(Column::Name)).await
}

fn has_not_ended(db: &Session) -> Expr {
    Column::ExpiresAt.into_expr().gt(db.dialect.now())
}
