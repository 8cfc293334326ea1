//! Turns a request for a job into a valid one. Every way of enqueueing goes through here.

use super::action::Action;
use super::job_type::{GateKeys, JobType};
use super::payload::{Payload, PayloadError};
use super::template::{MAX_KEY_BYTES, Template};
use crate::domain::flow::links::{Links, Origin};
use crate::domain::gate::name::GateName;
use crate::domain::queue::{fair::FairKey, line::Line, rank::MAX_PRIORITY};
use crate::domain::time::{Time, parse_duration, parse_time};
use crate::domain::{ids::JobId, words::printable};
use jiff::tz::TimeZone;
use std::{sync::Arc, time::Duration};

pub const MAX_LABEL_BYTES: usize = 1024;
/// Roughly what a job's row and its index entries take, without the payload.
const ROW_BYTES: usize = 512;
/// The last second of the year 9998, which every time zone can show.
const LATEST: Time = Time(253_370_764_799_000);

#[derive(Clone, Copy, Debug)]
pub enum When {
    After(Duration),
    At(Time),
}

impl When {
    pub const NOW: Self = Self::After(Duration::ZERO);

    /// Reads a time, or else a duration.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self, String> {
        let as_duration =
            |problem| parse_duration(text).map_err(|_| format!("{problem}, or as a duration like 2h"));
        parse_time(text, zone).map(Self::At).or_else(|problem| as_duration(problem).map(Self::After))
    }

    pub fn resolve(self, now: Time) -> Time {
        match self {
            Self::After(delay) => now + delay,
            Self::At(time) => time,
        }
    }
}

#[derive(Debug)]
pub struct EnqueueRequest {
    pub payload: Payload,
    /// With none, the type's `delay` applies.
    pub when: Option<When>,
    pub priority: Option<i64>,
    pub idempotency_key: Option<String>,
    pub label: Option<String>,
}

impl EnqueueRequest {
    pub fn now(payload: Payload) -> Self {
        Self { payload, when: Some(When::NOW), priority: None, idempotency_key: None, label: None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidJob {
    #[error(transparent)]
    Payload(#[from] PayloadError),
    #[error("priority {0} is past the limit of ±{MAX_PRIORITY}")]
    Priority(i64),
    #[error("run_at must be between the years 1970 and 9998; as a number it is in Unix seconds")]
    RunAt,
    #[error("the idempotency key is past the limit of 1 KiB")]
    IdempotencyKeyTooLong,
    #[error("the idempotency key must not be blank or contain control characters")]
    IdempotencyKeyUnsendable,
    #[error(
        "the idempotency key of a `url` job must not begin or end with a space, which its header would lose"
    )]
    IdempotencyKeyPadded,
    #[error("the label is past the limit of 1 KiB")]
    LabelTooLong,
    /// The payload cannot fill in one of the type's templates.
    #[error("{0}")]
    Template(String),
    #[error("{0}, a later step of its flow, gets the same payload: {1}")]
    ForStep(String, Box<InvalidJob>),
    /// A field of the JSON that asked for the job is wrong.
    #[error("{0}")]
    Request(String),
}

/// The tick that a scheduled job is made for.
#[derive(Clone, Debug)]
pub struct Tick {
    pub at: Time,
    pub schedule_key: Option<String>,
    pub is_backfill: bool,
}

#[derive(Clone, Debug)]
pub struct NewJob {
    pub job_type: Arc<JobType>,
    pub payload: Payload,
    pub when: When,
    pub priority: i64,
    pub idempotency_key: Option<String>,
    /// On one line.
    pub label: Option<String>,
    /// With the type's name in front, since unique keys are per type.
    pub unique_key: Option<String>,
    pub lock: Option<GateName>,
    /// Set if the type's limits are counted per `limit_key`.
    pub limit: Option<GateName>,
    pub fair_key: Option<FairKey>,
    pub tick: Option<Box<Tick>>,
    /// The only host that may run it.
    pub host: Option<String>,
    pub links: Option<Box<Links>>,
}

impl NewJob {
    pub fn new(job_type: &Arc<JobType>, request: EnqueueRequest) -> Result<Self, InvalidJob> {
        let EnqueueRequest { payload, when, priority, idempotency_key, label } = request;
        let when = when.unwrap_or(When::After(job_type.delay));
        let priority = priority.unwrap_or(job_type.priority);
        if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) {
            return Err(InvalidJob::Priority(priority));
        }
        if let Some(key) = &idempotency_key {
            check_idempotency_key(key, &job_type.action)?;
        }
        if matches!(when, When::At(time) if !(Time(0)..=LATEST).contains(&time)) {
            return Err(InvalidJob::RunAt);
        }
        check_action(&job_type.action, &payload).map_err(InvalidJob::Template)?;
        let render = |template: Option<&Template>, setting| {
            template.map_or(Ok(None), |key| key.key(setting, &payload)).map_err(InvalidJob::Template)
        };
        let unique_key = render(job_type.unique.as_ref().map(|unique| &unique.key), "unique_key")?;
        let lock_key = render(job_type.lock_key.as_ref(), "lock_key")?;
        let limit_key = render(job_type.limit_key.as_ref(), "limit_key")?;
        let fair_key = render(job_type.fair_key.as_ref(), "fair_key")?;
        let job = Self {
            label: label_of(job_type, label, &payload)?,
            unique_key: unique_key.map(|key| format!("{}/{key}", job_type.name)),
            lock: lock_key.map(GateName::Lock),
            limit: limit_key.map(|key| GateName::limit(&job_type.name, Some(&key))),
            // The jobs whose optional key is absent need a lane too, and share one.
            fair_key: job_type.policy.is_fair.then(|| FairKey::of(&fair_key.unwrap_or_default())),
            job_type: job_type.clone(),
            payload,
            when,
            priority,
            idempotency_key,
            tick: None,
            host: None,
            links: None,
        };
        // The steps are made when the job has its id. This is so that the producer hears of a payload that will not do.
        job.declared_steps(JobId::default()).try_for_each(|step| step.map(drop))?;
        Ok(job)
    }

    /// About how much the database must store for it and its declared steps.
    pub fn stored_bytes(&self) -> usize {
        (ROW_BYTES + self.payload.as_str().len()) * (1 + self.job_type.flow.steps.len())
    }

    /// How long after it is due the job may still have its first start.
    pub fn start_within(&self) -> Option<Duration> {
        match (&self.tick, self.origin()) {
            (Some(tick), Origin::Producer) => {
                self.job_type.catch_up.start_within.filter(|_| !tick.is_backfill)
            }
            _ => self.job_type.expire_after,
        }
    }

    /// A tick never replaces, or it would put its own payload over a producer's.
    pub fn may_replace(&self) -> bool {
        self.job_type.replaces() && self.tick.is_none()
    }

    /// When a job is due that this one replaces. `max_delay` holds it back, but never pulls it forward.
    pub fn due_when_replacing(&self, created_at: Time, due_before: Time, now: Time) -> Time {
        let max_delay = self.job_type.unique.as_ref().and_then(|unique| unique.max_delay);
        let latest = max_delay.map_or(LATEST, |most| due_before.max(created_at + most));
        self.when.resolve(now).min(latest)
    }

    pub fn is_ordered(&self) -> bool {
        self.job_type.is_ordered && self.lock.is_some()
    }

    /// The line in which the job waits if another with its unique key has started.
    pub fn unique_line(&self) -> Option<Line> {
        self.unique_key.as_ref().filter(|_| self.job_type.replaces()).cloned().map(Line::Unique)
    }

    /// The lines that the job may come to stand in.
    pub fn lines(&self) -> impl Iterator<Item = Line> + use<> {
        let ordered = self.lock.as_ref().filter(|_| self.is_ordered()).and_then(Line::of_lock);
        self.unique_line().into_iter().chain(ordered)
    }

    /// A reply's jobs have none. Their commit holds their flow's row, and must not wait for a gate's after that.
    pub fn gate_to_park_at(&self) -> Option<GateName> {
        if self.parent().is_some() {
            return None;
        }
        let schedule_key = self.tick.as_ref().and_then(|tick| tick.schedule_key.clone());
        self.job_type.gate_to_park_at(GateKeys {
            schedule_key,
            lock: self.lock.clone(),
            limit: self.limit.clone(),
        })
    }

    /// A `webhook-id` must be unique and have no dots, which a producer's idempotency key does not promise.
    pub fn needs_webhook_id(&self) -> bool {
        self.idempotency_key.is_some() && matches!(self.job_type.action, Action::Url(_))
    }

    /// The idempotency key with the type's name in front, since those keys are per type too.
    pub fn idempotency_slot(&self) -> Option<String> {
        self.idempotency_key.as_ref().map(|key| format!("{}/{key}", self.job_type.name))
    }
}

/// These templates are filled in again at each start. This is so that the producer hears of a payload that will not do.
fn check_action(action: &Action, payload: &Payload) -> Result<(), String> {
    match action {
        Action::Command(command) => command.args.render(payload).map(drop),
        Action::Url(url) => {
            url.body.as_ref().map(|body| body.render(payload)).transpose()?;
            url.path.as_ref().map(|path| path.render(&url.uri, payload)).transpose().map(drop)
        }
        Action::Worker(_) | Action::Mail(_) => Ok(()),
    }
}

/// The producer's label, or else the type's. That one is cut to fit, since a long field is no reason to refuse a job.
fn label_of(
    job_type: &JobType,
    given: Option<String>,
    payload: &Payload,
) -> Result<Option<String>, InvalidJob> {
    let label = match (given.filter(|label| !label.trim().is_empty()), &job_type.label) {
        (Some(given), _) if given.len() > MAX_LABEL_BYTES => return Err(InvalidJob::LabelTooLong),
        (Some(given), _) => Some(given),
        (None, Some(template)) => template.text_of("label", payload).map_err(InvalidJob::Template)?,
        (None, None) => None,
    };
    let mut label = printable(label.as_deref().unwrap_or_default().trim());
    label.truncate(label.floor_char_boundary(MAX_LABEL_BYTES));
    Ok(Some(label).filter(|label| !label.is_empty()))
}

/// The key travels in a header and an environment variable, and must arrive unchanged.
fn check_idempotency_key(key: &str, action: &Action) -> Result<(), InvalidJob> {
    if key.len() > MAX_KEY_BYTES {
        Err(InvalidJob::IdempotencyKeyTooLong)
    } else if key.trim().is_empty() || key.chars().any(char::is_control) {
        Err(InvalidJob::IdempotencyKeyUnsendable)
    } else if matches!(action, Action::Url(_)) && key.trim_ascii() != key {
        Err(InvalidJob::IdempotencyKeyPadded)
    } else {
        Ok(())
    }
}
