//! Shows flows.

use super::cache::Reading;
use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::flow::{picture::Picture, report::FlowReport};
use crate::domain::ids::FlowId;

pub const DEFAULT_STEPS_SHOWN: usize = 100;
pub const MOST_STEPS_SHOWN: usize = 1000;

impl Ops {
    pub async fn flow_picture(&self, id: FlowId) -> Result<Reading<Picture>> {
        self.require_all_types()?;
        let store = self.patient();
        self.reading(&self.caches.pictures, id, async move { store.flow_picture(id).await }).await
    }

    /// As far as it consists of the operator's types.
    pub async fn flow(&self, id: FlowId, limit: usize) -> Result<FlowReport> {
        let scope = &self.operator.scope;
        if let Some(report) = self.store.flow(id, scope, limit).await? {
            return Ok(report);
        }
        let first = self.store.job(id.first_job()).await?.filter(|job| scope.has(&job.job_type));
        let hint = match first.map(|job| job.flow) {
            Some(Some(flow)) if flow != id => format!("job {id} is in flow {flow}"),
            Some(None) => format!("job {id} is in no flow yet"),
            _ => "it may have been pruned".to_owned(),
        };
        Err(OpsError::NotFound(format!("there is no flow {id}; {hint}")))
    }
}
