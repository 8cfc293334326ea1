//! What runs during the faults: schedules, producers of every kind of job, and `cronce lock`.

use super::checker::Evidence;
use super::{Cluster, pause};
use crate::support::{json, sql};
use rand::{Rng, rngs::StdRng, seq::IndexedRandom};
use std::sync::atomic::Ordering;

pub const SCHEDULES: [&str; 3] = ["every", "slow", "edited"];
/// Different definitions with the same ticks, so that a tick dropped or doubled by an edit shows.
const SPELLINGS: [&str; 3] = ["* * * * * *", "0-59 * * * * *", "@every 1s"];

pub fn config(edition: usize) -> String {
    let spelling = SPELLINGS[edition % SPELLINGS.len()];
    format!(
        "node.concurrency = 8
         defaults = {{ lease = '2s', max_attempts = 100, backoff = '20ms', backoff_max = '200ms', kill_grace = '1s' }}
         [jobs]
         every = {{ schedule = '* * * * * *', catch_up = 'all', command = 'sh job.sh every@$CRONCE_TICK 0 0 lock-every' }}
         slow = {{ schedule = '* * * * * *', command = 'sh job.sh slow@$CRONCE_TICK 1.5 0 lock-slow' }}
         edited = {{ schedule = '{spelling}', overlap = 'allow', command = 'sh job.sh edited@$CRONCE_TICK 0 0 none' }}
         plain = {{ command = 'sh job.sh' }}
         once = {{ command = 'sh job.sh', max_attempts = 1 }}
         doomed = {{ command = 'sh job.sh', max_attempts = 3 }}
         keyed = {{ command = 'sh job.sh', lock_key = 'key-{{key}}' }}
         also-keyed = {{ command = 'sh job.sh', lock_key = 'key-{{key}}', priority = 1 }}
         unique = {{ command = 'sh job.sh', unique_key = '{{key}}' }}
         limited = {{ command = 'sh job.sh', max_running = 2, rate_limit = '20/s' }}"
    )
}

/// Enqueues until the faults are over, and notes what was acknowledged.
pub fn produce(cluster: &Cluster, mut random: StdRng) -> Evidence {
    let (world, mut evidence) = (&cluster.world, Evidence::default());
    // Unique keys and limits are per host where hosts share only Redis.
    let kinds = ["plain", "once", "doomed", "keyed", "also-keyed", "unique", "limited"];
    let kinds = &kinds[..if cluster.is_redis_alone() { 5 } else { 7 }];
    for number in (0..).take_while(|_| !cluster.is_calm()) {
        let (kind, key) = (*kinds.choose(&mut random).unwrap(), random.random_range(0..4));
        let name = format!("{kind}-{number}");
        let resource = match kind {
            "keyed" | "also-keyed" => format!("lock-{key}"),
            "unique" => format!("unique-{key}"),
            "limited" => "pair".to_owned(),
            _ => "none".to_owned(),
        };
        let seconds = [0.0, 0.0, 0.0, 0.1, 0.1, 0.3, 1.0, 2.5].choose(&mut random).unwrap();
        let failures = if kind == "doomed" { 999 } else { random.random_range(0..5) / 4 };
        let payload =
            json!({"key": key, "do": format!("{name} {seconds} {failures} {resource}")}).to_string();
        let host = random.random_range(0..3);
        let is_acknowledged = if kind != "unique" && random.random_bool(0.3) {
            let commits = random.random_bool(0.8);
            let insert =
                format!("INSERT INTO {}jobs (type, payload) VALUES ('{kind}', '{payload}')", world.prefix);
            evidence.withdrawn.extend((!commits).then(|| name.clone()));
            sql::in_transaction(&cluster.database_url(host), &insert, commits).is_ok() && commits
        } else {
            let args = ["enqueue", kind, "--payload", &payload, "--config", &format!("direct-{host}.toml")];
            String::from_utf8_lossy(&cluster.command(host, &args).output().unwrap().stdout)
                .contains("\"created\":true")
        };
        match kind {
            "once" | "doomed" => drop(evidence.max_attempts.insert(name, if kind == "once" { 1 } else { 3 })),
            _ => evidence.promised.extend(is_acknowledged.then_some(name)),
        }
        cluster.promised.store(evidence.promised.len(), Ordering::Relaxed);
        pause(&mut random, 0..160);
    }
    evidence
}

/// Runs commands on the jobs' keys, over the nodes' damaged links, and kills some of them.
pub fn lock(cluster: &Cluster, mut random: StdRng) {
    for number in (0..).take_while(|_| !cluster.is_calm()) {
        let (key, host) = (random.random_range(0..4), random.random_range(0..3));
        let line = format!(
            "lock key-{key} --config node-{host}.toml --lease 2s --wait 1s -- sh job.sh script-{number} 0.5 0 lock-{key}"
        );
        let _killed_if_still_running =
            cluster.world.spawn(&mut cluster.command(host, &line.split(' ').collect::<Vec<_>>()));
        pause(&mut random, 300..2500);
    }
}
