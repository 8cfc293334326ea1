//! The faults.

use super::{Cluster, Host, accidents, pause};
use crate::support::proxy::{Link, Proxy};
use crate::support::server::{Server, free_port, redis};
use crate::support::*;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use std::sync::atomic::Ordering;

/// Strikes one node, again and again. Returns it running.
pub fn strike_node(cluster: &Cluster, host: &Host, mut random: StdRng) -> Process {
    let mut node = cluster.start(host);
    // Each host begins with another of the accidents, so that a short run has them all.
    let mut first = Some(5 + host.number);
    while first.is_some() || !cluster.is_calm() {
        pause(&mut random, 500..2500);
        let proxies: Vec<&Proxy> = host.database.iter().chain(&host.redis).collect();
        let fault = match first
            .take()
            .unwrap_or_else(|| random.random_range(0..if proxies.is_empty() { 8 } else { 13 }))
        {
            0 => {
                node.signal(SIGKILL);
                pause(&mut random, 0..1000);
                node = cluster.start(host);
                "kill -9"
            }
            1 => {
                node.signal(SIGSTOP);
                pause(&mut random, 2500..4500);
                node.signal(SIGCONT);
                "SIGSTOP past the lease"
            }
            2 => {
                node.signal(SIGTERM);
                cluster.configure(host, random.random_range(0..3));
                let mut draining = std::mem::replace(&mut node, cluster.start(host));
                if draining.exit_code() != Some(0) {
                    // The node's last line may still be in the pipe of its log.
                    wait_until("the node says why it failed", || draining.output().contains("not saved"));
                }
                "SIGTERM and restart on another config"
            }
            3 => {
                cluster.configure(host, random.random_range(0..3));
                node.signal(SIGHUP);
                "reload with an edited schedule"
            }
            4 => {
                let parent = node.child.id().to_string();
                cluster
                    .world
                    .program("pkill", &["-KILL", "--newest", "-x", "job-guardian", "-P", &parent])
                    .status()
                    .unwrap();
                "kill -9 of a guardian"
            }
            5 => accidents::leave_log_unread(host, &mut random),
            6 => accidents::limit_descriptors(cluster, &node, &mut random),
            7 => {
                accidents::tick_with_older_config(cluster, host);
                node.signal(SIGKILL);
                node = cluster.start(host);
                "kill -9 after a tick with an older config"
            }
            _ => damage(proxies.choose(&mut random).unwrap(), &mut random),
        };
        cluster.count(fault);
        assert!(node.child.try_wait().unwrap().is_none(), "a node exited after: {fault}");
    }
    node
}

fn damage(proxy: &Proxy, random: &mut StdRng) -> &'static str {
    let (link, fault, milliseconds) = match random.random_range(0..4) {
        0 => (Link::Silent, "link cut silently", 200..3500),
        1 => (Link::Refusing, "link refusing", 200..3500),
        2 => (Link::Slow(Duration::from_millis(random.random_range(20..400))), "link delayed", 500..3000),
        _ => (Link::LosingReplies, "replies lost", 100..1500),
    };
    // A delay first, so that the replies lost are those of statements in the middle of a transaction or at its commit.
    if link == Link::LosingReplies {
        proxy.set(Link::Slow(Duration::from_millis(40)));
        pause(random, 100..600);
    }
    proxy.set(link);
    pause(random, milliseconds);
    proxy.set(Link::Sound);
    fault
}

/// Strikes the servers, again and again. Where Redis alone holds the locks, it is promised to keep its data.
pub fn strike_servers(cluster: &Cluster, mut random: StdRng) {
    let accidents = accidents::of_stores(cluster);
    for accident in &accidents {
        pause(&mut random, 1000..3000);
        cluster.count(accident(cluster, &mut random));
    }
    let mut is_first = true;
    while !cluster.is_calm() {
        pause(&mut random, 3000..7000);
        let database = cluster.database.as_ref().filter(|_| is_first || random.random_bool(0.7));
        cluster.count(match (database, cluster.redis.as_ref().filter(|_| random.random_bool(0.6))) {
            (Some(_), Some(server)) => strike_redis(server, &mut random),
            (Some(server), None) => strike_database(cluster, server, &mut random),
            (None, _) => accidents.choose(&mut random).unwrap()(cluster, &mut random),
        });
        is_first = false;
        cluster.has_had_accidents.store(true, Ordering::Relaxed);
    }
}

fn strike_database(cluster: &Cluster, server: &Server, random: &mut StdRng) -> &'static str {
    if random.random_bool(0.5) {
        server.crash();
        server.resume();
        return "database crashed and restarted";
    }
    let set_read_only = |on: &str| {
        let statements = match server.url.starts_with("postgres") {
            true => [
                format!("ALTER SYSTEM SET default_transaction_read_only = {on}"),
                "SELECT pg_reload_conf()".to_owned(),
            ],
            false => [format!("SET GLOBAL tx_read_only = {on}"), "SELECT 1".to_owned()],
        };
        statements.iter().for_each(|statement| sql::execute(&server.url, statement).unwrap());
    };
    set_read_only("on");
    // MariaDB applies it to new connections only, which then stay read-only, as after a failover.
    for link in [Link::Refusing, Link::Sound] {
        cluster.hosts.iter().flat_map(|host| &host.database).for_each(|proxy| proxy.set(link));
        pause(random, 300..1500);
    }
    set_read_only("off");
    "database read-only"
}

fn strike_redis(server: &Server, random: &mut StdRng) -> &'static str {
    match random.random_range(0..4) {
        0 => {
            server.crash();
            server.resume();
            "Redis restarted empty"
        }
        1 => {
            redis(&server.url, &["FLUSHALL"]);
            "Redis flushed"
        }
        2 => {
            redis(&server.url, &["REPLICAOF", "127.0.0.1", &free_port().to_string()]);
            pause(random, 300..3000);
            redis(&server.url, &["REPLICAOF", "NO", "ONE"]);
            "Redis read-only"
        }
        _ => {
            redis(&server.url, &["CLIENT", "PAUSE", &random.random_range(300..3000).to_string()]);
            "Redis stalled"
        }
    }
}
