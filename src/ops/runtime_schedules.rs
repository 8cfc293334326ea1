//! Makes, shows, pauses and deletes the schedules that applications keep at run time.

use super::browsing::SEARCH_FOR_A_PAGE;
use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::audit::{AuditAction, Deed};
use crate::domain::job::filter::SearchText;
use crate::domain::job::job_type::{JobType, check_name};
use crate::domain::job::new_job::{EnqueueRequest, NewJob};
use crate::domain::job::payload::Payload;
use crate::domain::schedule::runtime::{RuntimeSchedule, ScheduleId, Timing};
use crate::domain::time::{Time, parse_time, parse_zone, zone_name};
use crate::store::{FoundSchedules, MOST_PAYLOAD_BYTES, Saved};
use serde::Serialize;
use std::{collections::BTreeSet, sync::Arc};
use utoipa::ToSchema;

const TICKS_SHOWN: usize = 3;

/// A schedule as a caller writes it. Times with no offset are in the schedule's own zone.
pub struct ScheduleRequest {
    pub schedule: String,
    pub timezone: Option<String>,
    pub payload: Payload,
    pub starts_at: Option<String>,
    pub ends_at: Option<String>,
}

/// A schedule that was made at run time.
#[derive(Serialize, ToSchema)]
pub struct ScheduleReport {
    #[serde(rename = "type")]
    pub job_type: String,
    pub key: String,
    pub schedule: String,
    pub timezone: String,
    /// The schedule in words, or why this build cannot read it.
    pub description: String,
    #[schema(value_type = Value)]
    pub payload: Payload,
    pub starts_at: Option<Time>,
    pub ends_at: Option<Time>,
    pub paused: bool,
    /// Up to three. While the schedule is paused, they will be recorded as skipped.
    pub next_ticks: Vec<Time>,
    /// Likely mistakes in the expression.
    pub warnings: Vec<String>,
}

impl ScheduleReport {
    fn new(
        RuntimeSchedule { id, timing, payload, is_paused, handled_until }: RuntimeSchedule,
        now: Time,
    ) -> Self {
        let (description, next_ticks, mut warnings): (_, Vec<Time>, _) = match timing.timetable() {
            Ok(timetable) => {
                let ticks = timing.ticks(&timetable, now.max(handled_until)).take(TICKS_SHOWN).collect();
                (timetable.describe(), ticks, timetable.warnings())
            }
            Err(problem) => (problem, Vec::new(), Vec::new()),
        };
        if next_ticks.is_empty() && timing.ends_at.is_some() {
            warnings.push("it has no tick left before `ends_at`".to_owned());
        }
        let Timing { expression: schedule, zone: timezone, starts_at, ends_at } = timing;
        Self {
            job_type: id.job_type,
            key: id.key,
            schedule,
            timezone,
            description,
            payload,
            starts_at,
            ends_at,
            paused: is_paused,
            next_ticks,
            warnings,
        }
    }
}

impl Ops {
    pub async fn set_schedule(
        &self,
        job_type: &str,
        key: &str,
        request: ScheduleRequest,
    ) -> Result<(ScheduleReport, Saved)> {
        let (job_type, id) = (self.type_with_runtime_schedules(job_type)?, schedule_id(job_type, key)?);
        let timing = timing(job_type, &request).map_err(OpsError::Invalid)?;
        NewJob::new(job_type, EnqueueRequest::now(request.payload.clone()))
            .map_err(|invalid| OpsError::Invalid(invalid.to_string()))?;
        // When all instances of an application start, nearly every request is such a repeat, which needs no lock.
        let same =
            self.store.runtime_schedule(&id).await?.filter(|it| it.is_same_as(&timing, &request.payload));
        let (schedule, saved) = match same {
            Some(schedule) => (schedule, Saved::Unchanged),
            None => {
                self.refuse_if_older_node_has(&job_type.name, "schedules made at run time", |health| {
                    health.knows_format_6
                })
                .await?;
                self.store.set_runtime_schedule(job_type, &id, &timing, &request.payload).await?
            }
        };
        let deed = Deed::to(&job_type.name, format!("{key}: {} in {}", timing.expression, timing.zone));
        self.record(AuditAction::SetSchedule, (saved != Saved::Unchanged).then_some(deed)).await;
        Ok((ScheduleReport::new(schedule, self.now().await?), saved))
    }

    pub async fn schedule(&self, job_type: &str, key: &str) -> Result<ScheduleReport> {
        self.require_type(job_type)?;
        let id = schedule_id(job_type, key)?;
        let schedule = self.store.runtime_schedule(&id).await?.ok_or_else(|| no_such_schedule(&id))?;
        Ok(ScheduleReport::new(schedule, self.now().await?))
    }

    /// It needs no type in the config, so that the schedules of a type that has gone can be cleared away.
    pub async fn delete_schedule(&self, job_type: &str, key: &str) -> Result<ScheduleReport> {
        self.require_type(job_type)?;
        let id = schedule_id(job_type, key)?;
        let schedule = self.store.delete_runtime_schedule(&id).await?.ok_or_else(|| no_such_schedule(&id))?;
        self.record(AuditAction::DeleteSchedule, [Deed::to(job_type, key)]).await;
        Ok(ScheduleReport { next_ticks: Vec::new(), ..ScheduleReport::new(schedule, Time::default()) })
    }

    pub async fn set_schedule_paused(
        &self,
        job_type: &str,
        key: &str,
        paused: bool,
    ) -> Result<(ScheduleReport, Saved)> {
        let (job_type, id) = (self.type_with_runtime_schedules(job_type)?, schedule_id(job_type, key)?);
        let set = self.store.set_runtime_schedule_paused(job_type, &id, paused).await?;
        let (schedule, saved) = set.ok_or_else(|| no_such_schedule(&id))?;
        let action = if paused { AuditAction::PauseSchedule } else { AuditAction::ResumeSchedule };
        self.record(action, (saved != Saved::Unchanged).then(|| Deed::to(&job_type.name, key))).await;
        Ok((ScheduleReport::new(schedule, self.now().await?), saved))
    }

    /// `after` is the last key of the page before, or with no type its `TYPE/KEY`.
    pub async fn schedules(
        &self,
        job_type: Option<&str>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<ScheduleReport>> {
        job_type.map(|name| self.require_type(name)).transpose()?;
        job_type.map(check_name).transpose().map_err(OpsError::Invalid)?;
        let after = match (after, job_type) {
            (None, _) => None,
            (Some(key), Some(job_type)) => Some(schedule_id(job_type, key)?),
            (Some(name), None) => {
                let malformed = || OpsError::Invalid("with no type, `after` is written TYPE/KEY".to_owned());
                let (job_type, key) = name.split_once('/').ok_or_else(malformed)?;
                Some(schedule_id(job_type, key)?)
            }
        };
        let page = match self.operator.scope.types().filter(|_| job_type.is_none()) {
            Some(types) => self.schedules_of(types, after, limit).await?,
            None => self.store.runtime_schedules(job_type, after.as_ref(), limit).await?,
        };
        let now = self.now().await?;
        Ok(page.into_iter().map(|schedule| ScheduleReport::new(schedule, now)).collect())
    }

    /// Those with the text in their `TYPE/KEY`. `after` is written so too.
    pub async fn search_schedules(
        &self,
        text: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<FoundSchedules<ScheduleReport>> {
        self.require_all_types()?;
        let (text, after) = (SearchText::new(text), after.map(ScheduleId::from_stored));
        let FoundSchedules { items, go_on_after } =
            self.store.search_schedules(&text, after.as_ref(), limit, SEARCH_FOR_A_PAGE).await?;
        let now = self.now().await?;
        Ok(FoundSchedules {
            items: items.into_iter().map(|it| ScheduleReport::new(it, now)).collect(),
            go_on_after,
        })
    }

    /// One page across several types, in the order in which they are stored.
    async fn schedules_of(
        &self,
        types: &BTreeSet<String>,
        mut after: Option<ScheduleId>,
        limit: usize,
    ) -> Result<Vec<RuntimeSchedule>> {
        let (mut types, mut page) = (Vec::from_iter(types), Vec::<RuntimeSchedule>::new());
        types.sort_by_key(|name| format!("{name}/"));
        for name in types {
            loop {
                let bytes: usize = page.iter().map(|schedule| schedule.payload.as_str().len()).sum();
                if page.len() == limit || bytes as i64 >= MOST_PAYLOAD_BYTES {
                    return Ok(page);
                }
                let more =
                    self.store.runtime_schedules(Some(name), after.as_ref(), limit - page.len()).await?;
                let Some(last) = more.last() else { break };
                after = Some(last.id.clone());
                page.extend(more);
            }
        }
        Ok(page)
    }

    fn type_with_runtime_schedules(&self, name: &str) -> Result<&Arc<JobType>> {
        self.require_type(name)?;
        match self.config.types.get(name) {
            None => Err(OpsError::NotFound(self.config.unknown_type(name))),
            Some(job_type) if job_type.has_runtime_schedules() => Ok(job_type),
            Some(_) => Err(OpsError::Invalid(format!(
                "{name} takes no schedules; set `runtime_schedules = true` in its table"
            ))),
        }
    }
}

fn timing(job_type: &JobType, request: &ScheduleRequest) -> Result<Timing, String> {
    let zone = request.timezone.as_deref().or(job_type.runtime_zone.as_ref().map(zone_name)).unwrap_or("UTC");
    let timing = Timing::new(&request.schedule, zone)?;
    let zone = parse_zone(&timing.zone)?;
    let time = |name: &str, text: &Option<String>| {
        let parsed = text.as_deref().map(|text| parse_time(text, &zone)).transpose();
        parsed.map_err(|problem| format!("{name}: {problem}"))
    };
    timing.between(time("starts_at", &request.starts_at)?, time("ends_at", &request.ends_at)?)
}

fn schedule_id(job_type: &str, key: &str) -> Result<ScheduleId> {
    ScheduleId::new(job_type, key).map_err(OpsError::Invalid)
}

fn no_such_schedule(id: &ScheduleId) -> OpsError {
    OpsError::NotFound(format!("there is no {id}"))
}
