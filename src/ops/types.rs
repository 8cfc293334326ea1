//! One job type: how many of its jobs wait and run, and how it is defined.

use super::error::{OpsError, Result};
use super::operations::Ops;
use crate::domain::job::{definition::definition, job_type::check_name};
use crate::domain::time::Time;
use crate::store::OpenJobs;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct TypeReport {
    #[serde(rename = "type")]
    pub job_type: String,
    pub paused: bool,
    /// The pending jobs whose time has come.
    pub due: i64,
    /// The other pending jobs, among them those that await a retry or are snoozed.
    pub delayed: i64,
    pub running: i64,
    pub oldest_due_at: Option<Time>,
    /// Seconds since `oldest_due_at`.
    pub oldest_wait: Option<f64>,
    /// Its keys as they are in force, without secrets. Null if only other nodes' configs have the type.
    #[schema(value_type = Option<std::collections::HashMap<String, Value>>)]
    pub definition: Option<Map<String, Value>>,
}

impl Ops {
    pub async fn type_report(&self, name: &str) -> Result<TypeReport> {
        self.check_type_is_known(name).await?;
        let now = self.now().await?;
        let OpenJobs { due, delayed, running, oldest_due_at } = self.patient().open_jobs(name, now).await?;
        let schedule = self.config.schedules.get(name).map(AsRef::as_ref);
        Ok(TypeReport {
            job_type: name.to_owned(),
            paused: self.store.paused().await?.contains(name),
            due,
            delayed,
            running,
            oldest_due_at,
            oldest_wait: oldest_due_at.map(|at| now.since(at).as_secs_f64()),
            definition: self.config.types.get(name).map(|job_type| definition(job_type, schedule)),
        })
    }

    /// Returns whether that was a change. Resuming also ends the type's holds.
    pub async fn set_paused(&self, name: &str, paused: bool) -> Result<bool> {
        self.check_type_is_known(name).await?;
        let had_holds = !paused && self.store.end_holds(name).await?;
        Ok(self.store.set_paused(name, paused).await? || had_holds)
    }

    /// A type that only other nodes define is known too.
    async fn check_type_is_known(&self, name: &str) -> Result<()> {
        if self.config.types.contains_key(name)
            || (check_name(name).is_ok() && self.store.knows_type(name).await?)
        {
            return Ok(());
        }
        Err(OpsError::NotFound(self.config.unknown_type(name)))
    }
}
