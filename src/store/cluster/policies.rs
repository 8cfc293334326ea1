//! Stores the policies of a node's types, so that any node can end their jobs.

use super::nodes::live_nodes;
use super::types::{TypeRow, create_and_lock_types, read_types, stored_policies};
use crate::domain::cluster::{Identity, scoped_name};
use crate::domain::ids::JobId;
use crate::domain::job::job_type::{JobType, JobTypes};
use crate::domain::job::state::Stage;
use crate::domain::retention::TypeRetention;
use crate::store::db::{batch::update_each, error::Result, session::Session, transaction::Tx};
use crate::store::jobs::queue::{Move, move_jobs};
use crate::store::jobs::rows::{in_stage, lock_or_skip_jobs};
use crate::store::parts::{ReaperStore, SchedulerStore};
use entity::{job_types, jobs};
use sea_orm::{ActiveValue::Set, ColumnTrait, QueryFilter};

/// Keeps each transaction short.
const BATCH: usize = 1024;

impl SchedulerStore {
    /// For a node that has just loaded `types`.
    pub async fn save_policies(&self, types: &JobTypes, node: &Identity) -> Result<()> {
        self.save_changed(types, |_| true).await?;
        self.watch_host(types, node).await
    }

    /// Puts back the policies that a passing process with another config has overwritten, such as `cronce tick`.
    /// A policy on which live nodes disagree stays as it is, or they would overwrite each other without end.
    pub async fn restore_policies(&self, types: &JobTypes) -> Result<()> {
        let cluster = self.db.read(live_nodes).await?;
        let all_agree = |job_type: &JobType| {
            let mut loaded = cluster.nodes.iter().filter_map(|node| node.types.get(&job_type.name));
            loaded.all(|it| it.rules.as_ref().is_some_and(|rules| rules.policy == job_type.policy.digest()))
        };
        self.save_changed(types, all_agree).await
    }

    /// Starts to watch this host's successes of the `per_host` types under `expect_success_within`.
    async fn watch_host(&self, types: &JobTypes, node: &Identity) -> Result<()> {
        let on_each_host = types.values().filter(|it| it.per_host && node.runs(it));
        let (watched, unwatched): (Vec<_>, Vec<_>) =
            on_each_host.partition(|it| it.policy.expect_success_within.is_some());
        for (types, is_watched) in [(watched, true), (unwatched, false)] {
            let mut names: Vec<String> =
                types.iter().map(|it| scoped_name(&it.name, Some(&node.host))).collect();
            let rows =
                self.db.read(async |db| read_types(db, names.iter().map(String::as_str)).await).await?;
            names.retain(|name| rows.get(name).is_some_and(|row| row.last_success.is_some()) != is_watched);
            for batch in names.chunks(BATCH) {
                self.db.impatient().write(async |tx| set_watched(tx, batch, is_watched).await).await?;
            }
        }
        Ok(())
    }

    async fn save_changed(&self, types: &JobTypes, may_save: impl Fn(&JobType) -> bool) -> Result<()> {
        let stored =
            self.db.read(async |db| stored_policies(db, types.keys().map(String::as_str)).await).await?;
        let changed: Vec<&JobType> = types
            .values()
            .map(AsRef::as_ref)
            .filter(|it: &&JobType| stored.get(&it.name) != Some(&it.policy) && may_save(it))
            .collect();
        for batch in changed.chunks(BATCH) {
            self.db.impatient().write(async |tx| write_policies(tx, batch).await).await?;
        }
        for job_type in changed {
            if stored.get(&job_type.name).is_some_and(|before| !before.has_same_gates(&job_type.policy)) {
                self.unpark_type(&job_type.name).await?;
            }
        }
        Ok(())
    }

    /// Gives the jobs that were parked under an old limit a try under the new one.
    async fn unpark_type(&self, name: &str) -> Result<()> {
        let parked: Vec<JobId> = self
            .db
            .read(async |db| {
                db.column(
                    in_stage(db, Stage::Parked).filter(jobs::Column::JobType.eq(name)),
                    jobs::Column::Id,
                )
                .await
            })
            .await?;
        for ids in parked.chunks(BATCH) {
            self.db
                .write_setting_aside(async |tx| {
                    let rows = lock_or_skip_jobs(tx, ids.iter().copied()).await?;
                    move_jobs(tx, rows.iter().filter(|row| row.stage == Stage::Parked).map(Move::back)).await
                })
                .await?;
        }
        Ok(())
    }
}

impl ReaperStore {
    /// The types that have a retention of their own, whichever nodes define them.
    pub async fn stored_retentions(&self) -> Result<Vec<(String, TypeRetention)>> {
        let read = async |db: &Session| {
            let has_one = job_types::Column::Policy.contains("\"retention\":");
            db.rows::<TypeRow>(db.select(job_types::Entity).filter(has_one)).await
        };
        let rows = self.db.read(read).await?.into_iter();
        Ok(rows.filter_map(|row| Some((row.name.0.clone(), row.policy()?.retention))).collect())
    }
}

async fn set_watched(tx: &Tx, names: &[String], is_watched: bool) -> Result<()> {
    create_and_lock_types(tx, names.iter().map(String::as_str).collect()).await?;
    let change =
        || job_types::ActiveModel { last_success: Set(is_watched.then_some(tx.now.0)), ..Default::default() };
    update_each(tx, job_types::Column::Name, names.iter().map(|name| (name.as_bytes(), change()))).await
}

async fn write_policies(tx: &Tx, types: &[&JobType]) -> Result<()> {
    let rows = create_and_lock_types(tx, types.iter().map(|job_type| &*job_type.name).collect()).await?;
    let mut changes = Vec::new();
    for JobType { name, policy, .. } in types {
        // A type that has just come under `expect_success_within` is watched from now.
        let watched_since = rows.get(name).and_then(|row| row.last_success).unwrap_or(tx.now);
        let change = job_types::ActiveModel {
            policy: Set(Some(serde_json::to_string(policy)?)),
            last_success: Set(policy.expect_success_within.map(|_| watched_since.0)),
            ..Default::default()
        };
        changes.push((name.as_bytes(), change));
    }
    update_each(tx, job_types::Column::Name, changes).await
}
