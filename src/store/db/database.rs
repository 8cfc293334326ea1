//! Runs work on a pooled connection, and repeats it where that is safe.

use super::connect::Connector;
use super::dialect::Dialect;
use super::error::{ErrorKind, Result, StoreError, in_time};
use super::notify::{Announcement, Announcer, PostgresChannel, WakeChannel};
use super::pool::{Pool, PooledConnection};
use super::session::{Session, Shared};
use super::transaction::Tx;
use crate::domain::{settings::DatabaseSettings, time::Time, uptime::Uptime};
use std::{sync::Arc, time::Duration};
use tokio::sync::{Mutex, mpsc};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Database {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    /// Queues this process's SQLite writers fairly, which SQLite's own busy loop would not.
    sqlite_writer: Arc<Mutex<()>>,
    /// The limit on each statement, and on the time spent repeating after conflicts.
    timeout: Duration,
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
                node_types: Default::default(),
            }),
            pool: Arc::new(Pool::new(Arc::new(connector))),
            sqlite_writer: Arc::default(),
            timeout: TIMEOUT,
            announcer: None,
        })
    }

    pub fn with_own_connections(&self) -> Self {
        Self { pool: Arc::new(self.pool.another()), ..self.clone() }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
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

    pub async fn close(&self) {
        self.pool.close().await;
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
        // Each pool has one place in SQLite's queue, so that a renewal never waits behind many requests.
        let turns = async { (self.pool.sqlite_turn.lock().await, self.sqlite_writer.lock().await) };
        let _turns = if self.is_sqlite() { Some(in_time(self.timeout, turns).await?) } else { None };
        self.with_retries(async |session| {
            let mut tx = Tx::begin(session).await?;
            let result = match work(&tx).await {
                Ok(value) => tx.commit(self.announcer.as_deref()).await.map(|()| value),
                Err(error) => Err(error),
            };
            // After any other error the connection is closed, which rolls back too.
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
                tx.rollback().await?;
            }
            result
        })
        .await
    }

    /// Runs writes that are safe to repeat, each on its own, so that a node that freezes between them holds no
    /// row lock. On SQLite they wait their turn like any transaction.
    pub async fn write_each<T>(&self, work: impl AsyncFn(&Session) -> Result<T>) -> Result<T> {
        if self.is_sqlite() { self.write(async |tx| work(tx).await).await } else { self.read(work).await }
    }

    /// Runs statements that commit by themselves and must not be repeated.
    pub async fn write_once<T>(&self, work: impl AsyncFnOnce(&Session) -> Result<T>) -> Result<T> {
        let mut pooled = in_time(self.timeout, self.pool.take(true)).await??;
        let result = work(&self.session(&pooled)).await;
        pooled.report(result.is_ok());
        result
    }

    async fn with_retries<T>(&self, work: impl AsyncFn(Session) -> Result<T>) -> Result<T> {
        let began = Uptime::now();
        loop {
            let mut pooled = in_time(self.timeout, self.pool.take(false)).await??;
            let result = work(self.session(&pooled)).await;
            let failure = result.as_ref().err().map(StoreError::kind);
            pooled.report(failure.is_none_or(|kind| kind == ErrorKind::Conflict));
            let is_worth_repeating = match failure {
                Some(ErrorKind::Conflict) => began.elapsed() < self.timeout,
                // The server may have closed the connection while it lay idle.
                Some(ErrorKind::Disconnected) => pooled.is_reused(),
                Some(ErrorKind::Other) | None => false,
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
