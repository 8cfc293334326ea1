//! Tells nodes of new work once it is committed.

use super::session::Tx;
use super::{Result, Store, dialect::Dialect, sql::sql};
use crate::domain::frontier::{Head, Rank, Wake};
use crate::domain::{ids::random_id, state::Stage};
use sea_orm::{DbErr, RuntimeErr};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgListener;
use tokio::sync::mpsc;

#[derive(Clone)]
pub(super) struct Announcer {
    origin: i64,
    by_notify: bool,
    committed: mpsc::UnboundedSender<Announcement>,
}

/// A wake, with the process that it came from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Announcement {
    pub origin: i64,
    pub wake: Wake,
}

impl Announcement {
    pub fn encode(&self) -> String {
        let brief = Self { origin: self.origin, wake: self.wake.abridged() };
        serde_json::to_string(&brief).unwrap_or_default()
    }
}

impl Store {
    /// From now on, the wakes of this store's commits go to the receiver, and with `by_notify` to PostgreSQL's
    /// listeners too.
    pub fn announcements(&mut self, by_notify: bool) -> mpsc::UnboundedReceiver<Announcement> {
        let (committed, receiver) = mpsc::unbounded_channel();
        let by_notify = by_notify && self.shared.dialect == Dialect::Postgres;
        self.announcer = Some(Announcer { origin: random_id(), by_notify, committed });
        receiver
    }

    pub fn notifies(&self) -> bool {
        self.announcer.as_ref().is_some_and(|announcer| announcer.by_notify)
    }

    /// The wake in a message, unless it is this process's own echo. Any other text asks for a survey.
    pub fn decode_wake(&self, message: &str) -> Option<Wake> {
        let Ok(Announcement { origin, wake }) = serde_json::from_str(message) else {
            return Some(Wake::survey());
        };
        self.announcer.as_ref().is_none_or(|announcer| announcer.origin != origin).then_some(wake)
    }

    /// Passes on PostgreSQL's notifications until the connection breaks.
    pub async fn listen(&self, woken: impl Fn(Wake)) -> Result<()> {
        let Some(pool) = self.lanes.connector().postgres_pool() else { return Ok(()) };
        let listening = async {
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.listen(&self.channel()).await?;
            woken(Wake::survey());
            while let Some(notification) = listener.try_recv().await? {
                self.decode_wake(notification.payload()).into_iter().for_each(&woken);
            }
            Ok(())
        };
        listening.await.map_err(|error: sqlx::Error| DbErr::Conn(RuntimeErr::SqlxError(error.into())).into())
    }

    pub(super) fn announce(&self, wake: Wake) {
        if let Some(announcer) = self.announcer.as_ref().filter(|_| !wake.is_empty()) {
            // Nobody may be listening any more, which is no loss.
            let _ = announcer.committed.send(Announcement { origin: announcer.origin, wake });
        }
    }

    fn channel(&self) -> String {
        format!("{}cronce_wake", self.shared.prefix)
    }
}

impl Tx<'_> {
    pub fn offer(&self, job_type: &str, stage: Stage, rank: Rank) {
        self.wake.borrow_mut().add(Head { rank, job_type: job_type.to_owned(), stage });
    }

    pub fn ask_for_survey(&self) {
        self.wake.borrow_mut().survey = true;
    }

    pub(super) async fn notify(&self, wake: Wake) -> Result<()> {
        if let Some(announcer) = self.store.announcer.as_ref().filter(|it| it.by_notify && !wake.is_empty()) {
            let message = Announcement { origin: announcer.origin, wake }.encode();
            self.run(sql!("SELECT pg_notify(?, ?)", self.store.channel(), message)).await?;
        }
        Ok(())
    }
}
