//! Shows flows.

use super::error::{OpsError, Result};
use super::operations::Ops;
use crate::domain::flow::report::FlowReport;
use crate::domain::ids::FlowId;

pub const DEFAULT_STEPS_SHOWN: usize = 100;
pub const MOST_STEPS_SHOWN: usize = 1000;

impl Ops {
    pub async fn flow(&self, id: FlowId, limit: usize) -> Result<FlowReport> {
        if let Some(report) = self.store.flow(id, limit).await? {
            return Ok(report);
        }
        let hint = match self.store.job(id.first_job()).await?.map(|job| job.flow) {
            Some(Some(flow)) if flow != id => format!("job {id} is in flow {flow}"),
            Some(None) => format!("job {id} is in no flow yet"),
            _ => "it may have been pruned".to_owned(),
        };
        Err(OpsError::NotFound(format!("there is no flow {id}; {hint}")))
    }
}
