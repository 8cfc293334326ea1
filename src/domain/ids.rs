//! Identifiers and tokens.

use super::{digest::hash, time::Time};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
pub struct JobId(pub i64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The id of the flow's first job.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema,
)]
pub struct FlowId(pub i64);

impl FlowId {
    pub fn of(first_job: JobId) -> Self {
        Self(first_job.0)
    }

    pub fn first_job(self) -> JobId {
        JobId(self.0)
    }
}

impl fmt::Display for FlowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One run of one process: a node that restarts gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeId(pub i64);

impl NodeId {
    pub fn random() -> Self {
        Self(random_id())
    }
}

/// Proves who holds a job or a lock. Every result, renewal and release is checked against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub i64);

impl Token {
    pub fn random() -> Self {
        Self(random_id())
    }
}

/// Stands for something that may be used once in the whole cluster: a form of the dashboard, or a login until its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Ticket(pub i64);

impl Ticket {
    pub fn of(text: &str) -> Self {
        Self((hash(text) >> 1) as i64)
    }
}

/// Names one batch of claims. Each job's token is this plus the job's id, so that one statement can stamp
/// a batch with distinct tokens, and a batch whose reply was lost can be found again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimId(pub i64);

impl ClaimId {
    pub fn random() -> Self {
        Self(random_id())
    }

    pub fn token(self, job: JobId) -> Token {
        Token(self.0 + job.0)
    }
}

/// Rises with each attempt of a job and each holder of a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fence(pub i64);

impl Fence {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The fence for a lock's holder after this one. Unless Redis has drawn one, it is at least the database's
    /// clock in microseconds, so that it still rises after a restore from a backup.
    pub fn for_next_holder(self, drawn_by_redis: Option<Self>, now: Time) -> Self {
        drawn_by_redis.unwrap_or(Self(now.0 * 1000)).max(self.next())
    }
}

/// 62 random bits, which leaves room to add a job id.
pub fn random_id() -> i64 {
    rand::random_range(1..1 << 62)
}

/// For a job's idempotency key or webhook id. Job ids repeat when a database is recreated, so they would not do.
pub fn random_uuid() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}
