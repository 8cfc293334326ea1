//! Runs a scheduled type when no tick is due: now, or for ticks in the past.

use super::audit::named_jobs;
use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::audit::{AuditAction, Deed};
use crate::domain::cluster::split_scoped_name;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::new_job::{InvalidJob, NewJob};
use crate::domain::schedule::configured::Schedule;
use crate::domain::time::{Time, parse_time};
use crate::domain::words::counted;
use serde::Serialize;
use std::collections::BTreeSet;
use utoipa::ToSchema;

const MOST_BACKFILLED: i64 = 100_000;
/// These keep each transaction of a backfill short.
const JOBS_AT_ONCE: usize = 2048;
const BYTES_AT_ONCE: usize = 8 << 20;

#[derive(Serialize, ToSchema)]
pub struct Triggered {
    #[serde(rename = "type")]
    pub job_type: String,
    /// One job, or under `per_host` one for each host.
    pub jobs: Vec<TriggeredJob>,
}

#[derive(Serialize, ToSchema)]
pub struct TriggeredJob {
    pub id: JobId,
    /// False if this is an existing job with the same unique key.
    pub created: bool,
    /// Whether that job took the configured payload, and is due now.
    pub replaced: bool,
    pub host: Option<String>,
    /// Set for the root of a declared flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub flow: Option<FlowId>,
}

#[derive(Serialize, ToSchema)]
pub struct Backfilled {
    #[serde(rename = "type")]
    pub job_type: String,
    /// The jobs that were made, or in a dry run would be.
    pub count: usize,
    /// The jobs that were not, because their tick has one that succeeded or is still open.
    pub covered: usize,
    /// The tick of each job that is counted, oldest first.
    pub ticks: Vec<Time>,
    /// Empty in a dry run.
    pub ids: Vec<JobId>,
    pub dry_run: bool,
}

impl Ops {
    pub async fn trigger(&self, name: &str) -> Result<Triggered> {
        let schedule = self.configured_schedule(name)?;
        let hosts = self.hosts_of(schedule).await?;
        let jobs = valid(hosts.iter().map(|host| schedule.triggered_job(host.as_deref())))?;
        let answers = self.enqueue_in_batch(jobs).await?.into_iter().zip(hosts);
        let jobs: Vec<TriggeredJob> = answers
            .map(|(job, host)| TriggeredJob {
                id: job.id,
                created: job.created,
                replaced: job.replaced,
                host,
                flow: job.flow,
            })
            .collect();
        let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
        self.record(AuditAction::Trigger, [Deed::to(name, named_jobs(&ids))]).await;
        Ok(Triggered { job_type: name.to_owned(), jobs })
    }

    /// Times with no offset are in the schedule's zone. If it fails half-way, a repeat makes the rest.
    pub async fn backfill(&self, name: &str, from: &str, to: &str, dry_run: bool) -> Result<Backfilled> {
        let schedule = self.configured_schedule(name)?;
        let time = |which, text| {
            parse_time(text, schedule.timetable.zone())
                .map_err(|problem| OpsError::Invalid(format!("{which}: {problem}")))
        };
        let (from, to) = (time("from", from)?, time("to", to)?);
        if to < from {
            return Err(OpsError::Invalid("`to` is before `from`".to_owned()));
        }
        let (after, until, hosts) =
            (Time(from.0 - 1), to.min(self.now().await?), self.hosts_of(schedule).await?);
        let ticks = schedule.timetable.ticks(after).take_while(|tick| *tick <= until);
        let total = schedule.timetable.count(after, until.max(after)).saturating_mul(hosts.len() as i64);
        if total > MOST_BACKFILLED {
            let problem = format!(
                "that span would make {total} jobs, past the limit of 100,000; backfill a part at a time"
            );
            return Err(OpsError::Invalid(problem));
        }
        self.refuse_if_older_node_has(name, "backfills", |health| health.knows_format_6).await?;

        let mut jobs =
            ticks.flat_map(|tick| hosts.iter().map(move |host| schedule.backfill_job(tick, host.as_deref())));
        let jobs_in_flow = 1 + schedule.job_type.flow.steps.len();
        let at_once =
            ((BYTES_AT_ONCE / schedule.payload.as_str().len()).min(JOBS_AT_ONCE) / jobs_in_flow).max(1);
        let mut made = Vec::new();
        while let batch = valid(jobs.by_ref().take(at_once))?
            && !batch.is_empty()
        {
            self.refuse_flows_on_older_nodes(batch.first().into_iter()).await?;
            made.extend(self.patient().backfill(&batch, dry_run).await?);
        }
        let deed = Deed::to(name, format!("{}, for ticks from {from} to {to}", counted(made.len(), "job")));
        self.record(AuditAction::Backfill, (!dry_run && !made.is_empty()).then_some(deed)).await;
        Ok(Backfilled {
            job_type: name.to_owned(),
            count: made.len(),
            covered: (total as usize).saturating_sub(made.len()),
            ticks: made.iter().map(|(tick, _)| *tick).collect(),
            ids: made.iter().filter_map(|(_, id)| *id).collect(),
            dry_run,
        })
    }

    fn configured_schedule(&self, name: &str) -> Result<&Schedule> {
        self.require_type(name)?;
        match (self.config.schedules.get(name), self.config.types.contains_key(name)) {
            (Some(schedule), _) => Ok(schedule),
            (None, true) => {
                Err(OpsError::Invalid(format!("{name} has no `schedule` in the config; enqueue it instead")))
            }
            (None, false) => Err(OpsError::NotFound(self.config.unknown_type(name))),
        }
    }

    /// Under `per_host`, the hosts whose live nodes run the type. Hosts that only run `cronce tick` are seldom live, so
    /// with no live one it is those that have fired the schedule.
    async fn hosts_of(&self, Schedule { job_type, .. }: &Schedule) -> Result<Vec<Option<String>>> {
        if !job_type.per_host {
            return Ok(vec![None]);
        }
        let cluster = self.store.cluster().await?;
        let mut hosts: BTreeSet<String> =
            cluster.runners(&job_type.name, None).map(|node| node.host.clone()).collect();
        if hosts.is_empty() {
            let cursors = self.store.all_cursors().await?;
            let own =
                cursors.keys().map(|name| split_scoped_name(name)).filter(|(name, _)| *name == job_type.name);
            hosts.extend(
                own.filter_map(|(_, host)| host).filter(|host| job_type.allows_host(host)).map(str::to_owned),
            );
        }
        if hosts.is_empty() {
            let problem =
                format!("{} runs on each host, and no node has run it yet; start one first", job_type.name);
            return Err(OpsError::Refused(problem));
        }
        Ok(hosts.into_iter().map(Some).collect())
    }
}

fn valid(jobs: impl Iterator<Item = Result<NewJob, InvalidJob>>) -> Result<Vec<NewJob>> {
    jobs.collect::<Result<_, _>>().map_err(|invalid| OpsError::Invalid(invalid.to_string()))
}
