//! The store, and the part of it that each of its users gets. A part's methods stand beside their queries.

use super::db::database::Database;
use super::db::disk::check_room_for_jobs;
use super::db::error::Result;
use super::db::migrate::{Tables, prepare_tables};
use super::db::notify::{Announcement, WakeChannel};
use crate::domain::queue::{head::Head, wake::Wake};
use crate::domain::{settings::DatabaseSettings, time::Time};
use std::time::Duration;
use tokio::sync::mpsc;

/// An open store, for the code that wires a process together.
#[derive(Clone)]
pub struct Store {
    pub(super) db: Database,
    id: i64,
}

/// Finds, admits and claims jobs, and saves their results.
#[derive(Clone)]
pub struct DispatcherStore {
    pub(super) db: Database,
}

/// Registers the node and its types, and fires ticks.
#[derive(Clone)]
pub struct SchedulerStore {
    pub(super) db: Database,
}

/// Saves the output of running attempts, and looks for cancels.
#[derive(Clone)]
pub struct WorkerStore {
    pub(super) db: Database,
}

/// Takes, renews and ends leases, for the LockKeeper and for whoever clears up after a dead node.
#[derive(Clone)]
pub struct LockStore {
    pub(super) db: Database,
}

/// Recovers lost attempts, prunes history, and raises overdue alerts.
#[derive(Clone)]
pub struct ReaperStore {
    pub(super) db: Database,
}

/// What producers and operators can read and do.
#[derive(Clone)]
pub struct OpsStore {
    pub(super) db: Database,
}

impl Store {
    pub async fn open(settings: &DatabaseSettings, tables: Tables) -> Result<Self> {
        let db = Database::connect(settings, tables != Tables::Require).await?;
        let id = prepare_tables(&db, tables).await?;
        Ok(Self { db, id })
    }

    /// Random, and made with the tables, so that it tells this store from any other.
    pub fn id(&self) -> i64 {
        self.id
    }

    pub fn is_sqlite(&self) -> bool {
        self.db.is_sqlite()
    }

    pub async fn now(&self) -> Result<Time> {
        self.db.now().await
    }

    /// From now on, the wakes of this process's commits go to the receiver. With `by_notify` the channel
    /// carries wakes between nodes, if the database is PostgreSQL.
    pub fn announce_commits(
        &mut self,
        by_notify: bool,
    ) -> (WakeChannel, mpsc::UnboundedReceiver<Announcement>) {
        self.db.announce_commits(by_notify)
    }

    /// Sends a wake to the other nodes, if `channel` carries wakes.
    pub async fn notify(&self, channel: &WakeChannel, announcement: &Announcement) -> Result<()> {
        let Some(notification) = channel.notification(announcement) else { return Ok(()) };
        self.db.read(async |db| db.execute(&notification).await.map(drop)).await
    }

    /// What an operator should hear at a node's start.
    pub async fn warnings(&self) -> Result<Vec<String>> {
        self.db.warnings().await
    }

    /// Nothing in this process can use the store afterwards.
    pub async fn close(&self) {
        self.db.close().await;
    }

    pub fn for_dispatcher(&self) -> DispatcherStore {
        DispatcherStore { db: self.db.clone() }
    }

    pub fn for_scheduler(&self) -> SchedulerStore {
        SchedulerStore { db: self.db.clone() }
    }

    pub fn for_worker(&self) -> WorkerStore {
        WorkerStore { db: self.db.clone() }
    }

    pub fn for_locks(&self) -> LockStore {
        LockStore { db: self.db.clone() }
    }

    pub fn for_reaper(&self) -> ReaperStore {
        ReaperStore { db: self.db.clone() }
    }

    pub fn for_ops(&self) -> OpsStore {
        OpsStore { db: self.db.clone() }
    }
}

impl DispatcherStore {
    /// Tells all nodes of jobs that are in the queue already.
    pub fn announce(&self, heads: Vec<Head>) {
        self.db.announce(Wake { heads, ..Wake::default() });
    }
}

impl SchedulerStore {
    pub async fn now(&self) -> Result<Time> {
        self.db.now().await
    }
}

impl ReaperStore {
    /// On SQLite, holds back disk space for pruning, and fails if the disk is too full for new jobs.
    pub async fn look_after_disk(&self) -> Result<()> {
        let Some(file) = self.db.file() else { return Ok(()) };
        file.keep_reserve().await?;
        self.db.read(check_room_for_jobs).await
    }
}

impl LockStore {
    pub fn is_sqlite(&self) -> bool {
        self.db.is_sqlite()
    }

    /// A renewal must not queue behind other work, nor behind an earlier renewal that hangs.
    pub fn with_own_connections(&self) -> Self {
        Self { db: self.db.with_own_connections() }
    }

    /// With another limit on each statement.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { db: self.db.with_timeout(timeout) }
    }

    pub async fn close(&self) {
        self.db.close().await;
    }
}

impl OpsStore {
    pub async fn now(&self) -> Result<Time> {
        self.db.now().await
    }

    pub fn for_locks(&self) -> LockStore {
        LockStore { db: self.db.clone() }
    }

    /// For a commit that several requests share, which must not wait long for a row that one of them needs.
    pub fn impatient(&self) -> Self {
        Self { db: self.db.impatient() }
    }

    /// A socket belongs to the runtime that opened it, so each thread needs connections of its own.
    pub fn with_own_connections(&self) -> Self {
        Self { db: self.db.with_own_connections() }
    }

    /// With another limit on each statement.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { db: self.db.with_timeout(timeout) }
    }
}
