//! The register of nodes.

use super::session::{Session, row};
use super::{Result, Store, sql::sql};
use crate::domain::cluster::{Cluster, Identity, Manifest, Node, Phase};
use crate::domain::ids::NodeId;
use crate::domain::time::{Time, millis};
use entity::nodes;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// A node that has not been heard from for this long no longer counts as live.
const LIVE_FOR: Duration = Duration::from_secs(10);

/// Manifests by revision. One may list 10,000 types, and it rarely changes.
pub(super) type ManifestCache = Mutex<HashMap<i64, Arc<Manifest>>>;

#[derive(Clone)]
pub struct Registration {
    pub identity: Arc<Identity>,
    pub presence: Option<String>,
    pub started_at: Time,
    pub phase: Phase,
    pub revision: i64,
    pub manifest: Arc<Manifest>,
}

pub struct Pulse {
    pub now: Time,
    /// Rises whenever a schedule's definition is replaced.
    pub schedule_edits: i64,
}

impl Store {
    pub async fn heartbeat(&self, node: &Registration) -> Result<Pulse> {
        let Identity { id, name, host, concurrency, .. } = &*node.identity;
        let query = "UPDATE @cron_nodes SET alive_until = $now + ?, phase = ? WHERE id = ? AND revision = ? AND alive_until > $now";
        let beat = async |db: &Session| {
            db.run(sql!(query, millis(LIVE_FOR), node.phase.as_str(), *id, node.revision)).await
        };
        if self.touch(beat).await? == 0 {
            self.write(async |tx| {
                tx.run(sql!("DELETE FROM @cron_nodes WHERE id = ?", *id)).await?;
                let row = row![
                    id: *id, name: name.as_str(), host: host.as_str(), version: env!("CARGO_PKG_VERSION"),
                    concurrency: *concurrency, phase: node.phase.as_str(), started_at: node.started_at,
                    alive_until: tx.now + LIVE_FOR, presence: node.presence.as_deref(), revision: node.revision,
                    manifest: serde_json::to_string(&node.manifest)?,
                ];
                tx.insert("cron_nodes", vec![row], "").await?;
                tx.revive_lines().await
            })
            .await?;
        }
        let (now, schedule_edits) = self.read(async |db| db.meta("schedule_edits").await).await?;
        Ok(Pulse { now, schedule_edits })
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        self.read(async |db| db.cluster().await).await
    }

    /// Each registered node, live or not, with what proves its death to a process on its machine.
    pub async fn presences(&self) -> Result<Vec<(NodeId, String)>> {
        let query = "SELECT id, presence FROM @cron_nodes WHERE presence IS NOT NULL";
        let rows: Vec<(i64, String)> = self.read(async |db| db.all(sql!(query)).await).await?;
        Ok(rows.into_iter().map(|(id, presence)| (NodeId(id), presence)).collect())
    }
}

impl Session<'_> {
    pub(super) async fn cluster(&self) -> Result<Cluster> {
        let query =
            "SELECT id, name, host, version, concurrency, phase, started_at, alive_until, presence, revision,
            '' AS manifest FROM @cron_nodes WHERE alive_until > $now";
        let mut rows: Vec<nodes::Model> = self.models(sql!(query)).await?;
        rows.sort_by(|a, b| (&a.host, &a.name).cmp(&(&b.host, &b.name)));
        let cache = || self.store.shared.manifests.lock().unwrap_or_else(PoisonError::into_inner);
        let mut nodes = Vec::new();
        for row in rows {
            let cached = cache().get(&row.revision).cloned();
            let (revision, manifest) = match cached {
                Some(manifest) => (row.revision, manifest),
                None => {
                    let query = sql!("SELECT revision, manifest FROM @cron_nodes WHERE id = ?", row.id);
                    let Some((revision, json)) = self.all::<(i64, String)>(query).await?.pop() else {
                        continue;
                    };
                    (revision, Arc::new(serde_json::from_str(&json)?))
                }
            };
            nodes.push(Node {
                name: row.name,
                host: row.host,
                version: row.version,
                concurrency: row.concurrency,
                phase: row.phase.parse().unwrap_or(Phase::Active),
                started_at: Time(row.started_at),
                revision,
                manifest,
            });
        }
        *cache() = nodes.iter().map(|node| (node.revision, node.manifest.clone())).collect();
        Ok(Cluster { nodes })
    }
}
