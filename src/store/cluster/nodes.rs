//! Reads the register of nodes, and takes nodes off it.

use crate::domain::cluster::{Cluster, LoadedTypes, Node, Phase};
use crate::domain::ids::NodeId;
use crate::domain::time::{Time, millis};
use crate::store::db::{error::Result, session::Session};
use crate::store::parts::{OpsStore, ReaperStore, SchedulerStore};
use entity::nodes::{Column, Entity as Nodes};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter};
use std::collections::HashMap;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

/// A node that has not been heard from for this long no longer counts as live.
pub const LIVE_FOR: Duration = Duration::from_secs(10);
/// The `phase` of a node that has died and been recovered. Its `alive_until` is when it was last heard from.
pub const DIED: &str = "died";
/// The next node on the same machine needs a dead node's row, to prove its death and recover its jobs.
const DEAD_NODES_KEPT: Duration = Duration::from_secs(86_400);

/// A node, live or not, with what proves its death to a process on its machine.
#[derive(DerivePartialModel)]
#[sea_orm(entity = "Nodes")]
pub struct NodePresence {
    pub id: NodeId,
    pub presence: String,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Nodes")]
struct NodeRow {
    id: NodeId,
    name: String,
    host: String,
    version: String,
    concurrency: i64,
    phase: String,
    started_at: Time,
    revision: i64,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Nodes")]
struct TypesRow {
    revision: i64,
    types: String,
}

impl SchedulerStore {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.db.read(live_nodes).await
    }
}

impl OpsStore {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.db.read(live_nodes).await
    }
}

impl ReaperStore {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.db.read(live_nodes).await
    }

    pub async fn presences(&self) -> Result<Vec<NodePresence>> {
        self.db.read(async |db| db.rows(db.select(Nodes).filter(Column::Presence.is_not_null())).await).await
    }

    pub async fn prune_dead_nodes(&self) -> Result<()> {
        let find = async |db: &Session| {
            let long_dead = Column::AliveUntil.into_expr().lt(db.dialect.now().sub(millis(DEAD_NODES_KEPT)));
            db.column::<NodeId, _>(db.select(Nodes).filter(long_dead), Column::Id).await
        };
        // Each is deleted by its key, which MySQL's `sql_safe_updates` demands.
        for node in self.db.read(find).await? {
            self.db.impatient().write_each(async |db| unregister(db, node).await).await?;
        }
        Ok(())
    }
}

/// A heartbeat from far in the future was written before the clock was set back, and proves nothing.
pub fn is_alive(db: &Session) -> Expr {
    Column::AliveUntil.into_expr().sub(db.dialect.now()).between(1i64, millis(2 * LIVE_FOR))
}

pub async fn live_nodes(db: &Session) -> Result<Cluster> {
    let mut rows: Vec<NodeRow> = db.rows(db.select(Nodes).filter(is_alive(db))).await?;
    rows.sort_by(|a, b| (&a.host, &a.name).cmp(&(&b.host, &b.name)));
    let cache = || db.shared.node_types.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut nodes, mut types_by_revision) = (Vec::new(), HashMap::new());
    for row in rows {
        let cached = cache().get(&row.revision).map(|types| (row.revision, types.clone()));
        let current = if cached.is_some() { cached } else { read_loaded_types(db, row.id).await? };
        // The node may have left since its row was read.
        let Some((revision, types)) = current else { continue };
        types_by_revision.insert(revision, types.clone());
        nodes.push(Node {
            id: row.id,
            name: row.name,
            host: row.host,
            version: row.version,
            concurrency: row.concurrency,
            phase: row.phase.parse().unwrap_or(Phase::Active),
            started_at: row.started_at,
            types,
        });
    }
    *cache() = types_by_revision;
    Ok(Cluster { nodes })
}

/// A node's types, with their revision.
async fn read_loaded_types(db: &Session, node: NodeId) -> Result<Option<(i64, Arc<LoadedTypes>)>> {
    let Some(row) = db.rows::<TypesRow>(db.select(Nodes).filter(Column::Id.eq(node))).await?.pop() else {
        return Ok(None);
    };
    Ok(Some((row.revision, Arc::new(serde_json::from_str(&row.types)?))))
}

/// Keeps the row for people to see, as of a node that is no longer live. Only a host's last death is kept, since a node
/// may crash at every start.
pub async fn mark_as_died(db: &Session, node: NodeId) -> Result<()> {
    let this = db.select(Nodes).filter(Column::Id.eq(node)).filter(Column::Phase.ne(DIED));
    let Some(host) = db.column::<String, _>(this, Column::Host).await?.pop() else { return Ok(()) };
    let earlier = db.select(Nodes).filter(Column::Phase.eq(DIED)).filter(Column::Host.eq(host));
    for other in db.column(earlier.filter(Column::Id.ne(node)), Column::Id).await? {
        unregister(db, other).await?;
    }
    let update = db
        .update(Nodes)
        .col_expr(Column::AliveUntil, Column::AliveUntil.into_expr().sub(millis(LIVE_FOR)))
        .col_expr(Column::Phase, DIED.into())
        .col_expr(Column::Presence, None::<String>.into())
        .filter(Column::Id.eq(node))
        .filter(Column::Phase.ne(DIED));
    db.run(update).await.map(drop)
}

pub async fn unregister(db: &Session, node: NodeId) -> Result<()> {
    db.execute(db.delete(Nodes).and_where(Expr::col(Column::Id).eq(node))).await.map(drop)
}
