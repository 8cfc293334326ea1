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

    /// The job for one tick. `due` is that tick by the database's clock, which may differ from Redis's.
    pub fn job_for(&self, tick: Time, due: Time, host: Option<&str>) -> Result<NewJob, InvalidJob> {
        let request = EnqueueRequest { when: When::At(due), ..EnqueueRequest::now(self.payload.clone()) };
        let start_by = self.job_type.catch_up.start_within.map(|within| due + within);
        let tick = Tick { at: tick, start_by, host: host.map(str::to_owned) };
        Ok(NewJob { tick: Some(Box::new(tick)), ..NewJob::new(&self.job_type, request)? })
    }
}
