//! Database servers that are set up, or reached, in a way that gets in a node's way.

use super::assert_all_succeed_at_once;
use crate::support::proxy::{Link, Proxy};
use crate::support::server::Server;
use crate::support::*;

fn with_url(url: &str, change: impl FnOnce(&mut url::Url)) -> Stores {
    let mut url = url::Url::parse(url).unwrap();
    change(&mut url);
    Stores { database: Some(url.into()), redis: None }
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn an_encoding_without_unicode_is_named_and_costs_only_the_output_that_it_cannot_hold() {
    let (server, name) =
        (Stores::shared(Some("POSTGRES"), false).database.unwrap(), format!("l{:x}", rand::random::<u64>()));
    sql::execute(&server, &format!("CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")).unwrap();
    let config =
        "jobs.it = { command = 'echo ✗', on_success = ['hook'] }\njobs.hook.command = 'echo >> hooks'";
    let world = World::on(with_url(&server, |url| url.set_path(&name)), config);
    let node = world.start(&[]);
    node.wait_for_log("encoding is LATIN1");
    let id = world.enqueue("it", json!(1));
    world.wait_for_problem("node", &["cannot save a result of it", "LATIN1"]);
    let job = world.ended(&id);
    assert_eq!(job["state"], "succeeded");
    assert!(job["history"][0]["output"].as_str().unwrap().contains("dropped this output"));
    world.wait_for_lines("hooks", 1);
    world.wait_until_well();
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_user_with_too_few_connections_is_named_at_the_start() {
    let name = format!("u{:x}", rand::random::<u64>());
    let users = [
        ("POSTGRES", format!("CREATE ROLE {name} LOGIN PASSWORD 'secret' CONNECTION LIMIT 3 IN ROLE cronce")),
        (
            "MYSQL",
            format!(
                "CREATE USER {name} IDENTIFIED BY 'secret' WITH MAX_USER_CONNECTIONS 3; GRANT ALL ON cronce.* TO {name}"
            ),
        ),
    ];
    for (database, create_user) in users {
        let server = Stores::shared(Some(database), false).database.unwrap();
        sql::execute(&server, &create_user).unwrap();
        let world = World::on(with_url(&server, |url| url.set_username(&name).unwrap()), "");
        world.spawn(&mut world.command(&["run"])).wait_for_log("allows this user only 3 connections");
    }
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn safe_updates_stop_no_chore() {
    let server = Server::start("mariadb");
    let config = "retention = { succeeded = '1s', failed = '1s' }
        jobs.it = { command = 'true', lock_key = 'k', unique_key = '{n}' }
        jobs.watched = { schedule = '@every 1s', command = 'false', expect_success_within = '1s', on_failure = ['alert'] }
        jobs.alert.command = 'grep overdue >> alerts'";
    let world = World::on(Stores { database: Some(server.url.clone()), redis: None }, config);
    sql::execute(&server.url, "SET GLOBAL sql_safe_updates = 1").unwrap();
    world.enqueue_all("it", (0..15).map(|n| json!({"n": n})));
    world
        .sql("INSERT INTO @cron_nodes VALUES (1, 'old', 'old', '0', 1, 'active', 1, 1, NULL, 1, '{}', NULL)");
    let mut node = world.start(&[]);
    wait_until("history is pruned", || world.jobs("it").len() == 10);
    world.wait_for_lines("alerts", 1);
    node.drain();
    assert_eq!((world.number("SELECT COUNT(*) FROM @cron_nodes"), node.logs("cannot")), (0, vec![]));
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn large_payloads_get_through_a_slow_link() {
    let config = "node.concurrency = 512\njobs.it = { command = 'true', max_attempts = 1 }";
    let world = World::on(Stores::shared(Some("POSTGRES"), false), config);
    // At 3 MiB a second or less, one claim of them all would time out.
    let proxy = Proxy::to(&world.database_url());
    proxy.set(Link::Slow(Duration::from_millis(5)));
    world.configure_file("far.toml", &Stores { database: Some(proxy.url.clone()), redis: None }, config);
    world.enqueue_all("it", (0..40).map(|_| json!("x".repeat(1_000_000))));
    let _node = world.start(&["--config", "far.toml"]);
    assert_all_succeed_at_once(&world, 40);
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_read_only_database_is_named() {
    let server = Server::start("postgres");
    let world =
        World::on(Stores { database: Some(server.url.clone()), redis: None }, "jobs.it.command = 'true'");
    let _node = world.start(&["--name", "web"]);
    let set_read_only = |on: &str| {
        sql::execute(&server.url, &format!("ALTER SYSTEM SET default_transaction_read_only = {on}")).unwrap();
        sql::execute(&server.url, "SELECT pg_reload_conf()").unwrap();
    };
    set_read_only("on");
    world.wait_for_problem("no_node", &["the last was web", "the database is read-only"]);
    set_read_only("off");
    world.wait_until_well();
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_missing_grant_stops_only_the_work_that_needs_it() {
    let (server, user) =
        (Stores::shared(Some("POSTGRES"), false).database.unwrap(), format!("u{:x}", rand::random::<u64>()));
    let config =
        "jobs.bad.command = 'false'\njobs.good = { schedule = '* * * * * *', command = 'echo >> ticks' }";
    let world = World::on(Stores { database: Some(server.clone()), redis: None }, config);
    let bad = world.enqueue("bad", json!(1));
    world.sql(&format!(
        "CREATE ROLE {user} LOGIN PASSWORD 'secret';
         GRANT ALL ON @jobs, @cron_locks, @job_types, @job_schedules, @cron_nodes, @cronce_meta, @cronce_absorbed_keys TO {user};
         GRANT ALL ON SEQUENCE @jobs_id_seq TO {user};
         GRANT SELECT, DELETE ON @job_attempts TO {user}"
    ));
    world.configure_file("user.toml", &with_url(&server, |url| url.set_username(&user).unwrap()), config);
    let _node = world.start(&["--config", "user.toml"]);
    world.wait_for_problem("node", &[&format!("job {bad}"), "permission denied", "job_attempts"]);
    world.wait_for_lines("ticks", world.lines("ticks").len() + 3);
}
