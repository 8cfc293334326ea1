//! The faults in which nothing crashes: the dull accidents of production.

use super::checker::standstills::LONGEST_UNREPORTED;
use super::{Cluster, Host, LONG_RUN, observer::Observer, pause, workload};
use crate::support::server::redis;
use crate::support::sql::OpenTransaction;
use crate::support::*;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

pub type Accident = fn(&Cluster, &mut StdRng) -> &'static str;

/// Those that can happen to this set-up's stores.
pub fn of_stores(cluster: &Cluster) -> Vec<Accident> {
    let mut accidents: Vec<Accident> = vec![refuse_writes, lock_the_table];
    // SQLite has no row locks.
    accidents.extend(cluster.database.as_ref().map(|_| hold_a_row as Accident));
    if cluster.database.is_some() && cluster.goal >= LONG_RUN {
        accidents.extend([hold_a_lock_row as Accident, keep_a_snapshot]);
    }
    accidents.extend(cluster.redis.as_ref().map(|_| fill_redis as Accident));
    accidents
}

fn hold_a_row(cluster: &Cluster, random: &mut StdRng) -> &'static str {
    let (url, prefix) = (cluster.database_url(0), &cluster.world.prefix);
    let _held = wait_for("a running job's row is held", || {
        let running = sql::numbers(&url, &format!("SELECT id FROM {prefix}jobs WHERE status = 1")).ok()?;
        let update = format!("UPDATE {prefix}jobs SET priority = 1 WHERE id = {}", running.choose(random)?);
        OpenTransaction::after(&url, &update).ok()
    });
    pause(random, 2500..5000);
    "a row held past its lease"
}

fn hold_a_lock_row(cluster: &Cluster, random: &mut StdRng) -> &'static str {
    let name = ["lock:crowd", "lock:key-0", "limit:limited"].choose(random).unwrap();
    let update = format!("UPDATE {}cron_locks SET fence = fence WHERE name = '{name}'", cluster.world.prefix);
    let _held =
        wait_for("a lock's row is held", || OpenTransaction::after(&cluster.database_url(0), &update).ok());
    pause(random, 2500..5000);
    "a row of cron_locks held"
}

/// Meanwhile the database cannot clear away the old versions of rows.
fn keep_a_snapshot(cluster: &Cluster, random: &mut StdRng) -> &'static str {
    let prefix = &cluster.world.prefix;
    let work = format!(
        "UPDATE {prefix}cronce_meta SET number = number WHERE name = 'store_id'; SELECT COUNT(*) FROM {prefix}jobs"
    );
    let _open =
        wait_for("a transaction is open", || OpenTransaction::after(&cluster.database_url(0), &work).ok());
    pause(random, 5000..9000);
    "a transaction left open"
}

/// The first lasts long enough for the checker to judge what `status` says meanwhile.
fn lock_the_table(cluster: &Cluster, random: &mut StdRng) -> &'static str {
    const NAME: &str = "the table locked";
    let url = cluster.database_url(random.random_range(0..3));
    let _held = wait_for(NAME, || OpenTransaction::locking_jobs(&url, &cluster.world.prefix).ok());
    if !cluster.faults.lock().unwrap().contains_key(NAME) {
        std::thread::sleep(LONGEST_UNREPORTED);
    }
    pause(random, 3000..5000);
    NAME
}

/// It ends well before a refused result would be given up.
fn refuse_writes(cluster: &Cluster, random: &mut StdRng) -> &'static str {
    let (url, prefix) = (cluster.database_url(random.random_range(0..3)), &cluster.world.prefix);
    wait_until("a trigger refuses writes", || sql::refuse(&url, prefix, "UPDATE", "NEW.id % 5 = 0").is_ok());
    pause(random, 2000..5000);
    wait_until("the trigger is dropped", || sql::stop_refusing(&url, prefix).is_ok());
    "every fifth job's writes refused"
}

fn fill_redis(cluster: &Cluster, random: &mut StdRng) -> &'static str {
    let url = &cluster.redis.as_ref().unwrap().url;
    redis(url, &["CONFIG", "SET", "maxmemory", "1"]);
    pause(random, 2500..5000);
    redis(url, &["CONFIG", "SET", "maxmemory", "0"]);
    "Redis full"
}

pub fn leave_log_unread(host: &Host, random: &mut StdRng) -> &'static str {
    let _stopped = host.log.stop();
    pause(random, 3000..6000);
    "the log unread"
}

/// For a while the node can open no file or socket at all.
pub fn limit_descriptors(cluster: &Cluster, node: &Process, random: &mut StdRng) -> &'static str {
    let set_limit = |soft: u32| {
        let args = ["--pid", &node.child.id().to_string(), &format!("--nofile={soft}:")];
        assert!(cluster.world.program("prlimit", &args).status().unwrap().success());
    };
    set_limit(8);
    pause(random, 1000..4000);
    set_limit(1024);
    "no descriptors"
}

/// It runs no job, but stores rules that would let the running ones start more often than their own do.
pub fn tick_with_older_config(cluster: &Cluster, host: &Host) {
    let (file, redis) =
        (format!("older-{}.toml", host.number), cluster.redis.as_ref().map(|it| it.url.clone()));
    let stores = Stores { database: Some(cluster.database_url(host.number)), redis };
    cluster.world.configure_file(&file, &stores, &workload::older_config(cluster.is_redis_alone()));
    // Other faults may make it fail, which is no matter.
    cluster.command(host.number, &["tick", "--config", &file, "--queues", "none"]).output().unwrap();
}

/// This comes after the other faults, since their evidence is judged by the true clock. The database's clock runs
/// through the run's ticks once more, and none may be repeated.
pub fn set_clock_back(cluster: &Cluster, observer: &mut Observer, to: i64) {
    let Some(server) = &cluster.database else { return };
    server.restart_with_own_clock();
    let starts = cluster.world.lines("history").len();
    cluster.world.wait_for_lines("history", starts + 2);
    let step = now_ms() / 1000 - to;
    server.set_clock(&format!("-{step}"));
    let began = Instant::now();
    wait_until("work has stood still for long, or the clock has caught up", || {
        observer.look_for_standstill();
        observer.has_judged_this_standstill() || began.elapsed().as_secs() > step as u64
    });
    cluster.count("the database's clock set back");
}
