//! Produces flows that are declared or built by requests. Each grows by replies, and is joined while it runs.

use super::evidence::Flow;
use super::{Cluster, pause};
use crate::support::{Value, sql};
use rand::{RngExt, rngs::StdRng};

/// The lines of the config. `flow.sh` has the replies. Without their priority, each step would wait out the backlog of
/// other jobs, and few would run while the faults last.
pub const TYPES: &str = "split = { command = 'sh flow.sh', priority = 2, overlap = 'queue' }
     left = { command = 'sh flow.sh', priority = 2, after = 'split' }
     right = { command = 'sh flow.sh', priority = 2, after = 'split' }
     join = { command = 'sh flow.sh', priority = 2, after = ['left', 'right'] }
     last = { command = 'sh flow.sh', priority = 2, after = ['join', 'right'], when = 'ended' }
     part = { command = 'sh flow.sh', priority = 2 }";

/// Makes the jobs of one flow on one host.
struct Producer<'a> {
    cluster: &'a Cluster,
    host: usize,
    /// The first words of each payload.
    name_and_fate: String,
}

impl Producer<'_> {
    /// Returns the job's id, if it was acknowledged. A `part` is told which step it is.
    fn enqueue(&self, job_type: &str, step: &str, flags: &[&str]) -> Option<String> {
        let (payload, config) =
            (format!("\"{} {step}\"", self.name_and_fate), format!("direct-{}.toml", self.host));
        let args = [&["enqueue", job_type, "--payload", &payload, "--config", &config], flags].concat();
        let answer = self.cluster.command(self.host, &args).output().unwrap().stdout;
        Some(serde_json::from_slice::<Value>(&answer).ok()?["id"].to_string())
    }

    fn insert_root(&self) -> bool {
        let (prefix, payload) = (&self.cluster.world.prefix, &self.name_and_fate);
        let insert = format!("INSERT INTO {prefix}jobs (type, payload) VALUES ('split', '\"{payload}\"')");
        sql::in_transaction(&self.cluster.database_url(self.host), &insert, true).is_ok()
    }

    /// The graph of [`TYPES`], one request at a time, while its first jobs already run. Returns the first job's id.
    fn request_each_step(&self) -> Option<String> {
        let split = self.enqueue("part", "split", &[])?;
        let left = self.enqueue("part", "left", &["--after", &split])?;
        let right = self.enqueue("part", "right", &["--after", &split])?;
        let join = self.enqueue("part", "join", &["--after", &format!("{left},{right}")])?;
        self.enqueue("part", "last", &["--after", &format!("{join},{right}"), "--when", "ended"])?;
        Some(split)
    }
}

/// Returns every flow that it asked for. Few are open at once, so that little is left to run at the end.
pub fn produce(cluster: &Cluster, is_declared: bool, mut random: StdRng) -> Vec<Flow> {
    let (kind, most_open) = if is_declared { ("declared", 2) } else { ("requested", 4) };
    let mut flows = Vec::<Flow>::new();
    for number in (0..).take_while(|_| !cluster.is_calm()) {
        let (name, host, is_doomed) =
            (format!("{kind}-{number}"), random.random_range(0..3), random.random_bool(0.3));
        let name_and_fate = format!("{name} {}", if is_doomed { "doomed" } else { "sound" });
        let producer = Producer { cluster, host, name_and_fate };
        let (is_acknowledged, has_late_job) = if is_declared && random.random_bool(0.3) {
            (producer.insert_root(), false)
        } else {
            let first =
                if is_declared { producer.enqueue("split", "", &[]) } else { producer.request_each_step() };
            pause(&mut random, 0..600);
            (
                first.is_some(),
                first.is_some_and(|first| producer.enqueue("part", "late", &["--after", &first]).is_some()),
            )
        };
        let database = if cluster.is_redis_alone() { host } else { 0 };
        flows.push(Flow { name, database, is_declared, is_doomed, is_acknowledged, has_late_job });
        if let Some(earlier) = flows.iter().rev().filter(|flow| flow.is_acknowledged).nth(most_open - 1) {
            let end = format!("end {}.last ", earlier.name);
            while !cluster.is_calm()
                && !cluster.world.lines("history").iter().any(|line| line.starts_with(&end))
            {
                pause(&mut random, 100..300);
            }
        }
        pause(&mut random, 1000..4000);
    }
    flows
}
