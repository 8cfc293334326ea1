//! What runs during the faults: schedules, producers of every kind of job, and `cronce lock`.

use super::evidence::{Evidence, Schedule, Update};
use super::{Cluster, flows::TYPES as FLOW_TYPES, pause};
use crate::support::{json, sql, web::Sink};
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use std::sync::{LazyLock, atomic::Ordering};

/// The `rate_limit` of the throttled type is this many starts in this span.
pub const RATE_STARTS: usize = 2;
pub const RATE_SPAN_MS: i64 = 1000;
/// Different definitions with the same ticks, so that a tick dropped or doubled by an edit shows.
const SPELLINGS: [&str; 3] = ["* * * * * *", "0-59 * * * * *", "@every 1s"];
/// What `worker.sh` does in a job's first attempt.
const QUIRKS: [&str; 11] =
    ["none", "none", "none", "crash", "hang", "garble", "flood", "leak", "fork", "snooze", "hold"];
/// Takes the requests of all set-ups.
static SINK: LazyLock<Sink> = LazyLock::new(|| Sink::new(|_| Some("200 OK")));
/// So many jobs for one lock key are parked as they are enqueued.
const CROWD: usize = 17;

/// The key of the one schedule that is made at run time.
const TENANT: &str = "acme";

pub fn config(version: usize, shares_only_redis: bool) -> String {
    let per_tenant = match shares_only_redis {
        true => "",
        false => {
            "tenant = { runtime_schedules = true, catch_up = 'all', command = 'sh job.sh tenant@$CRONCE_TICK 0 0 lock-tenant' }"
        }
    };
    let (spelling, sink) = (SPELLINGS[version % SPELLINGS.len()], &SINK.url);
    format!(
        "node.concurrency = 8
         log.metrics_interval = '500ms'
         defaults = {{ lease = '2s', max_attempts = 100, backoff = '20ms', backoff_max = '200ms', kill_grace = '1s', expect_start_within = '3s' }}
         workers.warm = {{ command = 'sh worker.sh', processes = 3, max_jobs = 20, max_memory = '10MiB', start_timeout = '2s' }}
         alerts = {{ notify = ['alert'], after = '1s' }}
         [jobs]
         alert = {{ command = 'true' }}
         hook = {{ command = 'true' }}
         request = {{ url = '{sink}' }}
         every = {{ schedule = '* * * * * *', catch_up = 'all', command = 'sh job.sh every@$CRONCE_TICK 0 0 lock-every' }}
         slow = {{ schedule = '* * * * * *', command = 'sh job.sh slow@$CRONCE_TICK 1.5 0 lock-slow' }}
         edited = {{ schedule = '{spelling}', overlap = 'allow', command = 'sh job.sh edited@$CRONCE_TICK 0 0 none' }}
         plain = {{ command = 'sh job.sh' }}
         fair = {{ command = 'sh job.sh', fair_key = '{{key}}', max_running = 3 }}
         also-fair = {{ command = 'sh job.sh', fair_key = '{{key}}' }}
         crowd = {{ command = 'sh job.sh', lock_key = 'crowd' }}
         once = {{ command = 'sh job.sh', max_attempts = 1 }}
         doomed = {{ command = 'sh job.sh', on_failure = 'hook', max_attempts = 3 }}
         keyed = {{ command = 'sh job.sh', lock_key = 'key-{{key}}' }}
         also-keyed = {{ command = 'sh job.sh', lock_key = 'key-{{key}}', priority = 1 }}
         warm = {{ worker = 'warm', timeout = '4s' }}
         warm-keyed = {{ worker = 'warm', timeout = '4s', lock_key = 'key-{{key}}' }}
         unique = {{ command = 'sh job.sh', unique_key = '{{key}}' }}
         replaced = {{ command = 'sh job.sh', unique_key = '{{key}}', on_duplicate = 'replace', delay = '50ms', max_delay = '1s' }}
         ordered = {{ command = 'sh job.sh', lock_key = 'line-{{key}}', ordered = true }}
         {per_tenant}
         {FLOW_TYPES}
         limited = {{ command = 'sh job.sh', max_running = 2, rate_limit = '20/s' }}
         throttled = {{ command = 'sh job.sh', rate_limit = '{RATE_STARTS}/{RATE_SPAN_MS}ms' }}"
    )
}

/// A config from before `once` and `doomed` had their limits.
pub fn older_config(shares_only_redis: bool) -> String {
    config(0, shares_only_redis)
        .replace("max_attempts = 1 ", "max_attempts = 9 ")
        .replace("max_attempts = 3 ", "max_attempts = 9 ")
}

/// The scheduled types, read from the config by the rules of docs/schedules.md.
pub fn schedules(shares_only_redis: bool) -> Vec<Schedule> {
    let config: toml::Table = config(0, shares_only_redis).parse().unwrap();
    let mut schedules = Vec::new();
    for (job_type, keys) in config["jobs"].as_table().unwrap() {
        let setting = |key: &str| keys.get(key).and_then(toml::Value::as_str);
        if setting("schedule").is_some() || keys.get("runtime_schedules").is_some() {
            let catches_up_all = setting("catch_up") == Some("all");
            let skips_overlaps = setting("overlap").unwrap_or("skip") == "skip" && !catches_up_all;
            schedules.push(Schedule { job_type: job_type.clone(), catches_up_all, skips_overlaps });
        }
    }
    schedules
}

/// Enqueues until the faults are over, and notes what was acknowledged.
pub fn produce(cluster: &Cluster, mut random: StdRng) -> Evidence {
    let (world, mut evidence) = (&cluster.world, Evidence::default());
    // Unique keys and limits are per host where hosts share only Redis.
    let kinds = [
        "plain",
        "request",
        "fair",
        "also-fair",
        "once",
        "doomed",
        "keyed",
        "also-keyed",
        "warm",
        "warm-keyed",
        "unique",
        "limited",
    ];
    let kinds = &kinds[..if cluster.is_redis_alone() { 10 } else { 12 }];
    for number in (0..).take_while(|_| !cluster.is_calm()) {
        let (kind, key) = (*kinds.choose(&mut random).unwrap(), random.random_range(0..4));
        let name = format!("{kind}-{number}");
        // Jobs and resources have their witness files in one folder, so their names must differ.
        let resource = match kind {
            "keyed" | "also-keyed" | "warm-keyed" => format!("lock-{key}"),
            "unique" => format!("unique-key-{key}"),
            "limited" => "pair".to_owned(),
            _ => "none".to_owned(),
        };
        let seconds = [0.0, 0.0, 0.0, 0.1, 0.1, 0.3, 1.0, 2.5].choose(&mut random).unwrap();
        let failures = if kind == "doomed" { 999 } else { random.random_range(0..5) / 4 };
        let (work, quirk) = (format!("{name} {seconds} {failures} {resource}"), QUIRKS.choose(&mut random));
        let payload = json!({"key": key, "do": work, "quirk": quirk, "world": world.path("")}).to_string();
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

/// The names of the jobs whose requests have arrived.
pub fn requests(cluster: &Cluster) -> Vec<String> {
    let payloads = SINK.requests().into_iter().map(|request| request.json());
    let own = payloads.filter(|payload| payload["world"] == json!(cluster.world.path("")));
    own.map(|payload| payload["do"].as_str().unwrap().split(' ').next().unwrap().to_owned()).collect()
}

/// Keeps more jobs of `throttled` or `crowd` waiting than its limit or lock lets start, and returns those that were
/// acknowledged. A burst waits for the one before it, so that little is left to run when the faults are over.
pub fn produce_bursts(cluster: &Cluster, job_type: &str, mut random: StdRng) -> Vec<String> {
    let (size, resource) =
        if job_type == "crowd" { (CROWD, "lock-crowd") } else { (3 * RATE_STARTS, "none") };
    let (mut promised, file) = (Vec::new(), format!("burst-{job_type}"));
    for burst in (0..).take_while(|_| !cluster.is_calm()) {
        let names: Vec<String> = (0..size).map(|job| format!("{job_type}-{burst}-{job}")).collect();
        let mut payloads = String::new();
        for name in &names {
            // Some jobs fail once, because a retry counts as a start too.
            let failures = u8::from(random.random_bool(0.2));
            payloads += &format!("{}\n", json!({"do": format!("{name} 0 {failures} {resource}")}));
        }
        cluster.world.write(&file, payloads);
        let host = random.random_range(0..3);
        let args = ["enqueue", job_type, "--lines", &file, "--config", &format!("direct-{host}.toml")];
        if cluster.command(host, &args).output().unwrap().status.success() {
            while !cluster.is_calm() && !have_ended(cluster, &names) {
                pause(&mut random, 100..300);
            }
            promised.extend(names);
        }
        pause(&mut random, 0..500);
    }
    promised
}

fn have_ended(cluster: &Cluster, names: &[String]) -> bool {
    let history = cluster.world.lines("history");
    let mut ends = names.iter().map(|name| format!("end {name} "));
    ends.all(|end| history.iter().any(|line| line.starts_with(&end)))
}

/// Sets the run-time schedule, in one of several spellings that have the same ticks.
pub fn set_schedule(cluster: &Cluster, config: &str, host: usize, version: usize) -> bool {
    let (spelling, payload) = (SPELLINGS[version % SPELLINGS.len()], (version % 2).to_string());
    let args = ["schedules", "set", "tenant", TENANT, spelling, "--payload", &payload, "--config", config];
    cluster.command(host, &args).output().unwrap().status.success()
}

/// Repeats and changes that schedule over the nodes' damaged links, as the instances of an application would.
pub fn edit_schedule(cluster: &Cluster, mut random: StdRng) {
    while !cluster.is_calm() && !cluster.is_redis_alone() {
        let host = random.random_range(0..3);
        set_schedule(cluster, &format!("node-{host}.toml"), host, random.random_range(0..6));
        pause(&mut random, 100..1200);
    }
}

/// Sends numbered updates for a few keys of `job_type`, each after the one before was answered. A key's updates all go to
/// one host, since hosts that share only Redis keep their own order.
pub fn produce_updates(cluster: &Cluster, job_type: &'static str, mut random: StdRng) -> Vec<Update> {
    let mut acknowledged = Vec::new();
    for number in (0..).take_while(|_| !cluster.is_calm()) {
        let key = random.random_range(0..3);
        let update = Update { job_type, key, number };
        let (seconds, failures) =
            ([0.0, 0.0, 0.1].choose(&mut random).unwrap(), random.random_range(0..4) / 3);
        let work = format!("{} {seconds} {failures} {job_type}-key-{key}", update.name());
        let payload = json!({"key": key, "do": work}).to_string();
        let is_acknowledged = if random.random_bool(0.3) {
            let insert = format!(
                "INSERT INTO {}jobs (type, payload) VALUES ('{job_type}', '{payload}')",
                cluster.world.prefix
            );
            sql::in_transaction(&cluster.database_url(key), &insert, true).is_ok()
        } else {
            let args =
                ["enqueue", job_type, "--payload", &payload, "--config", &format!("direct-{key}.toml")];
            cluster.command(key, &args).output().unwrap().status.success()
        };
        acknowledged.extend(is_acknowledged.then_some(update));
        pause(&mut random, 0..400);
    }
    acknowledged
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

/// Pauses types for a moment and cancels doomed jobs, over the nodes' damaged links.
pub fn operate(cluster: &Cluster, mut random: StdRng) {
    let commands = [
        "pause keyed --for 1s",
        "pause crowd --for 1s",
        "pause ordered --for 1s",
        "jobs cancel --type doomed",
    ];
    while !cluster.is_calm() {
        let host = random.random_range(0..3);
        let line = format!("{} --config node-{host}.toml", commands.choose(&mut random).unwrap());
        cluster.command(host, &Vec::from_iter(line.split(' '))).output().unwrap();
        pause(&mut random, 2000..6000);
    }
}
