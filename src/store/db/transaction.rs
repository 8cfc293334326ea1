//! One transaction, and the wake that goes out if it commits.

use super::connect::POSTGRES_LOCK_WAIT;
use super::dialect::{Dialect, literal};
use super::error::{ErrorKind, Result, StoreError};
use super::notify::Announcer;
use super::session::Session;
use super::set_aside::Choice;
use crate::domain::queue::{head::Head, wake::Wake};
use crate::domain::time::Time;
use sea_orm::sea_query::{Func, Query};
use std::{cell::RefCell, ops::Deref};

/// These end the transaction of a frozen node, which frees its row locks. They are set for each transaction,
/// because a pooler would not keep them on a connection.
const POSTGRES_LIMITS: [(&str, &str); 3] =
    [POSTGRES_LOCK_WAIT, ("tcp_user_timeout", "3s"), ("idle_in_transaction_session_timeout", "3s")];

pub struct Tx {
    session: Session,
    /// The database's clock when the transaction began.
    pub now: Time,
    wake: RefCell<Wake>,
    pub(super) choice: RefCell<Choice>,
}

impl Tx {
    pub(super) async fn begin(mut session: Session) -> Result<Self> {
        session.begin().await?;
        let mut opening = Query::select();
        opening.expr(session.dialect.now());
        if session.dialect == Dialect::Postgres {
            for (name, value) in POSTGRES_LIMITS {
                opening.expr(Func::cust("set_config").args([literal(name), literal(value), literal(true)]));
            }
        }
        let now = session.value(&opening).await?;
        Ok(Self { session, now, wake: RefCell::default(), choice: RefCell::default() })
    }

    /// After the commit, the nodes are told that a job waits at `head`.
    pub fn announce_job(&self, head: Head) {
        self.wake.borrow_mut().add_head(head);
    }

    /// After the commit, the nodes are told when a gate is due to unpark a job.
    pub fn announce_gate(&self, due: Time) {
        self.wake.borrow_mut().note_gate_due(Some(due));
    }

    /// After the commit, the nodes are told to poll the whole queue.
    pub fn announce_poll(&self) {
        self.wake.borrow_mut().needs_poll = true;
    }

    pub(super) async fn commit(&mut self, announcer: Option<&Announcer>) -> Result<()> {
        let wake = self.wake.take();
        let announcer = announcer.filter(|_| !wake.is_empty());
        if let Some(announcer) = announcer {
            announcer.before_commit(&self.session, &wake).await?;
        }
        if let Some(file) = &self.session.shared.file {
            file.check_in_place().await?;
        }
        self.session.commit().await.map_err(|error| {
            // A deferred constraint or a full disk fails a commit for certain.
            let is_certain = error.is_refusal() || error.kind() == ErrorKind::DiskFull;
            if is_certain { error } else { StoreError::InDoubt(Box::new(error)) }
        })?;
        if let Some(announcer) = announcer {
            announcer.after_commit(wake);
        }
        Ok(())
    }

    pub(super) async fn rollback(&mut self) -> Result<()> {
        self.session.rollback().await
    }
}

impl Deref for Tx {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}
