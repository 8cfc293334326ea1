//! A Redis that is down, full, read-only or too strict.

use super::{WAITS, assert_succeeds_at_once};
use crate::support::server::{Server, free_port, redis};
use crate::support::web::call;
use crate::support::*;

fn beside_postgres(url: &str, config: &str) -> World {
    World::on(Stores { redis: Some(url.to_owned()), ..Stores::shared(Some("POSTGRES"), false) }, config)
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn schedules_go_on_while_redis_is_down_or_a_replica() {
    let server = Server::start("redis");
    let world =
        beside_postgres(&server.url, "jobs.it = { schedule = '* * * * * *', command = 'echo >> ticks' }");
    let (_node, at) = world.serve();
    let is_up =
        |value: u8| call(&at, "GET /metrics", &[], "").body.contains(&format!("\ncronce_redis_up {value}\n"));
    let assert_ticks_go_on = || {
        world.wait_for_problem("node", &["cannot hold locks in Redis"]);
        assert!(is_up(0));
        world.wait_for_lines("ticks", world.lines("ticks").len() + 3);
    };
    wait_until("Redis is up", || is_up(1));
    server.crash();
    assert_ticks_go_on();
    server.resume();
    world.wait_until_well();
    redis(&server.url, &["REPLICAOF", "127.0.0.1", &free_port().to_string()]);
    assert_ticks_go_on();
    redis(&server.url, &["REPLICAOF", "NO", "ONE"]);
    world.wait_until_well();
    assert!(is_up(1));
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_full_redis_still_renews_and_grants_locks() {
    let server = Server::start("redis");
    let config = format!(
        "log.metrics_interval = '100ms'\njobs.it = {{ command = '{WAITS}', lock_key = 'k', lease = '6s' }}"
    );
    let world = beside_postgres(&server.url, &config);
    let node = world.start(&[]);
    let [first, second] = [1, 2].map(|n| world.enqueue("it", json!(n)));
    world.wait_for_lines("starts", 1);
    redis(&server.url, &["CONFIG", "SET", "maxmemory", "1"]);
    let has_renewed = |line: &Value| line["locks_renewed"].as_u64() >= Some(8);
    wait_until("the job has outlived its lease", || node.logs("actor metrics").iter().any(has_renewed));
    world.write("go", "");
    assert_succeeds_at_once(&world, &first);
    assert_succeeds_at_once(&world, &second);
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_user_who_may_not_run_the_scripts_is_named_at_the_start_and_as_a_problem() {
    let server = Server::start("redis");
    redis(&server.url, &["ACL", "SETUSER", "strict", "on", ">secret", "~*", "+@all", "-time"]);
    let world = beside_postgres(&server.url.replace("//", "//strict:secret@"), "jobs.it.command = 'true'");
    let node = world.start(&[]);
    assert_eq!(node.logs("cannot use Redis").len(), 1);
    world.wait_for_problem("node", &["cannot hold locks in Redis", "TIME"]);
    redis(&server.url, &["ACL", "SETUSER", "strict", "+time"]);
    world.wait_until_well();
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn the_fields_of_a_host_that_has_gone_are_pruned() {
    let config = "retention = { succeeded = '1s', failed = '1s' }
        jobs.it = { schedule = '* * * * * *', command = 'echo >> ticks', catch_up_window = '1s' }";
    let world = World::on(Stores::shared(None, true), config);
    let _node = world.start(&[]);
    world.wait_for_lines("ticks", 1);
    let (url, key) = (world.stores.redis.as_ref().unwrap(), format!("{}:cursor:it", world.prefix));
    redis(url, &["HSET", &key, "from:retired:1", "1", "to:retired:1", "2"]);
    let has = |field| redis(url, &["HEXISTS", &key, field]) == ::redis::Value::Int(1);
    wait_until("the fields are pruned", || !has("from:retired:1") && !has("to:retired:1"));
    assert!(has("until"));
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_url_that_names_a_sentinel_is_a_problem() {
    let port = free_port();
    let world = beside_postgres(&format!("redis://127.0.0.1:{port}"), "jobs.it.command = 'true'");
    world.write("sentinel.conf", format!("port {port}\nbind 127.0.0.1\n"));
    let _sentinel = world.spawn(&mut world.program("redis-server", &["./sentinel.conf", "--sentinel"]));
    let _node = world.start(&[]);
    let problem = world.wait_for_problem("node", &["cannot hold locks in Redis", "not a Sentinel"]);
    assert!(!problem["detail"].as_str().unwrap().contains("cjson"), "{problem}");
}
