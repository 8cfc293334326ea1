//! Deletes what types and hosts that have gone leave behind: their cursors, and their rows in `job_types`.
//!
//! A host that only runs `cronce tick` is seldom seen alive. So nothing goes just because no live node has it: it
//! must also have lain unused for as long as history is kept.

use super::nodes::live_nodes;
use super::types::{TypeRow, create_and_lock_types};
use crate::domain::cluster::{Cluster, split_scoped_name};
use crate::domain::job::{policy::Policy, state::Stage};
use crate::domain::schedule::cursor::CursorState;
use crate::domain::{ids::NodeId, retention::Retention, time::Time};
use crate::store::db::batch::update_each;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{dialect::literal, error::Result, transaction::Tx, values::BinaryText};
use crate::store::jobs::heads::heads_of_stages;
use crate::store::parts::ReaperStore;
use crate::store::schedules::cursors::all_cursors;
use entity::{Flag, absorbed_keys, job_types, jobs, schedules};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ActiveValue::Set, ColumnTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

#[derive(Default)]
pub struct Leftovers {
    /// The types that have gone for good. Their rows stay until the last of their jobs is pruned.
    pub forgotten_types: HashSet<String>,
    /// Every cursor that was stored, also those that were deleted just now.
    pub cursors: Vec<String>,
    /// How long anything is kept after its last use, at most.
    pub kept_for: Duration,
}

/// What the store holds of types and hosts at one moment.
struct Inventory {
    now: Time,
    history_kept_for: Duration,
    cluster: Cluster,
    rows: HashMap<String, TypeRow>,
    cursors: HashMap<String, CursorState>,
}

impl ReaperStore {
    /// Does nothing until the node `me` has registered its types, since those would look unloaded.
    pub async fn prune_leftovers(&self, me: NodeId, retention: Retention) -> Result<Option<Leftovers>> {
        let mut stock = self.db.read(async |db| Inventory::read(db, retention).await).await?;
        if !stock.cluster.nodes.iter().any(|node| node.id == me && !node.types.is_empty()) {
            return Ok(None);
        }
        let cursors: Vec<String> = stock.cursors.keys().cloned().collect();
        let abandoned: Vec<&String> = cursors.iter().filter(|name| stock.is_abandoned_cursor(name)).collect();
        self.delete_named(schedules::Entity, schedules::Column::Name, &abandoned).await?;
        for name in abandoned {
            stock.cursors.remove(name);
        }

        let is_unmarked = |row: &TypeRow| row.policy().is_some_and(|policy| policy.unloaded_since.is_none());
        let unloaded = stock.rows.iter().filter(|(name, row)| !stock.is_loaded(name) && is_unmarked(row));
        for names in Vec::from_iter(unloaded.map(|(name, _)| name.as_str())).chunks(MOST_LISTED) {
            self.db
                .impatient()
                .write(async |tx| mark_unloaded(tx, names.iter().copied().collect()).await)
                .await?;
        }

        let forgotten_types = stock.forgotten_types();
        if !forgotten_types.is_empty() {
            let heads =
                self.db.read(async |db| heads_of_stages(db, Stage::Waiting..=Stage::Skipped).await).await?;
            let with_jobs: HashSet<&String> = heads.iter().map(|head| &head.job_type).collect();
            let empty: Vec<&String> =
                forgotten_types.iter().filter(|name| !with_jobs.contains(name)).collect();
            self.delete_named(job_types::Entity, job_types::Column::Name, &empty).await?;
        }
        let kept_for =
            stock.rows.keys().map(|name| stock.kept_for(name)).max().unwrap_or(stock.history_kept_for);
        Ok(Some(Leftovers { forgotten_types, cursors, kept_for }))
    }

    /// Deletes one batch of the absorbed keys whose jobs are gone. Returns whether there may be more.
    pub async fn prune_absorbed_keys(&self) -> Result<bool> {
        use absorbed_keys::{Column, Entity as Keys};
        let find = async |db: &Session| {
            let its_job =
                db.select(jobs::Entity).filter(jobs::Column::Id.into_expr().eq(Column::JobId.into_expr()));
            let orphans = db.select(Keys).filter(Expr::not_exists(its_job.expr(literal(1)).into_query()));
            db.column::<BinaryText, _>(orphans.limit(MOST_LISTED as u64), Column::IdempotencySlot).await
        };
        let slots = self.db.read(find).await?;
        self.delete_named(
            Keys,
            Column::IdempotencySlot,
            &slots.iter().map(|slot| &slot.0).collect::<Vec<_>>(),
        )
        .await?;
        Ok(slots.len() == MOST_LISTED)
    }

    async fn delete_named<E: EntityTrait>(&self, table: E, key: E::Column, names: &[&String]) -> Result<()> {
        for names in names.chunks(MOST_LISTED) {
            let delete = async |db: &Session| {
                let is_named = db.is_among(key, names.iter().map(|name| name.as_bytes()));
                db.execute(db.delete(table).and_where(is_named)).await
            };
            self.db.impatient().write_each(delete).await?;
        }
        Ok(())
    }
}

impl Inventory {
    async fn read(db: &Session, retention: Retention) -> Result<Self> {
        let rows: Vec<TypeRow> = db.rows(db.select(job_types::Entity)).await?;
        Ok(Self {
            now: db.clock().await?,
            history_kept_for: retention.longer(),
            cluster: live_nodes(db).await?,
            rows: rows.into_iter().map(|row| (row.name.0.clone(), row)).collect(),
            cursors: all_cursors(db).await?,
        })
    }

    fn is_loaded(&self, name: &str) -> bool {
        let (job_type, host) = split_scoped_name(name);
        self.cluster.defines(job_type, host)
    }

    /// A schedule that comes back within its `catch_up_window` must still find its cursor.
    fn kept_for(&self, name: &str) -> Duration {
        let policy = self.rows.get(split_scoped_name(name).0).and_then(TypeRow::policy);
        let own = |it: Policy| it.catch_up_window.max(it.retention.succeeded).max(it.retention.failed);
        policy.and_then(own).unwrap_or_default().max(self.history_kept_for)
    }

    fn is_long_ago(&self, name: &str, time: Time) -> bool {
        time + self.kept_for(name) < self.now
    }

    fn is_abandoned_cursor(&self, name: &str) -> bool {
        let needed_at = |cursor: &CursorState| cursor.next_tick().unwrap_or(cursor.handled_until);
        !self.is_loaded(name)
            && self.cursors.get(name).is_some_and(|it| self.is_long_ago(name, needed_at(it)))
    }

    /// A pause is someone's choice, and stays until it is lifted.
    fn forgotten_types(&self) -> HashSet<String> {
        let with_cursor: HashSet<&str> =
            self.cursors.keys().flat_map(|cursor| [cursor.as_str(), split_scoped_name(cursor).0]).collect();
        // A row for one host has no policy to mark.
        let unused_since = |row: &TypeRow| match row.policy() {
            Some(policy) => policy.unloaded_since,
            None => Some(row.last_success.max(row.resumed_at).unwrap_or_default()),
        };
        let is_forgotten = |(name, row): &(&String, &TypeRow)| {
            !self.is_loaded(name)
                && !with_cursor.contains(name.as_str())
                && row.paused == Flag::No
                && unused_since(row).is_some_and(|since| self.is_long_ago(name, since))
        };
        self.rows.iter().filter(is_forgotten).map(|(name, _)| name.clone()).collect()
    }
}

async fn mark_unloaded(tx: &Tx, names: BTreeSet<&str>) -> Result<()> {
    let mut changes = Vec::new();
    for (name, row) in create_and_lock_types(tx, names).await? {
        let Some(policy) = row.policy() else { continue };
        let marked = serde_json::to_string(&Policy { unloaded_since: Some(tx.now), ..policy })?;
        changes.push((
            name.into_bytes(),
            job_types::ActiveModel { policy: Set(Some(marked)), ..Default::default() },
        ));
    }
    update_each(tx, job_types::Column::Name, changes).await
}
