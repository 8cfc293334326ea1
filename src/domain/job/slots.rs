//! What the nodes' slots are taken by.

use crate::domain::cluster::{Cluster, Node};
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

/// The slots that the jobs of one type can use, on the nodes that run it.
#[derive(Default)]
pub struct SlotUse<'a> {
    pub all: usize,
    /// Oldest first.
    pub holders: Vec<&'a RunningJob>,
    /// Set if on some node it is not all the slots that are counted.
    narrowed_by: Option<Narrower<'a>>,
}

#[derive(Clone, Copy)]
enum Narrower<'a> {
    Queue(&'a str),
    Worker(&'a str),
}

impl Slots {
    /// On each node, a job is held to the node's slots, its queue's, or its worker's processes, whichever has fewest free.
    pub fn use_by<'a>(&'a self, runners: impl Iterator<Item = &'a Node>, job_type: &str) -> SlotUse<'a> {
        let mut usage = SlotUse::default();
        for node in runners {
            let mut all = self.usable.get(&node.id).copied().unwrap_or(node.concurrency as usize);
            let mut holders: Vec<&RunningJob> =
                self.running.iter().filter(|job| job.node_id == node.id).collect();
            let on_node = holders.clone();
            let mut narrow = |by, size: usize, shares_it: &dyn Fn(&str) -> bool| {
                let busy: Vec<&RunningJob> =
                    on_node.iter().copied().filter(|job| shares_it(&job.job_type)).collect();
                if size.saturating_sub(busy.len()) <= all.saturating_sub(holders.len()) {
                    (all, holders) = (size, busy);
                    usage.narrowed_by = Some(by);
                }
            };
            if let Some(queue) = node.capped_queue_of(job_type) {
                narrow(Narrower::Queue(&queue.name), queue.slots, &|other| {
                    node.capped_queue_of(other) == Some(queue)
                });
            }
            if let Some(worker) = node.worker_of(job_type) {
                narrow(Narrower::Worker(&worker.name), worker.processes, &|other| {
                    node.worker_of(other) == Some(worker)
                });
            }
            usage.all += all;
            usage.holders.extend(holders);
        }
        usage.holders.sort_by_key(|job| (job.started_at, job.id));
        usage
    }

    /// If the nodes that run a type have no slot free, says so and names what holds them.
    pub fn why_none_free(
        &self,
        cluster: &Cluster,
        job_type: &str,
        host: Option<&str>,
        now: Time,
    ) -> Option<String> {
        let SlotUse { all, holders, narrowed_by } = self.use_by(cluster.runners(job_type, host), job_type);
        let oldest = holders.first().filter(|_| holders.len() >= all)?;
        let (took, name) = (brief(now.since(oldest.started_at)), &oldest.job_type);
        let oldest = format!("job {} ({name}), which has run for {took} on {}", oldest.id, oldest.node);
        let (one, many) = match narrowed_by {
            Some(Narrower::Queue(queue)) => {
                (format!("slot of the queue {queue}"), format!("slots of the queue {queue}"))
            }
            Some(Narrower::Worker(worker)) => {
                (format!("process of the worker {worker}"), format!("processes of the worker {worker}"))
            }
            None => ("slot".to_owned(), "slots".to_owned()),
        };
        Some(match holders.len() {
            1 => format!("the only {one} is held by {oldest}"),
            all => format!("all {all} {many} are held, by {}; the oldest is {oldest}", by_type(&holders)),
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
