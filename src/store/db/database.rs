//! Runs work on a pooled connection, and repeats it where that is safe.

use super::connect::Connector;
use super::dialect::Dialect;
use super::error::{ErrorKind, Result, StoreError, in_time};
use super::held_gates::HeldGates;
use super::notify::{Announcement, Announcer, PostgresChannel, WakeChannel};
use super::pool::{Pool, PooledConnection};
use super::session::{Session, Shared};
use super::set_aside::SetAside;
use super::sqlite_file::SqliteFile;
use super::transaction::Tx;
use crate::domain::queue::{fair::Turns, wake::Wake};
use crate::domain::{settings::DatabaseSettings, time::Time, uptime::Uptime};
use std::sync::atomic::Ordering::Relaxed;
use std::{sync::Arc, sync::MutexGuard, time::Duration};
use tokio::sync::{Mutex, mpsc};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Enough to lose a few races for a unique key, however short the patience with locks is.
const LEAST_DUPLICATE_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Database {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    /// Queues this process's SQLite writers fairly, which SQLite's own busy loop would not.
    sqlite_writer: Arc<Mutex<()>>,
    /// The limit on each statement, and on the time spent repeating after conflicts.
    timeout: Duration,
    /// For how long work is repeated after it has waited for a lock in vain.
    lock_patience: Duration,
    announcer: Option<Arc<Announcer>>,
}

impl Database {
    /// With `create`, a missing SQLite file is made.
    pub async fn connect(settings: &DatabaseSettings, create: bool) -> Result<Self> {
        let (connector, dialect) = Connector::discover(&settings.url, create).await?;
        Ok(Self {
            shared: Arc::new(Shared {
                dialect,
                prefix: settings.table_prefix.clone(),
                format: Default::default(),
                file: connector.file.clone(),
                set_aside: SetAside::default(),
                held_gates: Default::default(),
                turns: Default::default(),
                node_types: Default::default(),
            }),
            pool: Pool::new(connector),
            sqlite_writer: Arc::default(),
            timeout: TIMEOUT,
            lock_patience: Duration::MAX,
            announcer: None,
        })
    }

    pub fn with_own_connections(&self) -> Self {
        Self { pool: self.pool.another(), ..self.clone() }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub fn with_lock_patience(&self, lock_patience: Duration) -> Self {
        Self { lock_patience, ..self.clone() }
    }

    /// For a batch, whose other members must not wait long for one locked row.
    pub fn impatient(&self) -> Self {
        self.with_lock_patience(Duration::ZERO)
    }

    pub fn announce_commits(
        &mut self,
        by_notify: bool,
    ) -> (WakeChannel, mpsc::UnboundedReceiver<Announcement>) {
        let postgres = self.pool.connector().postgres_options().filter(|_| by_notify);
        let (announcer, committed) = Announcer::new(postgres.map(|options| PostgresChannel {
            name: format!("{}cronce_wake", self.shared.prefix),
            options: options.clone(),
        }));
        let channel = announcer.channel();
        self.announcer = Some(Arc::new(announcer));
        (channel, committed)
    }

    pub fn dialect(&self) -> Dialect {
        self.shared.dialect
    }

    pub fn prefix(&self) -> &str {
        &self.shared.prefix
    }

    pub fn is_sqlite(&self) -> bool {
        self.dialect() == Dialect::Sqlite
    }

    pub fn file(&self) -> Option<&Arc<SqliteFile>> {
        self.shared.file.as_ref()
    }

    pub fn set_aside(&self) -> &SetAside {
        &self.shared.set_aside
    }

    pub fn held_gates(&self) -> &HeldGates {
        &self.shared.held_gates
    }

    pub fn turns(&self) -> MutexGuard<'_, Turns> {
        self.shared.turns()
    }

    pub(super) fn set_format(&self, format: usize) {
        self.shared.format.store(format, Relaxed);
    }

    pub async fn close_idle(&self) {
        self.pool.close_idle().await;
    }

    /// Ends this process's use of the store. SQLite's last connection folds the log into the file and removes
    /// it, so there every connection is waited for.
    pub async fn close(&self) {
        if self.is_sqlite() { self.pool.close_all().await } else { self.pool.close_idle().await }
    }

    pub async fn now(&self) -> Result<Time> {
        self.read(async |db| db.clock().await).await
    }

    /// Runs queries, each on its own. They may be repeated.
    pub async fn read<T>(&self, work: impl AsyncFn(&Session) -> Result<T>) -> Result<T> {
        self.with_retries(async |session| work(&session).await).await
    }

    /// Runs one transaction. It is repeated after a conflict, but never after a commit of unknown fate.
    pub async fn write<T>(&self, work: impl AsyncFn(&Tx) -> Result<T>) -> Result<T> {
        if let Some(reason) = self.file().and_then(|file| file.unwritable.clone()) {
            return Err(StoreError::File(reason));
        }
        // Each pool has one place in SQLite's queue, so that a renewal never waits behind many requests.
        let turns = async { (self.pool.sqlite_turn.lock().await, self.sqlite_writer.lock().await) };
        let _turns = if self.is_sqlite() { Some(in_time(self.timeout, turns).await?) } else { None };
        self.with_retries(async |session| {
            let tx = Tx::begin(session).await?;
            let result = match work(&tx).await {
                Ok(value) => tx.commit().await.map(|wake| (value, wake)),
                Err(error) if error.kind().spares_connection() => tx.rollback().await.and(Err(error)),
                // After any other error the connection is closed, which rolls back too.
                Err(error) => Err(error),
            };
            if let (Err(ErrorKind::DiskFull), Some(file)) =
                (result.as_ref().map_err(StoreError::kind), self.file())
            {
                file.give_up_reserve();
            }
            let (value, wake) = result?;
            self.announce(wake);
            Ok(value)
        })
        .await
    }

    /// Tells the nodes of something that is committed.
    pub fn announce(&self, wake: Wake) {
        if let Some(announcer) = self.announcer.as_ref().filter(|_| !wake.is_empty()) {
            announcer.announce(wake);
        }
    }

    /// Runs writes that are safe to repeat, each on its own, so that a node that freezes between them holds no
    /// row lock. On SQLite they wait their turn like any transaction.
    pub async fn write_each<T>(&self, work: impl AsyncFn(&Session) -> Result<T>) -> Result<T> {
        if self.is_sqlite() { self.write(async |tx| work(tx).await).await } else { self.read(work).await }
    }

    /// Runs statements that commit by themselves and must not be repeated.
    pub async fn write_once<T>(&self, work: impl AsyncFnOnce(&Session) -> Result<T>) -> Result<T> {
        let mut pooled = in_time(self.timeout, self.pool.take()).await??;
        let result = work(&self.session(&pooled)).await;
        pooled.report(result.as_ref().err().is_none_or(|error| error.kind().spares_connection()));
        result
    }

    async fn with_retries<T>(&self, work: impl AsyncFn(Session) -> Result<T>) -> Result<T> {
        let began = Uptime::now();
        loop {
            let mut pooled = in_time(self.timeout, self.pool.take()).await??;
            let result = work(self.session(&pooled)).await;
            let failure = result.as_ref().err().map(StoreError::kind);
            pooled.report(failure.is_none_or(ErrorKind::spares_connection));
            let patience = self.lock_patience.min(self.timeout);
            let is_worth_repeating = match failure {
                Some(ErrorKind::Locked) => began.elapsed() < patience,
                Some(ErrorKind::Duplicate) => began.elapsed() < patience.max(LEAST_DUPLICATE_PATIENCE),
                Some(ErrorKind::Conflict) => began.elapsed() < self.timeout,
                // The server may have closed the connection while it lay idle.
                Some(ErrorKind::Disconnected) => pooled.is_reused(),
                Some(ErrorKind::Refused | ErrorKind::DiskFull | ErrorKind::Other) | None => false,
            };
            if !is_worth_repeating {
                return result;
            }
            drop(pooled);
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..4))).await;
        }
    }

    fn session(&self, pooled: &PooledConnection) -> Session {
        Session::new(self.shared.clone(), pooled.connection(), self.timeout)
    }
}
