//! All SQL. The database is the truth: each change of state is one transaction here.

mod admit;
mod claim;
mod connect;
mod control;
mod dialect;
mod enqueue;
mod error;
mod finish;
mod gated_claim;
mod gates;
mod lanes;
mod leases;
mod lines;
mod nodes;
mod overlap;
mod peek;
mod prune;
mod recover;
mod rows;
mod schema;
mod session;
mod sql;
mod stats;
mod survey;
#[cfg(test)]
mod tests;
mod ticks;
mod types;
mod views;
mod wakes;

pub use claim::{Claimer, Exchanged};
pub use control::Changed;
pub use enqueue::Enqueued;
pub use error::StoreError;
pub use gated_claim::{Bid, Passed};
pub use leases::LockRequest;
pub use nodes::Registration;
pub use peek::{Candidate, Plan};
pub use prune::Expired;
pub use recover::Chores;
pub use schema::Tables;
pub use stats::{Bucket, HeldLock, Tally};
pub use ticks::Fired;
pub use types::Quiet;
pub use views::Payloads;
pub use wakes::Announcement;

use crate::domain::settings::DatabaseSettings;
use crate::domain::{lease::Uptime, time::Time};
use connect::Connector;
use dialect::Dialect;
use error::Fault;
use lanes::Lanes;
use session::{Session, Tx};
use std::{sync::Arc, time::Duration};

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    lanes: Arc<Lanes>,
    timeout: Duration,
    announcer: Option<wakes::Announcer>,
    id: i64,
}

struct Shared {
    dialect: Dialect,
    prefix: String,
    /// Queues this process's SQLite writers fairly, which SQLite's own busy loop would not.
    sqlite_writer: tokio::sync::Mutex<()>,
    manifests: nodes::ManifestCache,
}

impl Store {
    pub async fn open(settings: &DatabaseSettings, tables: Tables) -> Result<Self> {
        let (connector, dialect) = Connector::discover(&settings.url, tables != Tables::Require).await?;
        let shared = Shared {
            dialect,
            prefix: settings.table_prefix.clone(),
            sqlite_writer: Default::default(),
            manifests: Default::default(),
        };
        let lanes = Arc::new(Lanes::new(Arc::new(connector)));
        let mut store = Self { shared: Arc::new(shared), lanes, timeout: TIMEOUT, announcer: None, id: 0 };
        store.id = store.prepare_tables(tables).await?;
        Ok(store)
    }

    /// The same store on connections of its own. A socket belongs to the runtime that opened it, so each
    /// thread needs its own; and renewals must not queue behind other work.
    pub fn with_own_connections(&self) -> Self {
        Self { lanes: Arc::new(self.lanes.another()), ..self.clone() }
    }

    /// The same store, with another limit on each statement.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Random, and made with the tables: it tells this store from any other.
    pub fn id(&self) -> i64 {
        self.id
    }

    pub fn is_sqlite(&self) -> bool {
        self.shared.dialect == Dialect::Sqlite
    }

    pub async fn close(&self) {
        self.lanes.close().await;
    }

    pub async fn now(&self) -> Result<Time> {
        self.read(async |db| db.clock().await).await
    }

    /// Runs statements that are safe to repeat, each on its own.
    async fn read<T>(&self, work: impl AsyncFn(&Session) -> Result<T>) -> Result<T> {
        self.retrying(async |session| work(&session).await).await
    }

    /// Runs writes that are safe to repeat, without a transaction in which a frozen node could hold locks.
    async fn touch<T>(&self, work: impl AsyncFn(&Session) -> Result<T>) -> Result<T> {
        if self.is_sqlite() { self.write(async |tx| work(tx).await).await } else { self.read(work).await }
    }

    /// Runs one transaction. It is repeated after a conflict, but never after a commit of unknown fate.
    async fn write<T>(&self, work: impl AsyncFn(&Tx) -> Result<T>) -> Result<T> {
        // One waiter for each pool, so that a renewal never queues behind a crowd of requests.
        let turns = async { (self.lanes.sqlite_turn.lock().await, self.shared.sqlite_writer.lock().await) };
        let _turn = match self.is_sqlite() {
            true => Some(self.in_time(turns).await?),
            false => None,
        };
        self.retrying(async |session| {
            let tx = session.begin().await?;
            let prepared = async {
                let value = work(&tx).await?;
                tx.prepare_commit().await.map(|()| value)
            };
            match prepared.await {
                Ok(value) => tx.commit().await.map(|()| value),
                Err(error) if error.fault() == Fault::Conflict => tx.rollback().await.and(Err(error)),
                Err(error) => Err(error),
            }
        })
        .await
    }

    async fn retrying<T>(&self, work: impl AsyncFn(Session) -> Result<T>) -> Result<T> {
        let began = Uptime::now();
        loop {
            let mut lane = self.in_time(self.lanes.take(false)).await??;
            let result = work(Session::new(self, lane.connection())).await;
            let fault = result.as_ref().err().map(StoreError::fault);
            lane.settle(fault.is_none_or(|fault| fault == Fault::Conflict));
            let again = match fault {
                Some(Fault::Conflict) => began.elapsed() < self.timeout,
                // The server may have closed the connection while it lay idle.
                Some(Fault::Disconnected) => lane.is_reused(),
                _ => false,
            };
            if !again {
                return result;
            }
            drop(lane);
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..4))).await;
        }
    }

    /// Runs a statement that must not be repeated, and commits by itself.
    async fn once<T>(&self, work: impl AsyncFnOnce(&Session) -> Result<T>) -> Result<T> {
        let mut lane = self.in_time(self.lanes.take(true)).await??;
        let result = work(&Session::new(self, lane.connection())).await;
        lane.settle(result.is_ok());
        result
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::time::timeout(self.timeout, work).await.map_err(|_| StoreError::Timeout(self.timeout))
    }
}
