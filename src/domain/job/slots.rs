//! What the nodes' slots are taken by.

use crate::domain::cluster::Cluster;
use crate::domain::ids::{JobId, NodeId, Token};
use crate::domain::time::{Time, brief};
use crate::domain::words::counted;
use std::collections::{BTreeMap, HashMap};

/// How many types a description names.
const MOST_NAMED: usize = 3;

#[derive(Clone, Debug)]
pub struct RunningJob {
    pub id: JobId,
    pub job_type: String,
    /// Set under `per_host`.
    pub host: Option<String>,
    pub token: Token,
    pub node_id: NodeId,
    pub node: String,
    pub started_at: Time,
}

#[derive(Default)]
pub struct Slots {
    /// Oldest first.
    pub running: Vec<RunningJob>,
    /// For the nodes that can fill fewer slots than their `concurrency`.
    pub usable: HashMap<NodeId, usize>,
}

impl Slots {
    /// If the nodes that run a type have no slot free, says so and names what holds them.
    pub fn why_none_free(
        &self,
        cluster: &Cluster,
        job_type: &str,
        host: Option<&str>,
        now: Time,
    ) -> Option<String> {
        let slots: HashMap<NodeId, usize> = cluster
            .runners(job_type, host)
            .map(|node| (node.id, self.usable.get(&node.id).copied().unwrap_or(node.concurrency as usize)))
            .collect();
        let holders: Vec<&RunningJob> =
            self.running.iter().filter(|job| slots.contains_key(&job.node_id)).collect();
        let oldest = holders.first().filter(|_| holders.len() >= slots.values().sum::<usize>())?;
        let (took, name) = (brief(now.since(oldest.started_at)), &oldest.job_type);
        let oldest = format!("job {} ({name}), which has run for {took} on {}", oldest.id, oldest.node);
        Some(match holders.len() {
            1 => format!("the only slot is held by {oldest}"),
            all => format!("all {all} slots are held, by {}; the oldest is {oldest}", by_type(&holders)),
        })
    }
}

/// `12 jobs of mail, 4 jobs of video`.
pub fn by_type(jobs: &[&RunningJob]) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for job in jobs {
        *counts.entry(&job.job_type).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let named =
        counts.iter().take(MOST_NAMED).map(|(name, count)| format!("{} of {name}", counted(*count, "job")));
    named.chain((counts.len() > MOST_NAMED).then(|| "others".to_owned())).collect::<Vec<_>>().join(", ")
}
