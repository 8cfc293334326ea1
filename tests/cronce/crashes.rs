//! One fault at a time, with its exact consequence.

use crate::support::proxy::{Link, Proxy};
use crate::support::server::{Server, redis};
use crate::support::*;
use std::ops::Range;

on_every_setup!(
    a_killed_nodes_job_restarts_without_waiting_for_its_lease,
    a_frozen_nodes_tree_dies_before_another_node_takes_over
);

/// Logs its pid, its guardian's and its daemon's, and whether the tree of an earlier attempt still lives.
fn tree_job(lease: &str) -> String {
    format!(
        "[jobs.it]
         lease = '{lease}'
         lock_key = 'k'
         command = '''
           exec 9>> witness; flock -n 9 && alone=alone || alone=overlap
           setsid sleep 600 &
           echo $$ $PPID $! $alone $CRONCE_FENCE >> starts
           until [ -e go ]; do sleep 0.05; done'''"
    )
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
fn assert_restarts_alone(world: &World, id: &str) {
    let starts = world.wait_for_lines("starts", 2);
    let (first, second) = (words(&starts[0]), words(&starts[1]));
    assert!(second[3] == "alone" && !is_alive(first[0]) && !is_alive(first[2]), "{starts:?}");
    assert!(first[4].parse::<u64>().unwrap() < second[4].parse().unwrap());
    world.write("go", "");
    let job = world.ended(id);
    assert_eq!([&job["history"][0]["outcome"], &job["history"][1]["outcome"]], ["lost", "succeeded"]);
}

fn started(world: &World) -> String {
    let id = world.enqueue("it", json!(1));
    world.wait_for_lines("starts", 1);
    id
}

fn a_killed_nodes_job_restarts_without_waiting_for_its_lease(stores: Stores) {
    let world = World::on(stores, &tree_job("1h"));
    let (first, id, _second) = (world.start(&[]), started(&world), world.start(&[]));
    first.signal(SIGKILL);
    assert_restarts_alone(&world, &id);
}

fn a_frozen_nodes_tree_dies_before_another_node_takes_over(stores: Stores) {
    let world = World::on(stores, &tree_job("4s"));
    let (frozen, id, mut other) = (world.start(&[]), started(&world), world.start(&[]));
    frozen.signal(SIGSTOP);
    // On SQLite, a node frozen in the middle of a write would be an outage for all.
    let file = format!("sqlite://{}", world.path("cronce.db").display());
    let is_writable = || sql::execute(&file, "PRAGMA busy_timeout = 100; BEGIN IMMEDIATE; COMMIT").is_ok();
    while world.stores.database.is_none() && !is_writable() {
        frozen.signal(SIGCONT);
        wait_until("its write has ended", is_writable);
        frozen.signal(SIGSTOP);
    }
    assert_restarts_alone(&world, &id);
    let before = world.job(&id);
    other.drain();
    frozen.signal(SIGCONT);
    assert_eq!(world.ended(&world.enqueue("it", json!(2)))["state"], "succeeded");
    assert_eq!(world.job(&id), before);
}

#[test]
fn a_dead_guardians_tree_is_killed_by_the_node() {
    let world = World::new(&tree_job("1h"));
    let (_node, id) = (world.start(&[]), started(&world));
    signal(words(&world.lines("starts")[0])[1], SIGKILL);
    assert_restarts_alone(&world, &id);
}

#[test]
fn a_successor_recovers_a_node_that_died_with_its_sentinel() {
    die_with_the_sentinel(|_| ());
}

#[test]
fn a_successor_recovers_a_node_whose_presence_file_was_cleaned_away() {
    die_with_the_sentinel(|world| {
        let mut files = std::fs::read_dir(world.path("")).unwrap().flatten();
        let presence =
            files.find(|file| file.file_name().to_string_lossy().starts_with("cronce-node-")).unwrap();
        std::fs::remove_file(presence.path()).unwrap();
    });
}

fn die_with_the_sentinel(beforehand: fn(&World)) {
    let world = World::new(&tree_job("1h"));
    let (node, id) = (world.start(&[]), started(&world));
    beforehand(&world);
    let parent = node.child.id().to_string();
    let sentinel = world.program("pgrep", &["-x", "job-sentinel", "-P", &parent]).output().unwrap().stdout;
    signal(String::from_utf8(sentinel).unwrap().trim(), SIGKILL);
    drop(node);
    let _successor = world.start(&[]);
    assert_restarts_alone(&world, &id);
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_node_that_is_cut_off_kills_its_job_before_another_starts_it() {
    let world = World::on(Stores::shared(Some("POSTGRES"), false), &tree_job("4s"));
    let proxy = Proxy::to(world.stores.database.as_ref().unwrap());
    world.configure_file(
        "far.toml",
        &Stores { database: Some(proxy.url.clone()), redis: None },
        &tree_job("4s"),
    );
    let (_far, id, _near) = (world.start(&["--config", "far.toml"]), started(&world), world.start(&[]));
    proxy.set(Link::Silent);
    assert_restarts_alone(&world, &id);
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn an_outage_of_half_a_lease_harms_no_attempt_and_does_not_flood_the_log() {
    // Each case spends its time waiting for the lease to age, so they run side by side.
    std::thread::scope(|scope| {
        for link in [Link::Silent, Link::Refusing] {
            scope.spawn(move || outlast_an_outage_of_half_a_lease(link));
        }
    });
}

fn outlast_an_outage_of_half_a_lease(link: Link) {
    // The lease is long so that a busy machine still has seconds in which to renew it after the outage.
    const LEASE_MS: i64 = 24_000;
    const RENEWAL_DUE_MS: i64 = LEASE_MS / 3;
    // The worst moment for an outage to begin is just before a renewal.
    const OUTAGE_BEGINS_MS: Range<i64> = RENEWAL_DUE_MS - 2000..RENEWAL_DUE_MS - 1000;
    const OUTAGE_ENDS_MS: i64 = OUTAGE_BEGINS_MS.start + LEASE_MS / 2;

    let direct = Stores::shared(Some("MYSQL"), true);
    let proxies = [&direct.database, &direct.redis].map(|url| Proxy::to(url.as_ref().unwrap()));
    let stores = Stores { database: Some(proxies[0].url.clone()), redis: Some(proxies[1].url.clone()) };
    let job_type = tree_job(&format!("{LEASE_MS}ms"));
    let world = World::on(stores, &format!("log.metrics_interval = '100ms'\n{job_type}"));
    let (node, id) = (world.start(&[]), started(&world));
    let last_renewal = || {
        // A stored lease lasts this much longer than its length, to give a killed tree time to die.
        const SLACK_MS: i64 = 300;
        let query = format!("SELECT expires_at FROM {}cron_locks WHERE name = 'lock:k'", world.prefix);
        sql::numbers(direct.database.as_ref().unwrap(), &query).unwrap()[0] - SLACK_MS - LEASE_MS
    };
    let renewals = || {
        let metrics = node.logs("actor metrics");
        metrics.iter().filter_map(|line| line["locks_renewed"].as_u64()).max().unwrap_or(0)
    };

    // If a busy machine makes the test miss the moment, the next renewal brings another.
    let renewed_at = wait_for("a renewal is nearly due", || {
        let renewed_at = last_renewal();
        OUTAGE_BEGINS_MS.contains(&(now_ms() - renewed_at)).then_some(renewed_at)
    });
    proxies.iter().for_each(|proxy| proxy.set(link));
    // On a silent link, only the call to Redis times out before the outage ends.
    node.wait_for_log("cannot hold locks in Redis");
    let renewals_before = renewals();
    wait_until("the outage has lasted half a lease", || now_ms() - renewed_at >= OUTAGE_ENDS_MS);
    proxies.iter().for_each(|proxy| proxy.set(Link::Sound));

    // The second renewal comes after the interrupted lease would have ended.
    wait_until("the lease is renewed twice in each store", || renewals() >= renewals_before + 4);
    world.write("go", "");
    let job = world.ended(&id);
    assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)));
    assert!(node.logs("cannot").len() <= 10, "{}", node.output());
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn while_redis_is_down_only_jobs_with_locks_wait() {
    let server = Server::start("redis");
    redis(&server.url, &["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    let stores = Stores { redis: Some(server.url.clone()), ..Stores::shared(Some("POSTGRES"), false) };
    let world = World::on(
        stores,
        "jobs.plain.command = 'true'\njobs.keyed = { command = 'true', lock_key = 'k', on_locked = 'discard' }",
    );
    let node = world.start(&[]);
    node.wait_for_log("eviction policy is volatile-lru");
    server.crash();
    let keyed = world.enqueue("keyed", json!(1));
    node.wait_for_log("cannot hold locks in Redis");
    assert_eq!(world.ended(&world.enqueue("plain", json!(1)))["state"], "succeeded");
    assert_eq!(world.job(&keyed)["state"], "pending");
    server.resume();
    let job = world.ended(&keyed);
    assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)));
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_host_that_starts_while_its_only_shared_store_is_down_is_live_and_ticks_later() {
    let server = Server::start("redis");
    server.crash();
    let world = World::on(
        Stores { database: None, redis: Some(server.url.clone()) },
        "jobs.plain.command = 'true'\njobs.second = { schedule = '* * * * * *', command = 'echo >> ticks' }",
    );
    let _node = world.start(&["--name", "early"]);
    let status = world.json(&["status"]);
    assert_eq!(status["nodes"][0]["name"], "early");
    world.wait_for_problem("node", &["early cannot load its job types and schedules", "Redis"]);
    assert_eq!(world.ended(&world.enqueue("plain", json!(1)))["state"], "succeeded");
    assert!(world.lines("ticks").is_empty());
    server.resume();
    world.wait_for_lines("ticks", 2);
    world.wait_until_well();
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_blip_at_the_start_of_a_drain_loses_no_result() {
    let proxy = Proxy::to(&Stores::shared(Some("POSTGRES"), false).database.unwrap());
    let config = "node.drain_timeout = '5s'\njobs.it.command = 'echo >> starts; exec sleep 600'";
    let world = World::on(Stores { database: Some(proxy.url.clone()), redis: None }, config);
    let mut node = world.start(&[]);
    world.run_with(&["enqueue", "it", "--lines", "-"], "1\n".repeat(12).as_bytes());
    world.wait_for_lines("starts", 12);
    proxy.set(Link::Refusing);
    node.wait_for_log("cannot read the queue");
    node.signal(SIGTERM);
    node.wait_for_log("draining");
    proxy.set(Link::Sound);
    assert_eq!(node.exit_code(), Some(0));
    assert!((1..=12).all(|id| world.job(&id.to_string())["history"][0]["outcome"] == "interrupted"));
}
