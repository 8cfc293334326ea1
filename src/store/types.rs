//! What the cluster keeps for each job type: its policy, its pause, and its last success.

use super::rows::Bulk;
use super::session::{Session, Tx, row};
use super::sql::{Param, sql};
use super::{Result, Store};
use crate::domain::job::{Filter, Job};
use crate::domain::job_type::{JobTypes, Policy};
use crate::domain::time::{Time, brief};
use entity::job_types;
use std::collections::{BTreeSet, HashMap, HashSet};

/// A type under `expect_success_within`.
#[derive(Clone, Debug)]
pub struct Quiet {
    pub job_type: String,
    pub policy: Policy,
    /// Its last success, or when watching began.
    pub since: Time,
    pub is_alerted: bool,
}

impl Quiet {
    pub fn is_overdue(&self, now: Time) -> bool {
        self.policy.expect_success_within.is_some_and(|within| self.since + within < now)
    }
}

pub fn name_of(row: &job_types::Model) -> String {
    String::from_utf8_lossy(&row.name).into_owned()
}

fn policy_of(row: &job_types::Model) -> Option<Policy> {
    serde_json::from_str(&row.policy.as_ref()?.0).ok()
}

impl Store {
    pub async fn save_policies(&self, types: &JobTypes) -> Result<()> {
        let stored = self.read(async |db| db.policies(types.keys().map(String::as_str)).await).await?;
        let changed: Vec<_> = types.values().filter(|it| stored.get(&it.name) != Some(&it.policy)).collect();
        for batch in changed.chunks(1024) {
            self.write(async |tx| {
                let rows =
                    tx.create_and_lock_types(batch.iter().map(|job_type| &*job_type.name).collect()).await?;
                let mut changes = Vec::new();
                for (row, job_type) in rows.iter().zip(batch) {
                    let policy = &job_type.policy;
                    let quiet_since =
                        policy.expect_success_within.map(|_| row.quiet_since.unwrap_or(tx.now.0));
                    let values = row![policy: serde_json::to_string(policy)?, quiet_since: quiet_since];
                    changes.push((Param::from(row.name.clone()), values));
                }
                tx.update("job_types", "name", changes).await
            })
            .await?;
        }
        let gates_of = |policy: &Policy| (policy.max_running, policy.rate_limit, policy.one_at_a_time);
        for job_type in changed {
            if stored.get(&job_type.name).is_some_and(|before| gates_of(before) != gates_of(&job_type.policy))
            {
                self.unpark_type(&job_type.name).await?;
            }
        }
        Ok(())
    }

    /// Jobs parked under an old limit get a fresh try under the new one.
    async fn unpark_type(&self, name: &str) -> Result<()> {
        let query = "SELECT id FROM @jobs[by_stage] WHERE stage = 4 AND type = ?";
        for ids in self.read(async |db| db.ids(sql!(query, name)).await).await?.chunks(1024) {
            self.write(async |tx| {
                let mut rows = tx.lock_idle_jobs(ids.iter().copied(), Bulk::Neither).await?;
                rows.retain(|row| row.gate.is_some());
                tx.requeue(&rows).await
            })
            .await?;
        }
        Ok(())
    }

    pub async fn knows_type(&self, name: &str) -> Result<bool> {
        Ok(!self.read(async |db| db.types([name]).await).await?.is_empty())
    }

    /// Returns whether that was a change.
    pub async fn set_paused(&self, name: &str, paused: bool) -> Result<bool> {
        self.write(async |tx| {
            let rows = tx.create_and_lock_types([name].into()).await?;
            if rows.iter().all(|row| (row.paused == 1) == paused) {
                return Ok(false);
            }
            // Until the ticks of the last pause are recorded, the two count as one.
            let query = "SELECT COUNT(*) FROM @job_schedules WHERE name = ? AND handled_until < ?";
            let resumed_at = rows.first().and_then(|row| row.resumed_at);
            let begins = paused && tx.one::<i64>(sql!(query, name.as_bytes(), resumed_at)).await? == 0;
            let query = "UPDATE @job_types SET paused = ?, paused_at = COALESCE(?, paused_at), resumed_at = ? WHERE name = ?";
            tx.run(sql!(query, paused, begins.then_some(tx.now), (!paused).then_some(tx.now), name.as_bytes())).await?;
            tx.revive_lines().await?;
            tx.ask_for_survey();
            Ok(true)
        })
        .await
    }

    pub async fn paused(&self) -> Result<HashSet<String>> {
        self.read(async |db| db.paused().await).await
    }

    pub async fn quiet_types(&self) -> Result<Vec<Quiet>> {
        let query = "SELECT * FROM @job_types WHERE quiet_since IS NOT NULL";
        let rows: Vec<job_types::Model> = self.read(async |db| db.models(sql!(query)).await).await?;
        let quiet = |row: &job_types::Model| {
            Some(Quiet {
                job_type: name_of(row),
                policy: policy_of(row)?,
                since: Time(row.quiet_since?),
                is_alerted: row.alerted_for == row.quiet_since,
            })
        };
        Ok(rows.iter().filter_map(quiet).collect())
    }

    /// Records a success that another host had, where hosts share only Redis.
    pub async fn note_success(&self, name: &str, at: Time) -> Result<()> {
        let query = "UPDATE @job_types SET quiet_since = ? WHERE name = ? AND quiet_since < ?";
        self.touch(async |db| db.run(sql!(query, at, name.as_bytes(), at)).await.map(drop)).await
    }

    /// Enqueues the `on_failure` hooks, unless there has been a success or an alert since `quiet` was read.
    pub async fn alert_overdue(&self, quiet: &Quiet) -> Result<bool> {
        let filter = Filter { job_type: Some(quiet.job_type.clone()), ..Filter::default() };
        let latest = self.list(&filter, 1, super::Payloads::Whole).await?.pop();
        self.write(async |tx| {
            let query = "UPDATE @job_types SET alerted_for = quiet_since
                WHERE name = ? AND quiet_since = ? AND COALESCE(alerted_for, 0) <> quiet_since";
            if tx.run(sql!(query, quiet.job_type.as_bytes(), quiet.since)).await? == 0 {
                return Ok(false);
            }
            let summary =
                format!("{} is overdue: no success for {}", quiet.job_type, brief(tx.now.since(quiet.since)));
            tx.insert_hooks(
                &quiet.policy.on_failure,
                &Job::hook_payload(latest.clone(), "overdue", &summary),
            )
            .await?;
            Ok(true)
        })
        .await
    }
}

impl Session<'_> {
    pub(super) async fn paused(&self) -> Result<HashSet<String>> {
        let names: Vec<Vec<u8>> = self.all(sql!("SELECT name FROM @job_types WHERE paused = 1")).await?;
        Ok(names.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
    }

    pub(super) async fn types(&self, names: impl IntoIterator<Item = &str>) -> Result<Vec<job_types::Model>> {
        let names: BTreeSet<&[u8]> = names.into_iter().map(str::as_bytes).collect();
        let query = "SELECT * FROM @job_types[name] WHERE name IN ? ORDER BY name";
        self.in_chunks(names, async |names| self.models(sql!(query, names)).await).await
    }

    pub(super) async fn policies(
        &self,
        names: impl IntoIterator<Item = &str>,
    ) -> Result<HashMap<String, Policy>> {
        Ok(self.types(names).await?.iter().filter_map(|row| Some((name_of(row), policy_of(row)?))).collect())
    }
}

impl Tx<'_> {
    async fn create_and_lock_types(&self, names: BTreeSet<&str>) -> Result<Vec<job_types::Model>> {
        let rows = names.iter().map(|name| row![name: name.as_bytes()]).collect();
        self.insert("job_types", rows, self.dialect.or_lock_existing()).await?;
        self.types(names).await
    }
}
