//! What ties a new job to other jobs, before it has an id.

use super::run::Run;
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
