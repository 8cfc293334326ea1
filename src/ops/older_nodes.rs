//! Refuses what a live node of an older release would mishandle.

use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::{health::Health, job::new_job::NewJob};
use std::collections::BTreeSet;

impl Ops {
    pub(super) async fn refuse_if_older_node_has(
        &self,
        job_type: &str,
        feature: &str,
        knows_it: fn(&Health) -> bool,
    ) -> Result<()> {
        let (cluster, health) = (self.store.cluster().await?, self.store.node_health().await?);
        let mut with_type = cluster.nodes.iter().filter(|node| node.types.contains_key(job_type));
        let Some(older) = with_type.find(|node| health.get(&node.id).is_none_or(|it| !knows_it(it))) else {
            return Ok(());
        };
        // A node that has left between the two reads has no health either.
        if !self.store.cluster().await?.nodes.iter().any(|node| node.id == older.id) {
            return Ok(());
        }
        Err(OpsError::Refused(format!(
            "node {} has {job_type} too, but is of an older release that knows nothing of {feature}; upgrade or stop it first",
            older.name
        )))
    }

    /// An older node may run any other job of a flow, since the Reaper passes its end on.
    pub(super) async fn refuse_flows_on_older_nodes(
        &self,
        jobs: impl Iterator<Item = &NewJob>,
    ) -> Result<()> {
        let mut mishandled = BTreeSet::new();
        for job_type in jobs.filter(|job| job.is_in_flow()).map(|job| &job.job_type) {
            let all = job_type.flow.steps.iter().map(|step| &step.job_type).chain([job_type]);
            mishandled.extend(
                all.filter(|it| it.flow.is_root() || it.flow.takes_inputs).map(|it| it.name.as_str()),
            );
        }
        for name in mishandled {
            self.refuse_if_older_node_has(name, "flows", |health| health.knows_format_7).await?;
        }
        Ok(())
    }
}
