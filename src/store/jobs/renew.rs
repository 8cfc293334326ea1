//! Renews the leases of running jobs and of locks. A row that someone else has locked costs only its own holder.

use super::rows::in_stage;
use crate::domain::gate::lease::{Holding, Lease};
use crate::domain::gate::name::GateName;
use crate::domain::ids::{JobId, Token};
use crate::domain::job::state::Stage;
use crate::domain::time::{Time, earliest, millis};
use crate::store::db::dialect::{Dialect, literal, unindexed};
use crate::store::db::error::Result;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{sift::sift, transaction::Tx};
use crate::store::parts::LockStore;
use entity::{cron_locks, jobs};
use sea_orm::sea_query::{Expr, ExprTrait, Func};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QuerySelect, QueryTrait};
use std::collections::HashSet;

/// The leases that a renewal did not extend.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct NotRenewed {
    /// They no longer hold all that they did.
    pub lost: HashSet<Token>,
    /// A row of theirs was locked, or the database refused to change it. Another try may succeed.
    pub held_up: HashSet<Token>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LockedRows {
    Skip,
    WaitFor,
}

#[derive(PartialEq, DerivePartialModel)]
#[sea_orm(entity = "jobs::Entity")]
struct JobHold {
    id: JobId,
    token: Token,
}

#[derive(PartialEq, DerivePartialModel)]
#[sea_orm(entity = "cron_locks::Entity")]
struct LockHold {
    name: GateName,
    token: Token,
}

impl LockStore {
    pub async fn renew(&self, holdings: &[Holding]) -> Result<NotRenewed> {
        let mut holdings: Vec<&Holding> = holdings.iter().collect();
        holdings.sort_by_key(|holding| (holding.lease, holding.job));
        let not_renewed = self.renew_sifting(&holdings, LockedRows::Skip).await?;
        // A busy gate's row may be locked nearly all the time, so it is waited for once no other lease is at stake.
        if not_renewed.held_up.len() == holdings.len() {
            return self.renew_sifting(&holdings, LockedRows::WaitFor).await;
        }
        Ok(not_renewed)
    }

    async fn renew_sifting(&self, holdings: &[&Holding], locked_rows: LockedRows) -> Result<NotRenewed> {
        let db = self.db.impatient();
        // SQLite has no row locks.
        let locked_rows = if db.dialect() == Dialect::Sqlite { LockedRows::WaitFor } else { locked_rows };
        let renew = async |group: &[&Holding]| {
            db.write_each(async |db| renew_all(db, group, locked_rows).await).await
        };
        let sifted = sift(holdings, renew).await.unless_outage()?;
        let mut all = NotRenewed::default();
        for (_, NotRenewed { lost, held_up }) in sifted.done {
            all.lost.extend(lost);
            all.held_up.extend(held_up);
        }
        all.held_up.extend(sifted.failed.iter().flat_map(|(group, _)| *group).map(|holding| holding.token));
        Ok(all)
    }
}

/// The expiry of a lease that starts now, rounded up to the whole seconds of `locked_until`.
pub fn lease_end_in_seconds(db: &Session, lease: Lease) -> Expr {
    let end = db.dialect.now().add(millis(lease.stored_length()) + 999);
    // The remainder is taken off first, because MySQL's division keeps fractions and its cast rounds them.
    let whole_seconds = end.clone().sub(end.modulo(literal(1000)));
    db.dialect.to_i64(whole_seconds.div(literal(1000)))
}

/// When the first lease ends of those that held a job or a user's lock when the transaction began.
pub async fn first_live_lease_end(tx: &Tx) -> Result<Option<Time>> {
    let of_jobs = in_stage(tx, Stage::Running)
        .filter(jobs::Column::LockedUntil.gt(tx.now.seconds()))
        .expr(jobs::Column::LockedUntil.min());
    let of_locks = tx
        .select_via(cron_locks::Entity, cron_locks::Index::ByToken)
        .filter(cron_locks::Column::Token.is_not_null())
        .filter(cron_locks::Column::Name.ne(&GateName::Reaper))
        .filter(cron_locks::Column::ExpiresAt.gt(tx.now))
        .expr(cron_locks::Column::ExpiresAt.min());
    let of_jobs: Option<i64> = tx.value(of_jobs.as_query()).await?;
    Ok(earliest(of_jobs.map(Time::from_seconds), tx.value(of_locks.as_query()).await?))
}

async fn renew_all(db: &Session, holdings: &[&Holding], locked_rows: LockedRows) -> Result<NotRenewed> {
    let mut not_renewed = NotRenewed::default();
    for batch in holdings.chunk_by(|a, b| a.lease == b.lease).flat_map(|alike| alike.chunks(MOST_LISTED)) {
        renew_jobs(db, batch, locked_rows, &mut not_renewed).await?;
        renew_locks(db, batch, locked_rows, &mut not_renewed).await?;
    }
    Ok(not_renewed)
}

async fn renew_jobs(
    db: &Session,
    holdings: &[&Holding],
    locked_rows: LockedRows,
    not_renewed: &mut NotRenewed,
) -> Result<()> {
    use jobs::{Column, Entity as Jobs};
    let holds: Vec<JobHold> =
        holdings.iter().filter_map(|it| Some(JobHold { id: it.job?, token: it.token })).collect();
    if holds.is_empty() {
        return Ok(());
    }
    let still_ours = |holds: &[JobHold]| {
        let has_our_token = db.is_among(Column::Token, holds.iter().map(|hold| hold.token));
        db.is_among(Column::Id, holds.iter().map(|hold| hold.id)).and(has_our_token)
    };
    let ours = db.select_via_primary_key(Jobs).filter(still_ours(&holds));
    let free = match locked_rows {
        LockedRows::Skip => &db.lock_or_skip_rows(ours.clone()).await?,
        LockedRows::WaitFor => &holds,
    };
    // A renewal that was delayed on its way must not shorten the lease that a later one has set.
    let later_end =
        Func::greatest([Column::LockedUntil.into_expr(), lease_end_in_seconds(db, holdings[0].lease)]);
    let update = db.update(Jobs).col_expr(Column::LockedUntil, later_end.into()).filter(still_ours(free));
    if free.is_empty() || db.run(update).await? < holds.len() {
        not_renewed.add(&holds, free, &db.rows(ours).await?, |hold| hold.token);
    }
    Ok(())
}

async fn renew_locks(
    db: &Session,
    holdings: &[&Holding],
    locked_rows: LockedRows,
    not_renewed: &mut NotRenewed,
) -> Result<()> {
    use cron_locks::{Column, Entity as Locks};
    let holds: Vec<LockHold> = holdings
        .iter()
        .flat_map(|holding| {
            holding.locks.iter().map(|name| LockHold { name: name.clone(), token: holding.token })
        })
        .collect();
    if holds.is_empty() {
        return Ok(());
    }
    let still_ours = |holds: &[LockHold]| {
        // The rows must be found by name, since that is the order in which every other transaction locks them.
        let has_our_token =
            db.dialect.is_among(unindexed(Column::Token), holds.iter().map(|hold| hold.token));
        db.is_among(Column::Name, holds.iter().map(|hold| &hold.name)).and(has_our_token)
    };
    let ours = db.select_via_primary_key(Locks).filter(still_ours(&holds));
    let free = match locked_rows {
        LockedRows::Skip => &db.lock_or_skip_rows(ours.clone()).await?,
        LockedRows::WaitFor => &holds,
    };
    let end = db.dialect.now().add(millis(holdings[0].lease.stored_length()));
    let later_end = Func::greatest([Column::ExpiresAt.into_expr(), end]);
    let update = db.update(Locks).col_expr(Column::ExpiresAt, later_end.into()).filter(still_ours(free));
    if free.is_empty() || db.run(update).await? < holds.len() {
        not_renewed.add(&holds, free, &db.rows(ours).await?, |hold| hold.token);
    }
    Ok(())
}

impl NotRenewed {
    /// Of the rows that were `wanted`, the update was sent for those that were `free`, and those `kept` still
    /// carried their tokens after it.
    fn add<H: PartialEq>(&mut self, wanted: &[H], free: &[H], kept: &[H], token: fn(&H) -> Token) {
        for hold in wanted {
            if !kept.contains(hold) {
                self.lost.insert(token(hold));
            } else if !free.contains(hold) {
                self.held_up.insert(token(hold));
            }
        }
    }
}
