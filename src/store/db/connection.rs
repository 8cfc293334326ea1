//! One connection, which runs the statements that sea-orm has built.
//!
//! sea-orm's own executor takes a connection from a pool for each statement, and the pool pings it each time it comes
//! back. It also spends a round trip on `BEGIN` alone. Both show in every job's latency, so the connection is kept here.

use sea_orm::sea_query::Values;
use sea_orm::{DatabaseConnection, DbErr, ExecResult, QueryResult, RuntimeErr, Statement};
use sea_query_sqlx::SqlxValues;
use sqlx::{AssertSqlSafe, Database, Executor, MySql, Pool, Postgres, Sqlite, pool::PoolConnection};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::sync::Mutex;

pub struct Connection {
    driver: Mutex<Driver>,
    /// Set from before a transaction begins until it has surely ended.
    in_transaction: AtomicBool,
}

pub enum Driver {
    Sqlite(Kept<Sqlite>),
    Postgres(Kept<Postgres>),
    MySql(Kept<MySql>),
}

/// The connection of a pool of one. The pool opens it, and lends it to sea-orm for migrations.
pub struct Kept<D: Database> {
    pool: Pool<D>,
    taken: Option<PoolConnection<D>>,
}

/// The three drivers have the same methods, but their types differ.
macro_rules! on_any_driver {
    ($connection:expr, $kept:ident => $work:expr) => {
        match &mut *$connection.driver.lock().await {
            Driver::Sqlite($kept) => $work,
            Driver::Postgres($kept) => $work,
            Driver::MySql($kept) => $work,
        }
    };
}

impl Connection {
    pub fn new(driver: Driver) -> Self {
        Self { driver: Mutex::new(driver), in_transaction: false.into() }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.in_transaction.load(Relaxed)
    }

    pub fn set_in_transaction(&self, in_transaction: bool) {
        self.in_transaction.store(in_transaction, Relaxed);
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let (sql, values) = split(statement);
        on_any_driver!(self, kept => {
            let rows = kept.get().await?.fetch_all(sqlx::query_with(sql, values)).await;
            Ok(rows.map_err(from_driver)?.into_iter().map(Into::into).collect())
        })
    }

    pub async fn execute(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let (sql, values) = split(statement);
        on_any_driver!(self, kept => {
            let done = kept.get().await?.execute(sqlx::query_with(sql, values)).await;
            Ok(done.map_err(from_driver)?.into())
        })
    }

    /// Runs any number of statements that have no values, in one round trip.
    pub async fn query_unprepared(&self, sql: &str) -> Result<Vec<QueryResult>, DbErr> {
        on_any_driver!(self, kept => {
            let rows = kept.get().await?.fetch_all(AssertSqlSafe(sql)).await;
            Ok(rows.map_err(from_driver)?.into_iter().map(Into::into).collect())
        })
    }

    /// The same connection for sea-orm's use, in its transaction if it has one.
    pub async fn lend(&self) -> DatabaseConnection {
        on_any_driver!(self, kept => {
            kept.taken = None;
            kept.pool.clone().into()
        })
    }

    pub async fn close(&self) {
        on_any_driver!(self, kept => {
            if let Some(taken) = kept.taken.take() {
                // A connection that cannot say goodbye is dropped all the same.
                let _ = taken.close().await;
            }
            kept.pool.close().await;
        })
    }
}

impl<D: Database> Kept<D> {
    pub fn new(pool: Pool<D>) -> Self {
        Self { pool, taken: None }
    }

    async fn get(&mut self) -> Result<&mut D::Connection, DbErr> {
        let taken = match self.taken.take() {
            Some(taken) => taken,
            None => self.pool.acquire().await.map_err(from_driver)?,
        };
        Ok(self.taken.insert(taken))
    }
}

impl<D: Database> Drop for Kept<D> {
    /// Otherwise the pool would take the connection back, and wait on its socket to test it.
    fn drop(&mut self) {
        drop(self.taken.take().map(PoolConnection::detach));
    }
}

fn split(statement: Statement) -> (AssertSqlSafe<String>, SqlxValues) {
    (AssertSqlSafe(statement.sql), SqlxValues(statement.values.unwrap_or(Values(Vec::new()))))
}

pub fn from_driver(error: sqlx::Error) -> DbErr {
    DbErr::Query(RuntimeErr::SqlxError(error.into()))
}
