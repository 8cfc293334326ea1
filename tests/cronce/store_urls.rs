//! Connection URLs as people paste them, against the real servers.

use crate::support::server::{Server, redis};
use crate::support::*;

const ECHOES: &str = "jobs.it = { command = 'cat', lock_key = 'k' }";

fn with_query(database: &str, query: &str) -> World {
    let url = Stores::shared(Some(database), false).database.map(|url| format!("{url}?{query}"));
    World::on(Stores { database: url, redis: None }, ECHOES)
}

/// Runs one job, and returns what the node logged.
#[track_caller]
fn assert_runs_a_job(world: &World) -> String {
    let id = world.enqueue("it", json!("hi 😀"));
    let log = world.run(&["tick"]).stderr;
    assert_eq!(world.job(&id)["history"][0]["output"], "\"hi 😀\"", "{log}");
    log
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_url_that_asks_for_tls_never_connects_without_it() {
    let (postgres, mariadb) = (Server::start("postgres"), Server::start("mariadb"));
    let for_postgres =
        ["ssl=true", "channel_binding=require", "sslrootcert=system", "sslrootcert=config.toml"];
    let for_mariadb = ["sslaccept=strict", "useSSL=true", "sslMode=REQUIRED", "ssl_verify_identity=true"];
    for (server, queries) in [(postgres, for_postgres), (mariadb, for_mariadb)] {
        for query in queries {
            let world =
                World::on(Stores { database: Some(format!("{}?{query}", server.url)), redis: None }, "");
            let ran = world.run(&["migrate"]);
            assert!(ran.code == 1 && ran.stderr.contains("does not support TLS"), "{query}: {ran:?}");
        }
    }
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn only_sslmode_may_ask_for_less_than_the_environment() {
    for (query, connects) in [("ssl=false", false), ("sslmode=disable", true)] {
        let world = with_query("POSTGRES", query);
        let ran = world.command(&["migrate"]).env("PGSSLMODE", "verify-full").output().unwrap();
        assert_eq!(ran.status.success(), connects, "{ran:?}");
    }
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn postgres_keeps_a_store_where_it_was_made_when_the_url_names_a_schema() {
    let world = World::on(Stores::shared(Some("POSTGRES"), false), ECHOES);
    let id = world.enqueue("it", json!(1));
    world.sql("CREATE SCHEMA @app");
    let url = format!("{}?schema={}app", world.database_url(), world.prefix);
    world.configure_file("config.toml", &Stores { database: Some(url), redis: None }, ECHOES);
    for command in [&["check"][..], &["status"], &["migrate"], &["tick"], &["lock", "k", "--", "true"]] {
        let ran = world.run(command);
        assert_eq!(
            ran.stderr.matches("database.url: `schema` is ignored").count(),
            1,
            "{command:?}: {ran:?}"
        );
    }
    assert_eq!(world.job(&id)["state"], "succeeded");
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn postgres_names_a_table_that_ours_would_hide_and_works_once_that_is_out_of_its_path() {
    let world = World::on(Stores::shared(Some("POSTGRES"), false), ECHOES);
    world.sql("CREATE SCHEMA @app; CREATE TABLE public.@jobs (id int)");
    let use_path = |path: &str| {
        let url = format!("{}?options=-csearch_path%3D{}{path}", world.database_url(), world.prefix);
        world.configure_file("config.toml", &Stores { database: Some(url), redis: None }, ECHOES);
    };
    use_path("app,public");
    let ran = world.run(&["migrate"]);
    assert!(ran.code == 2 && ran.stderr.contains(&format!("table `public.{}jobs`", world.prefix)), "{ran:?}");
    use_path("app");
    assert_runs_a_job(&world);
    use_path("app,public");
    assert_runs_a_job(&world);
    assert_eq!(world.number("SELECT COUNT(*) FROM @app.@jobs"), 2);
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn postgres_is_used_at_read_committed_whatever_its_default() {
    let world = with_query("POSTGRES", "options=-cdefault_transaction_isolation%3Drepeatable%5C+read");
    world.json(&["migrate"]);
    world.sql("ALTER TABLE @jobs ADD CHECK (current_setting('transaction_isolation') = 'read committed')");
    assert_runs_a_job(&world);
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn mysql_keeps_every_character_whatever_the_url_says() {
    let log = assert_runs_a_job(&with_query("MYSQL", "charset=utf8&collation=utf8_general_ci&timezone=Z"));
    assert!(log.contains("always uses utf8mb4") && !log.contains("timezone"), "{log}");
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn each_store_is_reached_by_its_socket() {
    let [postgres, mariadb, cache] = ["postgres", "mariadb", "redis"].map(Server::start);
    redis(&cache.url, &["CONFIG", "SET", "requirepass", "secret"]);
    for database in [
        format!("postgres://cronce:secret@:{}/cronce?host={}", postgres.port, postgres.path("data")),
        format!("mysql://cronce:secret@/cronce?unix_socket={}", mariadb.path("data/server.sock")),
    ] {
        let redis = format!("unix://:secret@{}?db=2", cache.path("server.sock"));
        let log =
            assert_runs_a_job(&World::on(Stores { database: Some(database), redis: Some(redis) }, ECHOES));
        assert!(!log.contains("WARN"), "{log}");
    }
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn redis_never_lets_a_lock_be_taken_beside_the_applications() {
    let server = Server::start("redis");
    redis(&format!("{}/2", server.url), &["SET", "cronce:lock:k", "the application's"]);
    let world = World::new("");
    std::fs::remove_file(world.path("config.toml")).unwrap();
    let lock = |url: String| {
        let ran = world
            .command(&["lock", "k", "--", "touch", "ran"])
            .env("CRONCE_REDIS_URL", url)
            .output()
            .unwrap();
        assert!(!world.path("ran").exists());
        String::from_utf8(ran.stderr).unwrap()
    };
    assert!(lock(format!("{}?db=2", server.url)).contains("as in redis://HOST/2"));
    assert!(lock(format!("{}/2", server.url)).contains("application code"));
    redis(&server.url, &["CONFIG", "SET", "requirepass", "hunter2"]);
    let refusal = lock(server.url.replace("//", "//hunter2@"));
    assert!(refusal.contains("redis://:PASSWORD@HOST") && !refusal.contains("hunter2"), "{refusal}");
}
