//! What the library's tests share: configs, nodes and private stores.

use crate::config::{Config, store_url};
use crate::domain::cluster::Identity;
use crate::domain::ids::{NodeId, random_id};
use crate::domain::secret::Secret;
use crate::domain::settings::{DatabaseSettings, RedisSettings, RedisUrl};
use crate::redis::Redis;
use std::{path::Path, sync::Arc, time::Duration};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TestDatabase {
    Sqlite,
    Postgres,
    MySql,
}

/// `jobs` has a line for each type: its name, then its keys as in an inline table. A type runs `true` unless
/// it has a `url`, or `worker = 'app'`.
pub fn config(jobs: &str) -> Config {
    let table = |line: &str| {
        let (name, keys) = line.trim().split_once(' ').unwrap_or((line.trim(), "queue = 'default'"));
        let action =
            if keys.contains("url = ") || keys.contains("worker = ") { "" } else { "command = 'true', " };
        format!("jobs.{name} = {{ {action}{keys} }}\n")
    };
    let text = jobs.lines().map(table).collect::<String>() + "workers.app.command = 'true'";
    Config::parse(&text, Path::new("test.toml"), crate::config::Needs::All).unwrap()
}

pub fn identity(concurrency: usize) -> Arc<Identity> {
    Arc::new(Identity {
        id: NodeId::random(),
        name: "node".into(),
        host: "host".into(),
        concurrency,
        queues: vec![],
        queue_concurrency: Default::default(),
    })
}

/// Tables that no other test uses, on the server that `tests/run` started or in a file in `folder`.
pub fn private_tables(database: TestDatabase, folder: &Path) -> DatabaseSettings {
    let url = match database {
        TestDatabase::Sqlite => "sqlite://test.db".to_owned(),
        TestDatabase::Postgres => std::env::var("CRONCE_TEST_POSTGRES").unwrap(),
        TestDatabase::MySql => std::env::var("CRONCE_TEST_MYSQL").unwrap(),
    };
    DatabaseSettings {
        url: store_url::database(&url, folder, &mut Vec::new()).unwrap(),
        table_prefix: format!("t{:x}_", random_id()),
    }
}

/// Keys that no other test uses, on the Redis that `tests/run` started.
pub fn private_redis() -> Redis {
    let url = RedisUrl::Direct(Secret::new(std::env::var("CRONCE_TEST_REDIS").unwrap()));
    Redis::new(&RedisSettings { url, prefix: format!("t{:x}", random_id()) }).unwrap()
}

pub async fn eventually<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

pub async fn wait_until(what: &str, holds: impl AsyncFn() -> bool) {
    let looking = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    eventually(what, looking).await;
}
