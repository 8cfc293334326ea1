//! Produces flows that are declared, grow by replies, and are joined by a request while they run.

use super::evidence::Flow;
use super::{Cluster, pause};
use crate::support::{Value, sql};
use rand::{RngExt, rngs::StdRng};

/// The lines of the config. `flow.sh` has the replies.
pub const TYPES: &str = "split = { command = 'sh flow.sh', overlap = 'queue' }
     part = { command = 'sh flow.sh' }
     left = { command = 'sh flow.sh', after = 'split' }
     right = { command = 'sh flow.sh', after = 'split' }
     join = { command = 'sh flow.sh', after = ['left', 'right'] }
     last = { command = 'sh flow.sh', after = ['join', 'right'], when = 'ended' }
     late = { command = 'sh flow.sh' }";

/// Returns every flow that it asked for. At most two are open at once, so that little is left to run at the end.
pub fn produce(cluster: &Cluster, mut random: StdRng) -> Vec<Flow> {
    let mut flows = Vec::<Flow>::new();
    for number in (0..).take_while(|_| !cluster.is_calm()) {
        let (name, host, is_doomed) =
            (format!("flow-{number}"), random.random_range(0..3), random.random_bool(0.3));
        let payload = format!("\"{name} {}\"", if is_doomed { "doomed" } else { "sound" });
        let enqueue = |job_type: &str, more: &[&str]| {
            let config = format!("direct-{host}.toml");
            let args = [&["enqueue", job_type, "--payload", &payload, "--config", &config], more].concat();
            let answer = cluster.command(host, &args).output().unwrap().stdout;
            Some(serde_json::from_slice::<Value>(&answer).ok()?["id"].to_string())
        };
        let (is_acknowledged, has_late_job) = if random.random_bool(0.3) {
            let insert = format!(
                "INSERT INTO {}jobs (type, payload) VALUES ('split', '{payload}')",
                cluster.world.prefix
            );
            (sql::in_transaction(&cluster.database_url(host), &insert, true).is_ok(), false)
        } else {
            let root = enqueue("split", &[]);
            pause(&mut random, 0..600);
            (root.is_some(), root.is_some_and(|root| enqueue("late", &["--after", &root]).is_some()))
        };
        let database = if cluster.is_redis_alone() { host } else { 0 };
        flows.push(Flow { name, database, is_doomed, is_acknowledged, has_late_job });
        if let Some(earlier) = flows.iter().rev().filter(|flow| flow.is_acknowledged).nth(1) {
            let end = format!("end {}.last ", earlier.name);
            while !cluster.is_calm()
                && !cluster.world.lines("history").iter().any(|line| line.starts_with(&end))
            {
                pause(&mut random, 100..300);
            }
        }
        pause(&mut random, 0..800);
    }
    flows
}
