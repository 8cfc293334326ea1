//! Keeps a gate whose row someone else holds from stopping the jobs of other gates.
//!
//! Nodes wait for each other at a gate's row, so such a row cannot simply be skipped. After a wait in vain, all the
//! gates of that statement count as held. Claims then leave their jobs out and their holders' results
//! wait, until [`DispatcherStore::look_at_held_gates`] finds their rows free.

use super::rows::{NameRow, read_gates};
use crate::domain::{gate::name::GateName, job::job_type::JobType};
use crate::store::db::{
    dialect::literal, error::Result, session::MOST_LISTED, session::Session, sift::sift, transaction::Tx,
};
use crate::store::parts::DispatcherStore;
use entity::{cron_locks, jobs::Column};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, Condition, QueryFilter};
use std::collections::BTreeSet;

/// A plan lists the held gates for each of its heads. The claim itself passes over the jobs of any others.
const MOST_LISTED_IN_PLAN: usize = 256;

impl DispatcherStore {
    /// Forgets the held gates whose rows are free, and returns the rest.
    pub(in crate::store) async fn look_at_held_gates(&self) -> BTreeSet<GateName> {
        let (db, names) = (self.db.impatient(), Vec::from_iter(self.db.held_gates().names()));
        if names.is_empty() {
            return BTreeSet::new();
        }
        // MySQL 5.7 cannot skip a row, so there the look itself fails over a held one.
        let sifted = sift(&names, async |names| db.write(async |tx| free_among(tx, names).await).await).await;
        for name in sifted.done.iter().flat_map(|(_, free)| free) {
            db.held_gates().remove(name);
        }
        db.held_gates().names()
    }
}

async fn free_among(tx: &Tx, names: &[GateName]) -> Result<BTreeSet<GateName>> {
    let existing = read_gates(tx, &names.iter().cloned().collect()).await?;
    let mut free: BTreeSet<_> = names.iter().filter(|name| !existing.contains_key(name)).cloned().collect();
    for names in names.chunks(MOST_LISTED) {
        let listed = tx
            .select_via_primary_key(cron_locks::Entity)
            .filter(tx.is_among(cron_locks::Column::Name, names));
        free.extend(tx.lock_or_skip_rows::<NameRow>(listed).await?.into_iter().map(|row| row.name));
    }
    Ok(free)
}

/// Leaves out the jobs of a type that need a held gate, so that they cannot fill a plan.
pub fn not_behind_held_gate(db: &Session, job_type: &JobType) -> Condition {
    let held = db.shared.held_gates.names();
    if held.is_empty() {
        return Condition::all();
    }
    let is_not_held =
        |key: Column| key.is_null().or(db.is_among(key, held.iter().take(MOST_LISTED_IN_PLAN)).not());
    Condition::all()
        .add(is_not_held(Column::LockKey))
        .add(is_not_held(Column::LimitKey))
        .add_option(held.contains(&job_type.limit_gate(None)).then(|| literal(false)))
}
