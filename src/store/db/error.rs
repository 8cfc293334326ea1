//! What can go wrong in the store, and what to do about it.

use crate::domain::time::brief;
use sea_orm::{DbErr, RuntimeErr};
use sqlx::{mysql::MySqlDatabaseError, sqlite::SqliteError};
use std::{sync::Arc, time::Duration};

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database URL is not valid: {0}")]
    BadUrl(String),
    #[error("cannot connect to {database}: {cause}")]
    Connect { database: String, cause: String },
    #[error("the database did not answer within {}", brief(*.0))]
    Timeout(Duration),
    #[error("database error: {}", cause(.0))]
    Database(#[from] DbErr),
    #[error("it is not known whether the change was saved: {0}")]
    InDoubt(Box<StoreError>),
    #[error(
        "the database already has a table `{0}` that is not cronce's, so nothing was touched; \
         set `table_prefix` in [database], for example to \"cronce_\""
    )]
    ForeignTable(String),
    #[error("the database has no cronce tables yet; create them with `cronce migrate` or `cronce run`")]
    NoTables,
    #[error("the tables are from an older cronce; upgrade them with `cronce migrate` or `cronce run`")]
    Outdated,
    #[error(
        "cannot upgrade the tables from storage format {from} to {to}: {cause}; \
         `cronce migrate` tries again, and needs a database user that may change them"
    )]
    NotUpgraded { from: usize, to: usize, cause: Box<StoreError> },
    #[error("the tables stayed locked for {}; end any long transaction on them", brief(*.0))]
    TablesBusy(Duration),
    /// The failure of a commit that several callers shared.
    #[error(transparent)]
    Shared(Arc<StoreError>),
    #[error("the work was aborted: {0}")]
    Aborted(String),
    #[error("stored data cannot be read: {0}")]
    Corrupt(#[from] serde_json::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Another transaction won a race. The connection is fine.
    Conflict,
    /// The server or the network has closed the connection.
    Disconnected,
    Other,
}

impl StoreError {
    pub fn aborted(cause: impl std::fmt::Display) -> Self {
        Self::Aborted(cause.to_string())
    }

    /// Whether the config is at fault, rather than the database.
    pub fn is_misconfiguration(&self) -> bool {
        matches!(self, Self::BadUrl(_) | Self::ForeignTable(_))
    }

    pub(super) fn kind(&self) -> ErrorKind {
        let Self::Database(error) = self else { return ErrorKind::Other };
        match driver_error(error) {
            Some(sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::Tls(_)) => {
                ErrorKind::Disconnected
            }
            Some(sqlx::Error::Database(error)) if error.is_unique_violation() => ErrorKind::Conflict,
            Some(sqlx::Error::Database(error)) => server_error_kind(&**error),
            _ => ErrorKind::Other,
        }
    }
}

pub async fn in_time<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| StoreError::Timeout(limit))
}

fn server_error_kind(error: &dyn sqlx::error::DatabaseError) -> ErrorKind {
    let code = error.code().unwrap_or_default();
    if let Some(mysql) = error.try_downcast_ref::<MySqlDatabaseError>() {
        match mysql.number() {
            // Row changed, lock wait, deadlock.
            1020 | 1205 | 1213 => ErrorKind::Conflict,
            // Shutdown, killed, idle too long.
            1053 | 1927 | 4031 => ErrorKind::Disconnected,
            _ => ErrorKind::Other,
        }
    } else if error.try_downcast_ref::<SqliteError>().is_some() {
        // The low byte is the primary code: busy or locked.
        if matches!(code.parse::<u32>().map(|code| code & 0xFF), Ok(5 | 6)) {
            ErrorKind::Conflict
        } else {
            ErrorKind::Other
        }
    } else {
        match &*code {
            // Serialization, deadlock, lock wait.
            "40001" | "40P01" | "55P03" => ErrorKind::Conflict,
            // Shutdown, crash, idle too long.
            "57P01" | "57P02" | "57P05" | "25P03" => ErrorKind::Disconnected,
            _ => ErrorKind::Other,
        }
    }
}

fn driver_error(error: &DbErr) -> Option<&sqlx::Error> {
    match error {
        DbErr::Conn(RuntimeErr::SqlxError(error))
        | DbErr::Exec(RuntimeErr::SqlxError(error))
        | DbErr::Query(RuntimeErr::SqlxError(error)) => Some(error),
        _ => None,
    }
}

fn cause(error: &DbErr) -> String {
    driver_error(error).map_or_else(|| error.to_string(), driver_cause)
}

pub fn driver_cause(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) if matches!(error.code().as_deref(), Some("42P05" | "26000")) => {
            format!(
                "{}; behind PgBouncer, use pool_mode = session, or version 1.21 or later with max_prepared_statements",
                error.message()
            )
        }
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}
