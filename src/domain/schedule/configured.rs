//! A schedule, which makes a job of its type at each tick.

use super::spec::ScheduleSpec;
use super::timetable::Timetable;
use crate::domain::job::job_type::JobType;
use crate::domain::job::new_job::{EnqueueRequest, InvalidJob, NewJob, Tick, When};
use crate::domain::job::payload::Payload;
use crate::domain::time::{Time, zone_name};
use std::{collections::BTreeMap, sync::Arc};

/// By name. The schedule in a `[jobs.NAME]` table has the name of that type.
pub type Schedules = BTreeMap<String, Arc<Schedule>>;

/// A type knows nothing of its schedules, so any number can refer to it. The rules that they share, such as
/// `overlap` and `catch_up`, are the type's. The config gives a type at most one, so nodes announce one
/// schedule version for each type.
#[derive(Debug)]
pub struct Schedule {
    /// Names its cursor.
    pub name: String,
    pub job_type: Arc<JobType>,
    pub timetable: Timetable,
    pub payload: Payload,
    pub enabled: bool,
}

impl Schedule {
    pub fn spec(&self) -> ScheduleSpec {
        if !self.enabled {
            return ScheduleSpec::Off;
        }
        ScheduleSpec::On {
            expression: self.timetable.expression().to_owned(),
            zone: zone_name(self.timetable.zone()).to_owned(),
            per_host: self.job_type.per_host,
        }
    }

    /// The job for one tick. `at` is that tick by the database's clock, which may differ from Redis's.
    pub fn job_for(&self, tick: Tick, at: Time, host: Option<&str>) -> Result<NewJob, InvalidJob> {
        let due = at + self.job_type.jitter_share(tick.schedule_key.as_deref(), host);
        Ok(NewJob { tick: Some(Box::new(tick)), ..self.job_at(When::At(due), host)? })
    }

    /// A job for a past tick. It has no unique key, under which all the ticks' jobs would be one.
    pub fn backfill_job(&self, tick: Time, host: Option<&str>) -> Result<NewJob, InvalidJob> {
        let tick = Tick { at: tick, schedule_key: None, is_backfill: true };
        Ok(NewJob { tick: Some(Box::new(tick)), unique_key: None, ..self.job_at(When::NOW, host)? })
    }

    /// A job for `trigger`. One for a host has no unique key, under which all the hosts' jobs would be one.
    pub fn triggered_job(&self, host: Option<&str>) -> Result<NewJob, InvalidJob> {
        let job = self.job_at(When::NOW, host)?;
        Ok(NewJob { unique_key: job.unique_key.filter(|_| host.is_none()), ..job })
    }

    /// A job with the schedule's payload, and no tick.
    fn job_at(&self, when: When, host: Option<&str>) -> Result<NewJob, InvalidJob> {
        let request = EnqueueRequest { when: Some(when), ..EnqueueRequest::now(self.payload.clone()) };
        Ok(NewJob { host: host.map(str::to_owned), ..NewJob::new(&self.job_type, request)? })
    }
}
