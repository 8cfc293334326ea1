//! Renews the leases of running jobs and of locks.

use crate::domain::gate::lease::{Holding, Lease};
use crate::domain::gate::name::GateName;
use crate::domain::ids::{JobId, Token};
use crate::domain::time::millis;
use crate::store::db::dialect::{literal, unindexed};
use crate::store::db::error::Result;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::parts::LockStore;
use entity::{cron_locks, jobs};
use sea_orm::sea_query::{Expr, ExprTrait, Func};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter};
use std::collections::HashSet;

#[derive(PartialEq, DerivePartialModel)]
#[sea_orm(entity = "cron_locks::Entity")]
struct LockHold {
    name: GateName,
    token: Token,
}

impl LockStore {
    /// Returns the tokens that no longer hold all that they did.
    pub async fn renew(&self, holdings: &[Holding]) -> Result<HashSet<Token>> {
        let mut holdings: Vec<&Holding> = holdings.iter().collect();
        holdings.sort_by_key(|holding| (holding.lease, holding.job));
        self.db
            .write_each(async |db| {
                let mut lost = HashSet::new();
                for batch in
                    holdings.chunk_by(|a, b| a.lease == b.lease).flat_map(|alike| alike.chunks(MOST_LISTED))
                {
                    lost.extend(renew_jobs(db, batch, batch[0].lease).await?);
                    lost.extend(renew_locks(db, batch, batch[0].lease).await?);
                }
                Ok(lost)
            })
            .await
    }
}

/// The expiry of a lease that starts now, rounded up to the whole seconds of `locked_until`.
pub fn lease_end_in_seconds(db: &Session, lease: Lease) -> Expr {
    let end = db.dialect.now().add(millis(lease.stored_length()) + 999);
    // The remainder is taken off first, because MySQL's division keeps fractions and its cast rounds them.
    let whole_seconds = end.clone().sub(end.modulo(literal(1000)));
    db.dialect.to_i64(whole_seconds.div(literal(1000)))
}

/// Returns the tokens that have lost their job.
async fn renew_jobs(db: &Session, holdings: &[&Holding], lease: Lease) -> Result<Vec<Token>> {
    use jobs::{Column, Entity as Jobs};
    let (ids, tokens): (Vec<JobId>, Vec<Token>) =
        holdings.iter().filter_map(|it| Some((it.job?, it.token))).unzip();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let still_ours = db.is_among(Column::Id, ids).and(db.is_among(Column::Token, tokens.iter().copied()));
    // A renewal that was delayed on its way must not shorten the lease that a later one has set.
    let later_end = Func::greatest([Column::LockedUntil.into_expr(), lease_end_in_seconds(db, lease)]);
    let update = db.update(Jobs).col_expr(Column::LockedUntil, later_end.into()).filter(still_ours.clone());
    if db.run(update).await? == tokens.len() {
        return Ok(Vec::new());
    }
    let kept: Vec<Token> =
        db.column(db.select_via_primary_key(Jobs).filter(still_ours), Column::Token).await?;
    Ok(tokens.into_iter().filter(|token| !kept.contains(token)).collect())
}

/// Returns the tokens that have lost one of their locks.
async fn renew_locks(db: &Session, holdings: &[&Holding], lease: Lease) -> Result<Vec<Token>> {
    use cron_locks::{Column, Entity as Locks};
    let holds: Vec<LockHold> = holdings
        .iter()
        .flat_map(|holding| {
            holding.locks.iter().map(|name| LockHold { name: name.clone(), token: holding.token })
        })
        .collect();
    if holds.is_empty() {
        return Ok(Vec::new());
    }
    // The rows must be found by name, since that is the order in which every other transaction locks them.
    let has_our_token = db.dialect.is_among(unindexed(Column::Token), holds.iter().map(|hold| hold.token));
    let still_ours = db.is_among(Column::Name, holds.iter().map(|hold| &hold.name)).and(has_our_token);
    let later_end =
        Func::greatest([Column::ExpiresAt.into_expr(), db.dialect.now().add(millis(lease.stored_length()))]);
    let update = db.update(Locks).col_expr(Column::ExpiresAt, later_end.into()).filter(still_ours.clone());
    if db.run(update).await? == holds.len() {
        return Ok(Vec::new());
    }
    let kept: Vec<LockHold> = db.rows(db.select_via_primary_key(Locks).filter(still_ours)).await?;
    Ok(holds.iter().filter(|hold| !kept.contains(hold)).map(|hold| hold.token).collect())
}
