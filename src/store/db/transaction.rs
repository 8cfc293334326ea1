//! One transaction, and the wake that goes out if it commits.

use super::connect::POSTGRES_LOCK_WAIT;
use super::dialect::Dialect;
use super::error::{ErrorKind, Result, StoreError};
use super::session::{Session, only_row};
use super::set_aside::Choice;
use crate::domain::queue::{head::Head, wake::Wake};
use crate::domain::time::Time;
use std::{cell::RefCell, ops::Deref, time::Duration};

/// These end the transaction of a frozen node, which frees its row locks. They are set for each transaction,
/// because a pooler would not keep them on a connection.
const POSTGRES_LIMITS: [(&str, &str); 3] =
    [POSTGRES_LOCK_WAIT, ("tcp_user_timeout", "3s"), ("idle_in_transaction_session_timeout", "3s")];

/// Longer than the pause between two polls.
const FOUND_BY_POLLS: Duration = Duration::from_millis(900);

pub struct Tx {
    session: Session,
    /// The database's clock when the transaction began.
    pub now: Time,
    wake: RefCell<Wake>,
    pub(super) choice: RefCell<Choice>,
}

impl Tx {
    pub(super) async fn begin(session: Session) -> Result<Self> {
        let begin = match session.dialect {
            Dialect::Sqlite => {
                // A transaction that only becomes a writer half-way can fail there, whatever its busy timeout. This
                // runs alone, so that a busy file leaves no doubt whether the transaction began.
                session.execute_raw("BEGIN IMMEDIATE").await?;
                String::new()
            }
            Dialect::Postgres => {
                format!(
                    "BEGIN; {}",
                    POSTGRES_LIMITS.map(|(name, value)| format!("SET LOCAL {name} = '{value}'; ")).concat()
                )
            }
            Dialect::MySql { .. } => "START TRANSACTION; ".to_owned(),
        };
        session.connection.set_in_transaction(true);
        let rows = session.execute_raw(&format!("{begin}SELECT {}", session.dialect.now_in_sql())).await?;
        let now = only_row(rows)?.try_get_by_index(0)?;
        Ok(Self { session, now, wake: RefCell::default(), choice: RefCell::default() })
    }

    /// After the commit, the nodes are told that a job waits at `head`.
    pub fn announce_job(&self, head: Head) {
        self.wake.borrow_mut().add_head(head);
    }

    /// After the commit, this node has the first chance at a job that it has unparked.
    pub fn announce_unparked(&self, head: Head) {
        self.wake.borrow_mut().unparked.push(head);
    }

    /// After the commit, the nodes are told when a gate is due to unpark a job, unless their polls will find that in time.
    pub fn announce_gate(&self, due: Time) {
        self.wake.borrow_mut().note_gate_due(Some(due).filter(|due| due.since(self.now) < FOUND_BY_POLLS));
    }

    /// After the commit, the nodes are told to poll the whole queue.
    pub fn announce_poll(&self) {
        self.wake.borrow_mut().needs_poll = true;
    }

    /// Returns what the nodes are to be told.
    pub(super) async fn commit(&self) -> Result<Wake> {
        if let Some(file) = &self.session.shared.file {
            file.check_in_place().await?;
        }
        self.end("COMMIT").await.map_err(|error| {
            // A deferred constraint or a full disk fails a commit for certain.
            let is_certain = error.is_refusal() || error.kind() == ErrorKind::DiskFull;
            if is_certain { error } else { StoreError::InDoubt(Box::new(error)) }
        })?;
        Ok(self.wake.take())
    }

    pub(super) async fn rollback(&self) -> Result<()> {
        self.end("ROLLBACK").await
    }

    /// If this fails, the pool closes the connection.
    async fn end(&self, statement: &str) -> Result<()> {
        self.execute_raw(statement).await?;
        self.connection.set_in_transaction(false);
        Ok(())
    }
}

impl Deref for Tx {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}
