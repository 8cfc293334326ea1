//! One job type: how many of its jobs wait and run, and how it is defined.

use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::config::Config;
use crate::domain::job::{definition::definition, job_type::check_name};
use crate::domain::{pause::PauseInForce, time::Time};
use crate::store::OpenJobs;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

#[derive(Default, Serialize, ToSchema)]
pub struct TypeReport {
    #[serde(rename = "type")]
    pub job_type: String,
    pub paused: bool,
    /// Who paused it, why and until when.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub pause: Option<PauseInForce>,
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

impl TypeReport {
    /// For a type that has no jobs.
    pub fn of_config(config: &Config, name: &str) -> Self {
        let schedule = config.schedules.get(name).map(AsRef::as_ref);
        let definition = config.types.get(name).map(|job_type| definition(job_type, schedule));
        Self { job_type: name.to_owned(), definition, ..Self::default() }
    }
}

impl Ops {
    pub async fn type_report(&self, name: &str) -> Result<TypeReport> {
        self.check_type_is_known(name).await?;
        self.report_with(name, self.now().await?, &self.store.pauses().await?).await
    }

    /// Those of the config, by name.
    pub async fn type_reports(&self) -> Result<Vec<TypeReport>> {
        let (now, pauses, mut reports) = (self.now().await?, self.store.pauses().await?, Vec::new());
        for name in self.config.types.keys().filter(|name| self.operator.scope.has(name)) {
            reports.push(self.report_with(name, now, &pauses).await?);
        }
        Ok(reports)
    }

    async fn report_with(&self, name: &str, now: Time, pauses: &[PauseInForce]) -> Result<TypeReport> {
        let OpenJobs { due, delayed, running, oldest_due_at } = self.patient().open_jobs(name, now).await?;
        let pause = pauses.iter().find(|pause| pause.job_type == name).cloned();
        Ok(TypeReport {
            paused: pause.is_some(),
            pause,
            due,
            delayed,
            running,
            oldest_due_at,
            oldest_wait: oldest_due_at.map(|at| now.since(at).as_secs_f64()),
            ..TypeReport::of_config(&self.config, name)
        })
    }

    /// A type that only other nodes define is known too.
    pub(super) async fn check_type_is_known(&self, name: &str) -> Result<()> {
        self.require_type(name)?;
        if self.config.types.contains_key(name)
            || (check_name(name).is_ok() && self.store.knows_type(name).await?)
        {
            return Ok(());
        }
        Err(OpsError::NotFound(self.config.unknown_type(name)))
    }
}
