//! Tells nodes of new work once it is committed.

use super::connect::single_connection;
use super::connection::from_driver;
use super::error::Result;
use crate::domain::{ids::random_id, queue::wake::Wake};
use sea_orm::sea_query::{Func, Query, SelectStatement};
use serde::{Deserialize, Serialize};
use sqlx::postgres::{PgConnectOptions, PgListener};
use tokio::sync::mpsc;

/// A wake, with the process that it came from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Announcement {
    origin: i64,
    pub wake: Wake,
}

impl Announcement {
    pub fn encode(&self) -> String {
        let message = Self { origin: self.origin, wake: self.wake.to_message() };
        serde_json::to_string(&message).unwrap_or_default()
    }
}

/// A channel for `NOTIFY`, and the server that it is on.
#[derive(Clone)]
pub struct PostgresChannel {
    pub name: String,
    pub options: PgConnectOptions,
}

/// The sending side, which each commit uses.
#[derive(Clone)]
pub struct Announcer {
    channel: WakeChannel,
    committed: mpsc::UnboundedSender<Announcement>,
}

/// The receiving side.
#[derive(Clone)]
pub struct WakeChannel {
    /// Names this process, so that it can ignore the echo of its own wakes.
    origin: i64,
    postgres: Option<PostgresChannel>,
}

impl Announcer {
    /// The receiver gets the wake of each commit.
    pub fn new(postgres: Option<PostgresChannel>) -> (Self, mpsc::UnboundedReceiver<Announcement>) {
        let (committed, receiver) = mpsc::unbounded_channel();
        (Self { channel: WakeChannel { origin: random_id(), postgres }, committed }, receiver)
    }

    pub fn channel(&self) -> WakeChannel {
        self.channel.clone()
    }

    pub fn announce(&self, wake: Wake) {
        // Nobody may be listening any more, which is no loss.
        let _ = self.committed.send(Announcement { origin: self.channel.origin, wake });
    }
}

impl WakeChannel {
    /// Whether the database itself carries wakes between nodes.
    pub fn uses_notify(&self) -> bool {
        self.postgres.is_some()
    }

    /// The statement that sends a wake to the other nodes. It follows the commit: inside a transaction it would cost
    /// that a round trip, and make all commits that notify wait for the disk one after another.
    pub(in crate::store) fn notification(&self, announcement: &Announcement) -> Option<SelectStatement> {
        let notify = Func::cust("pg_notify").arg(&self.postgres.as_ref()?.name).arg(announcement.encode());
        Some(Query::select().expr(notify).take())
    }

    /// The wake in a message, unless it is this process's own. Any other text asks for a poll.
    pub fn decode(&self, message: &str) -> Option<Wake> {
        match serde_json::from_str::<Announcement>(message) {
            Ok(announcement) => {
                (announcement.origin != self.origin).then(|| Wake::from_message(announcement.wake))
            }
            Err(_) => Some(Wake::poll()),
        }
    }

    /// Passes on PostgreSQL's notifications until the connection breaks.
    pub async fn listen(&self, woken: impl Fn(Wake)) -> Result<()> {
        let Some(postgres) = &self.postgres else { return Ok(()) };
        let listening = async {
            let pool = single_connection().connect_lazy_with(postgres.options.clone());
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.listen(&postgres.name).await?;
            // Wakes may have been missed while nobody listened.
            woken(Wake::poll());
            while let Some(notification) = listener.try_recv().await? {
                if let Some(wake) = self.decode(notification.payload()) {
                    woken(wake);
                }
            }
            Ok(())
        };
        listening.await.map_err(|error: sqlx::Error| from_driver(error).into())
    }
}
