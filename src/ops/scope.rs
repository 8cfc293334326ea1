//! Which types an operator may touch. Every operation checks its own types and jobs here.

use super::error::{OpsError, Result, no_such_job};
use super::handle::Ops;
use crate::domain::access::Scope;
use crate::domain::flow::{limits::FlowRefusal, links::Awaited};
use crate::domain::{ids::JobId, job::new_job::NewJob, words::shortened};

const MOST_QUOTED_CHARACTERS: usize = 80;

impl Ops {
    /// It answers alike for a type that does not exist, so that a token learns no names.
    pub fn require_type(&self, name: &str) -> Result<()> {
        match self.operator.scope.types().filter(|types| !types.contains(name)) {
            None => Ok(()),
            Some(types) => Err(OpsError::Forbidden(format!(
                "this token is not for the type {:?}, but only for {}",
                shortened(name, MOST_QUOTED_CHARACTERS),
                Vec::from_iter(types.iter().map(String::as_str)).join(", ")
            ))),
        }
    }

    /// For what concerns the whole cluster.
    pub fn require_all_types(&self) -> Result<()> {
        match self.operator.scope {
            Scope::All => Ok(()),
            Scope::Only(_) => Err(OpsError::Forbidden(
                "this token is for some types only, and this concerns all".to_owned(),
            )),
        }
    }

    /// A job of another type does not exist for the operator.
    pub(super) async fn require_own_ids(&self, ids: &[JobId]) -> Result<()> {
        self.first_foreign(ids).await?.map_or(Ok(()), |id| Err(no_such_job(id)))
    }

    /// A job of another type cannot be waited for, since that would show its end, and under `inputs` its result.
    pub(super) async fn require_own_jobs(&self, jobs: &[NewJob]) -> Result<()> {
        if self.operator.scope == Scope::All {
            return Ok(());
        }
        jobs.iter().try_for_each(|job| self.require_type(&job.job_type.name))?;
        let stored = |awaited: &Awaited| if let Awaited::Stored(id) = awaited { Some(*id) } else { None };
        let awaited: Vec<JobId> = jobs
            .iter()
            .flat_map(|job| &job.links)
            .flat_map(|links| &links.after)
            .filter_map(stored)
            .collect();
        match self.first_foreign(&awaited).await? {
            Some(id) => Err(OpsError::Invalid(FlowRefusal::UnknownJob(id).to_string())),
            None => Ok(()),
        }
    }

    async fn first_foreign(&self, ids: &[JobId]) -> Result<Option<JobId>> {
        if ids.is_empty() || self.operator.scope == Scope::All {
            return Ok(None);
        }
        let types = self.store.types_of(ids).await?;
        Ok(ids.iter().copied().find(|id| !types.get(id).is_some_and(|name| self.operator.scope.has(name))))
    }
}
