//! What a new job is to its flow.

use super::links::{Awaited, Links, Origin, Parent, RunsWhen};
use super::run::OverlapScope;
use crate::domain::ids::JobId;
use crate::domain::job::new_job::{EnqueueRequest, InvalidJob, NewJob};

impl NewJob {
    pub fn waiting_for(self, after: Vec<Awaited>, when: Option<RunsWhen>) -> Self {
        let links = (!after.is_empty()).then(|| Box::new(Links { after, when, origin: Origin::Producer }));
        Self { links, ..self }
    }

    pub fn made_by(mut self, parent: Parent) -> Self {
        self.links.get_or_insert_default().origin = Origin::Reply(parent);
        self
    }

    /// The other jobs of the flow that the config declares for this one, whose id is `root`.
    pub fn declared_steps(&self, root: JobId) -> impl Iterator<Item = Result<Self, InvalidJob>> {
        self.job_type.flow.steps.iter().zip(1..).map(move |(step, position)| {
            let job_type = &step.job_type;
            let job = Self::new(
                job_type,
                EnqueueRequest { when: None, ..EnqueueRequest::now(self.payload.clone()) },
            )
            .map_err(|invalid| InvalidJob::ForStep(job_type.name.clone(), Box::new(invalid)))?;
            let awaited = |earlier: &usize| match earlier {
                0 => Awaited::Stored(root),
                _ => Awaited::Earlier(position - earlier),
            };
            let links = Links {
                after: step.after.iter().map(awaited).collect(),
                when: None,
                origin: Origin::Config { root },
            };
            Ok(Self {
                // One from `[defaults]` could leave a hole in the flow.
                unique_key: None,
                tick: self.tick.clone(),
                host: self.host.clone().filter(|host| job_type.allows_host(host)),
                links: Some(Box::new(links)),
                ..job
            })
        })
    }

    /// Whether it is in a flow from the start. Another job may also be put in one later.
    pub fn is_in_flow(&self) -> bool {
        self.links.is_some() || self.job_type.flow.is_root()
    }

    pub fn after(&self) -> &[Awaited] {
        self.links.as_ref().map_or(&[], |links| &links.after)
    }

    pub fn origin(&self) -> Origin {
        self.links.as_ref().map(|links| links.origin).unwrap_or_default()
    }

    pub fn parent(&self) -> Option<Parent> {
        if let Origin::Reply(parent) = self.origin() { Some(parent) } else { None }
    }

    pub fn runs_when(&self) -> RunsWhen {
        self.links.as_ref().and_then(|links| links.when).unwrap_or(self.job_type.flow.when)
    }

    /// Set if the job begins a run of its own.
    pub fn overlap_scope(&self) -> Option<OverlapScope> {
        let schedule_key = self.tick.as_ref().and_then(|tick| tick.schedule_key.as_deref());
        self.job_type.overlap_scope(schedule_key, self.host.as_deref())
    }

    /// Whether it starts in the stage `Waiting`. The root of a run needs its id to take its place in a line.
    pub fn begins_waiting(&self) -> bool {
        !self.after().is_empty() || self.overlap_scope().is_some()
    }
}
