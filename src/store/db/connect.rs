//! Opens connections, each set up for a queue.

use super::connection::{Connection, Driver, Kept};
use super::dialect::Dialect;
use super::error::{Result, StoreError, driver_cause};
use super::sqlite_file::SqliteFile;
use crate::domain::{settings::DatabaseUrl, tls, uptime::Uptime};
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection as _, Executor, pool::PoolOptions};
use std::{sync::Arc, time::Duration};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A queue swings between empty and full faster than statistics follow, and a plan made for an empty
/// table is a disaster on a full one. Every statement here is written for an index.
const PLANNER: [(&str, &str); 6] = [
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("jit", "off"),
    ("plan_cache_mode", "force_generic_plan"),
];

/// Ends a statement whose reply a frozen node does not read, since that statement would keep its rows locked.
const FROZEN_READER: (&str, &str) = ("tcp_user_timeout", "3000");

/// Each statement must see what was committed before it, whatever default the database or the role has.
const ISOLATION: (&str, &str) = ("default_transaction_isolation", "read committed");

/// Ends a statement that waits for a lock. It would hold its other rows meanwhile, and might commit long after
/// the node has given up on it.
pub const POSTGRES_LOCK_WAIT: (&str, &str) = ("lock_timeout", "1s");

pub struct Connector {
    /// Set on SQLite.
    pub file: Option<Arc<SqliteFile>>,
    name: String,
    options: DriverOptions,
    discovered: Uptime,
}

enum DriverOptions {
    Sqlite(SqliteConnectOptions),
    Postgres(PgConnectOptions),
    MySql { options: MySqlConnectOptions, is_mariadb: bool },
}

impl Connector {
    /// Connects once, to learn what the server is. With `create`, a missing SQLite file is made.
    ///
    /// Statement logging is turned off throughout: the driver would otherwise log every statement.
    pub async fn discover(url: &DatabaseUrl, create: bool) -> Result<(Self, Dialect)> {
        let name = url.to_string();
        let bad_url = |error| StoreError::BadUrl(driver_cause(&error));
        let mut sqlite_file = None;
        let (options, dialect) = match url {
            DatabaseUrl::Sqlite(path) => {
                let file = sqlite_file.insert(Arc::new(SqliteFile::open(path, create)?));
                // A short busy wait, repeated by the store, polls faster than one long one.
                let options = SqliteConnectOptions::new()
                    .filename(&file.path)
                    .immutable(file.must_stay_untouched())
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(Duration::from_millis(20))
                    .pragma("journal_size_limit", "67108864")
                    .row_buffer_size(1024)
                    .disable_statement_logging();
                (DriverOptions::Sqlite(options), Dialect::Sqlite)
            }
            DatabaseUrl::Postgres(url) => {
                let options: PgConnectOptions = url.expose().parse().map_err(bad_url)?;
                let application = options.get_application_name().unwrap_or("cronce").to_owned();
                let plain = options
                    .application_name(&application)
                    .extra_float_digits(None)
                    .disable_statement_logging();
                let tuned =
                    plain.clone().options(PLANNER).options([FROZEN_READER, POSTGRES_LOCK_WAIT, ISOLATION]);
                // Poolers refuse start-up options.
                let options = match probe(&name, &tuned).await {
                    Err(StoreError::Connect { cause, .. })
                        if cause.contains("option") || cause.contains("parameter") =>
                    {
                        probe(&name, &plain).await.map(|()| plain)?
                    }
                    tried => tried.map(|()| tuned)?,
                };
                (DriverOptions::Postgres(options), Dialect::Postgres)
            }
            DatabaseUrl::MySql(url) => {
                let options: MySqlConnectOptions = url.expose().parse().map_err(bad_url)?;
                let options = options.disable_statement_logging();
                let version: String = reach(&name, async {
                    let mut connection = options.connect().await?;
                    let version = sqlx::query_scalar("SELECT VERSION()").fetch_one(&mut connection).await?;
                    connection.close().await.map(|()| version)
                })
                .await?;
                let is_mariadb = version.contains("MariaDB");
                (
                    DriverOptions::MySql { options, is_mariadb },
                    Dialect::MySql { skips_locked: !version.starts_with("5.") },
                )
            }
        };
        let connector = Self { file: sqlite_file, name, options, discovered: Uptime::now() };
        if dialect == Dialect::Sqlite {
            connector.probe().await?;
        }
        Ok((connector, dialect))
    }

    /// Tries one connection, and fails at once with the cause. sqlx's pool would hide that and keep trying.
    pub async fn probe(&self) -> Result<()> {
        if let Some(file) = &self.file {
            file.check_in_place().await?;
        }
        match &self.options {
            DriverOptions::Sqlite(options) => probe(&self.name, options).await,
            DriverOptions::Postgres(options) => probe(&self.name, options).await,
            DriverOptions::MySql { options, .. } => probe(&self.name, options).await,
        }
    }

    /// One connection, opened at its first use.
    pub fn connect(&self) -> Connection {
        Connection::new(match &self.options {
            DriverOptions::Sqlite(options) => {
                Driver::Sqlite(Kept::new(single_connection().connect_lazy_with(options.clone())))
            }
            DriverOptions::Postgres(options) => {
                Driver::Postgres(Kept::new(single_connection().connect_lazy_with(options.clone())))
            }
            DriverOptions::MySql { options, is_mariadb } => {
                // Ends the transaction of a frozen node. MySQL has only the limit on any idle connection.
                let idle = if *is_mariadb { "idle_transaction_timeout = 3" } else { "wait_timeout = 3" };
                let setup = format!(
                    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
                     SET autocommit = 1, innodb_lock_wait_timeout = 1, lock_wait_timeout = 1,
                     net_write_timeout = 3, {idle}"
                );
                let pool = single_connection::<sqlx::MySql>().after_connect(move |connection, _| {
                    let setup = sqlx::AssertSqlSafe(setup.clone());
                    Box::pin(async move { connection.execute(setup).await.map(drop) })
                });
                Driver::MySql(Kept::new(pool.connect_lazy_with(options.clone())))
            }
        })
    }

    /// How long an unused connection is worth keeping.
    pub fn idle_limit(&self) -> Duration {
        Duration::from_secs(if self.is_often_reopened() { 2 } else { 60 })
    }

    /// Whether a new connection is worth a `probe` first. It is not just after `discover`, which made one, nor
    /// where connections are reopened every few seconds.
    pub fn needs_probe(&self) -> bool {
        self.discovered.elapsed() > Duration::from_secs(1) && !self.is_often_reopened()
    }

    /// MySQL closes a connection that is idle for three seconds: see `connect`.
    fn is_often_reopened(&self) -> bool {
        matches!(self.options, DriverOptions::MySql { is_mariadb: false, .. })
    }

    pub fn postgres_options(&self) -> Option<&PgConnectOptions> {
        match &self.options {
            DriverOptions::Postgres(options) => Some(options),
            _ => None,
        }
    }
}

/// sea-orm and sqlx work on pools, so each connection is wrapped in a pool of one.
pub fn single_connection<D: sqlx::Database>() -> PoolOptions<D> {
    PoolOptions::new()
        .max_connections(1)
        .test_before_acquire(false)
        .acquire_timeout(CONNECT_TIMEOUT)
        .idle_timeout(None)
        .max_lifetime(None)
}

async fn probe<O: ConnectOptions<Connection: Sized>>(name: &str, options: &O) -> Result<()> {
    reach(name, async { options.connect().await?.close().await }).await
}

async fn reach<T>(name: &str, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let cause = match tokio::time::timeout(CONNECT_TIMEOUT, work).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => tls::explain(driver_cause(&error), &tls::Fixes::DATABASE),
        Err(_) => format!("no answer within {CONNECT_TIMEOUT:?}"),
    };
    Err(StoreError::Connect { database: name.to_owned(), cause })
}
