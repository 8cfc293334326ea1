//! A small pool that reuses a connection only after work on it has ended cleanly.
//!
//! sqlx's own pool takes back a connection whose future was dropped inside a transaction, or whose server
//! has turned read-only. On MySQL the first loses acknowledged writes: they join the transaction that was left
//! open, and vanish with it.

use super::{connect::Connector, connection::Connection, error::Result};
use crate::domain::uptime::Uptime;
use sea_orm::DbErr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};

/// One for each activity of the actors, so that none waits behind others that hang on a lock.
const CONNECTIONS: usize = 8;
/// How long [`Pool::close_all`] waits for work that is under way.
const CLOSE_WITHIN: Duration = Duration::from_secs(2);

pub struct Pool {
    connector: Arc<Connector>,
    /// All of this process's pools for the database.
    family: Arc<Mutex<Vec<Weak<Pool>>>>,
    /// Each with the time of its last use. The most recent is last.
    idle: Mutex<Vec<(Uptime, Arc<Connection>)>>,
    permits: Semaphore,
    last_failed: AtomicBool,
    /// Held by the one caller of this pool that writes to SQLite or is next in line to.
    pub sqlite_turn: tokio::sync::Mutex<()>,
}

pub struct PooledConnection<'a> {
    pool: &'a Pool,
    connection: Arc<Connection>,
    is_reused: bool,
    is_clean: bool,
    _permit: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(connector: Connector) -> Arc<Self> {
        Self::in_family(Arc::new(connector), Arc::default())
    }

    /// An empty pool for the same database.
    pub fn another(&self) -> Arc<Self> {
        Self::in_family(self.connector.clone(), self.family.clone())
    }

    fn in_family(connector: Arc<Connector>, family: Arc<Mutex<Vec<Weak<Self>>>>) -> Arc<Self> {
        let pool = Arc::new(Self {
            connector,
            family: family.clone(),
            idle: Mutex::default(),
            permits: Semaphore::new(CONNECTIONS),
            last_failed: false.into(),
            sqlite_turn: Default::default(),
        });
        let mut members = family.lock().unwrap_or_else(PoisonError::into_inner);
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&pool));
        pool
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    pub async fn take(&self) -> Result<PooledConnection<'_>> {
        let permit = self.permits.acquire().await.map_err(|closed| DbErr::Custom(closed.to_string()))?;
        let reused = {
            let mut idle = self.idle();
            let stale = idle.partition_point(|(since, _)| since.elapsed() > self.connector.idle_limit());
            for (_, connection) in idle.drain(..stale) {
                discard(connection);
            }
            idle.pop()
        };
        if reused.is_none() && (self.last_failed.load(Relaxed) || self.connector.needs_probe()) {
            self.connector.probe().await?;
        }
        let is_reused = reused.is_some();
        let connection =
            reused.map_or_else(|| Arc::new(self.connector.connect()), |(_, connection)| connection);
        Ok(PooledConnection { pool: self, connection, is_reused, is_clean: false, _permit: permit })
    }

    /// Closes every pool of the family for good. Work that asks for a connection afterwards waits for ever,
    /// since the process is about to exit and an error would only be logged.
    pub async fn close_all(&self) {
        let family = self.family.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for pool in family.iter().filter_map(Weak::upgrade) {
            let all_permits =
                tokio::time::timeout(CLOSE_WITHIN, pool.permits.acquire_many(CONNECTIONS as u32));
            std::mem::forget(all_permits.await);
            pool.close_idle().await;
        }
    }

    pub async fn close_idle(&self) {
        let idle = std::mem::take(&mut *self.idle());
        futures_util::future::join_all(idle.into_iter().map(|(_, connection)| close(connection))).await;
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Uptime, Arc<Connection>)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PooledConnection<'_> {
    pub fn connection(&self) -> Arc<Connection> {
        self.connection.clone()
    }

    pub fn is_reused(&self) -> bool {
        self.is_reused
    }

    /// Says whether the work ended cleanly. If not, the idle connections go too, since what broke this one has
    /// likely broken them.
    pub fn report(&mut self, is_clean: bool) {
        self.is_clean = is_clean;
        self.pool.last_failed.store(!is_clean, Relaxed);
        if !is_clean {
            for (_, connection) in self.pool.idle().drain(..) {
                discard(connection);
            }
        }
    }
}

impl Drop for PooledConnection<'_> {
    fn drop(&mut self) {
        if self.is_clean && !self.connection.is_in_transaction() {
            self.pool.idle().push((Uptime::now(), self.connection()));
        } else {
            discard(self.connection());
        }
    }
}

fn discard(connection: Arc<Connection>) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(close(connection));
    }
}

/// Closing a connection properly spares the server's log a warning, but that is not worth a long wait.
async fn close(connection: Arc<Connection>) {
    let _ = tokio::time::timeout(Duration::from_millis(500), connection.close()).await;
}
