//! A small pool that reuses a connection only after work on it has ended cleanly.
//!
//! sqlx's own pool takes back a connection whose future was dropped inside a transaction, or whose server
//! has turned read-only. On MySQL the first loses acknowledged writes.

use super::{Result, connect::Connector};
use crate::domain::lease::Uptime;
use sea_orm::{DatabaseConnection, DbBackend, DbErr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};

const CONNECTIONS: usize = 6;

pub struct Lanes {
    connector: Arc<Connector>,
    /// The most recently used is last.
    idle: Mutex<Vec<(Uptime, DatabaseConnection)>>,
    permits: Semaphore,
    last_failed: AtomicBool,
    pub sqlite_turn: tokio::sync::Mutex<()>,
}

pub struct Lane<'a> {
    lanes: &'a Lanes,
    connection: DatabaseConnection,
    is_reused: bool,
    is_clean: bool,
    _permit: SemaphorePermit<'a>,
}

impl Lanes {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self {
            connector,
            idle: Mutex::default(),
            permits: Semaphore::new(CONNECTIONS),
            last_failed: false.into(),
            sqlite_turn: Default::default(),
        }
    }

    pub fn another(&self) -> Self {
        Self::new(self.connector.clone())
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// With `is_busy`, it is worth opening a second connection to take turns with.
    pub async fn take(&self, is_busy: bool) -> Result<Lane<'_>> {
        let permit = self.permits.acquire().await.map_err(|closed| DbErr::Custom(closed.to_string()))?;
        let reused = {
            let mut idle = self.idle();
            let stale = idle.partition_point(|(since, _)| since.elapsed() > self.connector.idle_limit());
            idle.drain(..stale).for_each(|(_, connection)| discard(connection));
            // sqlx pings a connection after each use. With two at hand, nobody waits for that.
            let at = idle.iter().rposition(|(_, connection)| is_at_rest(connection));
            at.or(idle.len().checked_sub(if is_busy { 2 } else { 1 })).map(|at| idle.remove(at))
        };
        if reused.is_none() && (self.last_failed.load(Relaxed) || self.connector.needs_probe()) {
            self.connector.probe().await?;
        }
        let is_reused = reused.is_some();
        let connection = reused.map_or_else(|| self.connector.connect(), |(_, connection)| connection);
        Ok(Lane { lanes: self, connection, is_reused, is_clean: false, _permit: permit })
    }

    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle());
        futures_util::future::join_all(idle.into_iter().map(|(_, connection)| close(connection))).await;
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Uptime, DatabaseConnection)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lane<'_> {
    pub fn connection(&self) -> DatabaseConnection {
        self.connection.clone()
    }

    pub fn is_reused(&self) -> bool {
        self.is_reused
    }

    /// Says how the work ended. What broke one connection has likely broken the idle ones.
    pub fn settle(&mut self, is_clean: bool) {
        self.is_clean = is_clean;
        self.lanes.last_failed.store(!is_clean, Relaxed);
        if !is_clean {
            self.lanes.idle().drain(..).for_each(|(_, connection)| discard(connection));
        }
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        if self.is_clean {
            self.lanes.idle().push((Uptime::now(), self.connection()));
        } else {
            discard(self.connection());
        }
    }
}

fn is_at_rest(connection: &DatabaseConnection) -> bool {
    match connection.get_database_backend() {
        DbBackend::Postgres => connection.get_postgres_connection_pool().num_idle() > 0,
        DbBackend::MySql => connection.get_mysql_connection_pool().num_idle() > 0,
        // Each SQLite connection has its own cache, which another's write empties.
        _ => true,
    }
}

fn discard(connection: DatabaseConnection) {
    // Calling `close` marks the pool closed at once, so that sqlx does not wait on a dead socket to test it.
    match connection.get_database_backend() {
        DbBackend::Postgres => drop(connection.get_postgres_connection_pool().close()),
        DbBackend::MySql => drop(connection.get_mysql_connection_pool().close()),
        _ => drop(connection.get_sqlite_connection_pool().close()),
    }
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(close(connection));
    }
}

/// A goodbye spares the server's log a warning. It is not worth a long wait.
async fn close(connection: DatabaseConnection) {
    let _ = tokio::time::timeout(Duration::from_millis(500), connection.close()).await;
}
