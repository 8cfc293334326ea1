//! Deletes old history, in small batches along an index.

use super::sql::{list, sql};
use super::{Result, Store};
use crate::domain::frontier::{Head, Rank};
use crate::domain::gate::GateName;
use crate::domain::{ids::JobId, settings::Retention, state::Stage, time::Time};
use std::{collections::BTreeMap, time::Duration};

const BATCH: usize = 1024;
const ALWAYS_KEPT: usize = 10;
const IDLE_GATES_KEPT: Duration = Duration::from_secs(10);
/// Its successor on the same machine still needs the row of a node that died.
const DEAD_NODES_KEPT: Duration = Duration::from_secs(86_400);

/// The ended jobs of one type that are past their retention.
pub struct Expired {
    job_type: String,
    stages: Vec<Stage>,
    /// For each stage with old jobs: where they begin, and when the last of them ended.
    old: Vec<(Head, Time)>,
    /// The jobs from this id on always stay. It is looked up when the type's turn comes.
    kept_from: Option<JobId>,
}

impl Store {
    pub async fn expired_history(&self, retention: Retention) -> Result<Vec<Expired>> {
        let (now, heads) = self
            .read(async |db| Ok((db.clock().await?, db.heads(Stage::Succeeded..=Stage::Skipped).await?)))
            .await?;
        let mut by_type = BTreeMap::<String, Expired>::new();
        for head in heads {
            let cutoff =
                now - if head.stage == Stage::Failed { retention.failed } else { retention.succeeded };
            let new = || Expired {
                job_type: head.job_type.clone(),
                stages: Vec::new(),
                old: Vec::new(),
                kept_from: None,
            };
            let expired = by_type.entry(head.job_type.clone()).or_insert_with(new);
            expired.stages.push(head.stage);
            expired.old.extend((head.rank.place < cutoff.0).then_some((head, cutoff)));
        }
        Ok(by_type.into_values().filter(|expired| !expired.old.is_empty()).collect())
    }

    /// `None` if the type has no more jobs than always stay.
    async fn kept_from(&self, expired: &Expired) -> Result<Option<JobId>> {
        let query = "SELECT id FROM @jobs[by_stage] WHERE stage = ? AND type = ? ORDER BY place DESC, id DESC LIMIT 64";
        let mut newest = Vec::new();
        for stage in &expired.stages {
            newest.extend(
                self.read(async |db| db.ids(sql!(query, *stage, expired.job_type.as_str())).await).await?,
            );
        }
        newest.sort_unstable_by(|a, b| b.cmp(a));
        Ok((newest.len() > ALWAYS_KEPT).then(|| newest[ALWAYS_KEPT - 1]))
    }

    /// Deletes the next batch. Returns its size, and whether there may be more.
    pub async fn prune(&self, expired: &mut Expired) -> Result<(usize, bool)> {
        if expired.kept_from.is_none() {
            expired.kept_from = self.kept_from(expired).await?;
        }
        let (Some(ids_below), Some((head, ended_before))) = (&expired.kept_from, expired.old.last()) else {
            return Ok((0, false));
        };
        let (deleted, last) = self
            .write(async |tx| {
                let query = "SELECT place, id FROM @jobs[by_stage] WHERE stage = ? AND type = ? AND ? AND place < ?
                    AND id + 0 < ? ORDER BY place, id LIMIT ?";
                let from = tx.dialect.starting_at(head.rank);
                let found: Vec<(i64, i64)> =
                    tx.all(sql!(query, head.stage, head.job_type.as_str(), from, *ended_before, *ids_below, BATCH)).await?;
                // An operator may have retried one since.
                let query = "SELECT id FROM @jobs[id] WHERE id IN ? AND stage + 0 = ? AND place + 0 < ? $lock_or_skip";
                let still = async |ids| tx.ids(sql!(query, ids, head.stage, *ended_before)).await;
                let ids = tx.in_chunks(found.iter().map(|(_, id)| *id), still).await?;
                if !ids.is_empty() {
                    tx.run(sql!("DELETE FROM @job_attempts WHERE job_id IN ?", list(ids.iter().copied()))).await?;
                    tx.run(tx.dialect.delete_jobs(&ids)).await?;
                }
                Ok((ids.len(), found.get(BATCH - 1).copied()))
            })
            .await?;
        match (last.filter(|_| deleted > 0), expired.old.last_mut()) {
            (Some((place, id)), Some((head, _))) => head.rank = Rank { place, id: JobId(id) },
            _ => drop(expired.old.pop()),
        }
        Ok((deleted, !expired.old.is_empty()))
    }

    /// Deletes a batch of locks and limits that nobody uses. Returns whether there may be more.
    pub async fn prune_gates(&self) -> Result<bool> {
        self.write(async |tx| {
            let before = tx.now - IDLE_GATES_KEPT;
            let query = "SELECT name FROM @cron_locks WHERE expires_at < ? AND wake_at IS NULL LIMIT ?";
            let names: Vec<Vec<u8>> = tx.all(sql!(query, before, BATCH)).await?;
            let mut gates =
                tx.lock_gates(names.iter().map(|name| GateName::from_bytes(name)).collect()).await?;
            gates.retain(|_, gate| gate.expires_at < before.0 && gate.wake_at.is_none());
            if let Some(fence) = gates.values().map(|gate| gate.fence).max() {
                let query =
                    "UPDATE @cronce_meta SET number = $greatest(number, ?) WHERE name = 'fence_floor'";
                tx.run(sql!(query, fence)).await?;
                tx.run(sql!("DELETE FROM @cron_locks WHERE name IN ?", list(gates.keys()))).await?;
            }
            tx.run(sql!("DELETE FROM @cron_nodes WHERE alive_until < ?", tx.now - DEAD_NODES_KEPT)).await?;
            Ok(names.len() == BATCH)
        })
        .await
    }
}
