//! Turns a request for a job into a valid one. Every way of enqueueing goes through here.

use super::frontier::MAX_PRIORITY;
use super::gate::GateName;
use super::job_type::{Action, JobType, OnLocked};
use super::payload::Payload;
use super::template::{MAX_KEY_BYTES, Template};
use super::time::Time;
use std::{sync::Arc, time::Duration};

/// The last second of the year 9998, which every time zone can show.
const LATEST: Time = Time(253_370_764_799_000);

#[derive(Clone, Copy, Debug)]
pub enum When {
    After(Duration),
    At(Time),
}

impl When {
    pub const NOW: Self = Self::After(Duration::ZERO);

    pub fn resolve(self, now: Time) -> Time {
        match self {
            Self::After(delay) => now + delay,
            Self::At(time) => time,
        }
    }
}

#[derive(Debug)]
pub struct Request {
    pub payload: Payload,
    pub when: When,
    pub priority: Option<i64>,
    pub idempotency_key: Option<String>,
}

impl Request {
    pub fn now(payload: Payload) -> Self {
        Self { payload, when: When::NOW, priority: None, idempotency_key: None }
    }
}

#[derive(Clone, Debug)]
pub struct Tick {
    pub at: Time,
    pub start_by: Option<Time>,
    pub host: Option<String>,
}

#[derive(Debug)]
pub struct NewJob {
    pub job_type: Arc<JobType>,
    pub payload: Payload,
    pub when: When,
    pub priority: i64,
    pub idempotency_key: Option<String>,
    /// With the type's name in front, since unique keys are per type.
    pub unique_key: Option<String>,
    pub lock: Option<GateName>,
    /// Set if the type's limits are counted per `limit_key`.
    pub limit: Option<GateName>,
    pub tick: Option<Box<Tick>>,
}

impl NewJob {
    pub fn admit(job_type: &Arc<JobType>, request: Request) -> Result<Self, String> {
        let Request { payload, when, priority, idempotency_key } = request;
        let priority = priority.unwrap_or(job_type.priority);
        check_priority(priority)?;
        if let Some(key) = &idempotency_key {
            check_idempotency_key(key)?;
        }
        if matches!(when, When::At(time) if !(Time(0)..=LATEST).contains(&time)) {
            return Err("run_at must be between the years 1970 and 9998; as a number it is in Unix seconds"
                .to_owned());
        }
        if let Action::Url(action) = &job_type.action
            && let Some(body) = &action.body
        {
            body.render(&payload)?;
        }
        let key =
            |template: Option<&Template>, setting| template.map(|key| key.key(setting, &payload)).transpose();
        let unique_key = key(job_type.unique.as_ref().map(|unique| &unique.key), "unique_key")?;
        Ok(Self {
            unique_key: unique_key.map(|key| format!("{}/{key}", job_type.name)),
            lock: key(job_type.lock_key.as_ref(), "lock_key")?.map(|key| GateName::lock(&key)),
            limit: key(job_type.limit_key.as_ref(), "limit_key")?
                .map(|key| GateName::limit(&job_type.name, Some(&key))),
            job_type: job_type.clone(),
            payload,
            when,
            priority,
            idempotency_key,
            tick: None,
        })
    }

    pub fn idempotency_slot(&self) -> Option<String> {
        self.idempotency_key.as_ref().map(|key| format!("{}/{key}", self.job_type.name))
    }

    /// The gate at which a crowd of jobs like this one would wait.
    pub fn gate_to_wait_at(&self) -> Option<GateName> {
        let job_type = &self.job_type;
        let waits = !job_type.is_per_host() && job_type.on_locked == OnLocked::Wait;
        job_type.gates("", self.lock.clone(), self.limit.clone()).into_iter().next().filter(|_| waits)
    }
}

pub fn check_priority(priority: i64) -> Result<(), String> {
    if (-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) {
        Ok(())
    } else {
        Err(format!("priority {priority} is past the limit of ±{MAX_PRIORITY}"))
    }
}

/// The key travels in a header and an environment variable, and must arrive unchanged.
fn check_idempotency_key(key: &str) -> Result<(), String> {
    if key.len() > MAX_KEY_BYTES {
        Err("the idempotency key is past the limit of 1 KiB".to_owned())
    } else if key.trim().is_empty() || key.chars().any(char::is_control) {
        Err("the idempotency key must not be blank or contain control characters".to_owned())
    } else {
        Ok(())
    }
}
