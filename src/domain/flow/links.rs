//! What ties a new job to other jobs, before it has an id.

use crate::domain::digest::hash;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::words::word_enum;

word_enum! {
    /// What the jobs that a job waits for must all have done for it to run.
    RunsWhen { Succeeded = "succeeded", Ended = "ended" }
}

#[derive(Clone, Debug, Default)]
pub struct Links {
    pub after: Vec<Awaited>,
    /// With none, the type's `when` applies.
    pub when: Option<RunsWhen>,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Stored(JobId),
    /// The job this many places earlier in the same list. That stays true when lists are joined into one commit.
    Earlier(usize),
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Origin {
    /// A request, a tick or an inserted row.
    #[default]
    Producer,
    /// A job's reply.
    Reply(Parent),
    /// The config, which declares the job's type to come after that of this root.
    Config { root: JobId },
}

#[derive(Clone, Copy, Debug)]
pub struct Parent {
    pub id: JobId,
    pub flow: FlowId,
    pub run: Option<Run>,
}

/// What the `overlap` of a declared flow keeps apart: one job of its root, the jobs that the config adds to that, and
/// all that their replies enqueue.
///
/// A job that joins the flow by a request is no part of the run, and a root that a reply enqueues during a run is.
/// So a run waits for nothing outside itself, and two runs can never wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub root: JobId,
    pub scope: OverlapScope,
}

/// Names the runs that must not overlap each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OverlapScope(pub i64);

impl OverlapScope {
    pub fn new(root_type: &str, schedule_key: Option<&str>, host: Option<&str>) -> Self {
        Self(hash(&[root_type, schedule_key.unwrap_or_default(), host.unwrap_or_default()].join("\0")) as i64)
    }
}

impl Run {
    pub fn from_stored(root: Option<JobId>, scope: Option<OverlapScope>) -> Option<Self> {
        Some(Self { root: root?, scope: scope? })
    }
}
