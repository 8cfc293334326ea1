//! Frees locks and makes room under limits, and unparks the jobs that are next.

use super::lock_order::StartableJobs;
use super::parking::unpark;
use super::rows::{NameRow, lock_gates, save_and_announce_gates};
use crate::domain::gate::name::GateName;
use crate::domain::ids::{NodeId, Token};
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::jobs::rows::JobRow;
use entity::cron_locks::{Column, Entity as Locks, Index};
use sea_orm::{ColumnTrait, QueryFilter};
use std::collections::{HashMap, HashSet};

/// Frees the gates of jobs that are no longer running. `rows` are as they were read while the jobs still ran.
pub async fn leave_gates(tx: &Tx, rows: impl Iterator<Item = &JobRow>) -> Result<()> {
    let (mut tokens, mut freed_under_limit) = (HashSet::new(), HashMap::new());
    for row in rows {
        tokens.extend(row.token);
        // A row does not say whether its type has a limit. If it has none, there is no such gate.
        let limit = row.limit_key.clone().unwrap_or_else(|| GateName::limit(&row.job_type, None));
        *freed_under_limit.entry(limit).or_default() += 1;
    }
    release(tx, &tokens, &freed_under_limit).await
}

pub async fn release_locks_of(tx: &Tx, tokens: &HashSet<Token>) -> Result<()> {
    release(tx, tokens, &HashMap::new()).await
}

pub async fn release_locks_of_node(tx: &Tx, node: NodeId) -> Result<()> {
    let held = tx
        .select_via(Locks, Index::ByToken)
        .filter(Column::Token.is_not_null())
        .filter(Column::NodeId.eq(node));
    let tokens: Vec<Token> = tx.column(held, Column::Token).await?;
    release_locks_of(tx, &tokens.into_iter().collect()).await
}

/// All the rows are locked in one go, so that they are locked in order.
async fn release(
    tx: &Tx,
    tokens: &HashSet<Token>,
    freed_under_limit: &HashMap<GateName, usize>,
) -> Result<()> {
    let locks: Vec<NameRow> =
        tx.rows_among(tx.select_via(Locks, Index::ByToken), Column::Token, tokens.iter().copied()).await?;
    let names = locks.into_iter().map(|lock| lock.name).chain(freed_under_limit.keys().cloned());
    let mut gates = lock_gates(tx, &names.collect()).await?;
    gates.retain(|name, gate| match name.is_lock() {
        true => gate.token().is_some_and(|token| tokens.contains(&token)),
        // A limit counts running jobs afresh at each claim, so its row matters here only if jobs are parked.
        false => gate.unpark_at.is_some(),
    });
    let mut startable = StartableJobs::default();
    for (name, gate) in &mut gates {
        if name.is_lock() {
            gate.release(tx.now);
        }
        if gate.unpark_at.is_some() {
            unpark(tx, gate, freed_under_limit.get(name).copied().unwrap_or(1), &mut startable).await?;
        }
    }
    save_and_announce_gates(tx, gates.values()).await
}
