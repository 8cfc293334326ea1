//! What can go wrong in the store, and what to do about it.

use crate::domain::{flow::limits::FlowRefusal, ids::JobId, time::brief};
use sea_orm::{DbErr, RuntimeErr};
use sqlx::{mysql::MySqlDatabaseError, sqlite::SqliteError};
use std::{path::PathBuf, sync::Arc, time::Duration};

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
    #[error(
        "`search_path` also leads to the table `{0}`, which is not cronce's, and a new one of that name would hide \
         it; set `table_prefix` in [database], or take that schema out of cronce's `search_path`"
    )]
    WouldHideTable(String),
    #[error("the database has no cronce tables yet; create them with `cronce migrate` or `cronce run`")]
    NoTables,
    #[error("{} does not exist, so {}", .0.display(), Self::NoTables)]
    NoFile(PathBuf),
    #[error("the tables are from an older cronce; upgrade them with `cronce migrate` or `cronce run`")]
    Outdated,
    #[error(
        "cannot upgrade the tables from storage format {from} to {to}: {cause}; \
         `cronce migrate` tries again, and needs a database user that may change them"
    )]
    NotUpgraded { from: usize, to: usize, cause: Box<StoreError> },
    #[error("the tables stayed locked for {}; end any long transaction on them", brief(*.0))]
    TablesBusy(Duration),
    #[error("another transaction has locked its row")]
    RowHeld,
    #[error("job {0} cannot be changed now: its row is locked, or the database refuses")]
    NotRecovered(JobId),
    #[error(
        "nothing was enqueued: job {0} was inserted earlier and must go first, but cannot be admitted now; \
         its row is locked, or the database refuses"
    )]
    EarlierRowWaits(JobId),
    /// The SQLite file cannot be used, for the reason that the text gives.
    #[error("{0}")]
    File(String),
    #[error(
        "nothing was enqueued: SQLite has one writer, and running jobs could not renew their leases for as long \
         as this would take; enqueue at most {0} jobs at a time"
    )]
    WouldStarveLeases(usize),
    #[error("the jobs of this file were moved to another database; use the config that names it")]
    Moved,
    #[error("nothing was moved: {0}")]
    NotMoved(String),
    #[error(transparent)]
    Flow(#[from] FlowRefusal),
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
    /// A unique index refused a row. That is nearly always a race too, and a repeat finds the winner's row.
    Duplicate,
    /// Another transaction kept a row or a table locked for longer than one statement waits.
    Locked,
    /// The database works, but will not take this data: a trigger, a constraint or the encoding forbids it.
    Refused,
    /// SQLite's disk has no room.
    DiskFull,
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
        matches!(self, Self::BadUrl(_) | Self::ForeignTable(_) | Self::WouldHideTable(_))
    }

    /// Whether the database refused the data itself, so that waiting is unlikely to help.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind(), ErrorKind::Refused | ErrorKind::Duplicate)
    }

    pub fn is_lock_wait(&self) -> bool {
        self.kind() == ErrorKind::Locked
    }

    /// Whether the database has undone the work, and nothing is wrong with the connection.
    pub fn is_rolled_back(&self) -> bool {
        let is_from_server = matches!(self, Self::Database(error) if matches!(driver_error(error), Some(sqlx::Error::Database(_))));
        is_from_server && self.kind().spares_connection()
    }

    /// Whether the cause may lie in only some of the rows, so that the others would pass without them.
    pub fn concerns_rows(&self) -> bool {
        self.is_refusal() || self.is_lock_wait()
    }

    /// Whether MySQL ended a query because of `MAX_EXECUTION_TIME`.
    pub(super) fn is_past_mysql_time_limit(&self) -> bool {
        let Self::Database(error) = self else { return false };
        let from_server = driver_error(error).and_then(sqlx::Error::as_database_error);
        from_server
            .and_then(|it| it.try_downcast_ref::<MySqlDatabaseError>())
            .is_some_and(|it| it.number() == 3024)
    }

    pub(super) fn kind(&self) -> ErrorKind {
        let error = match self {
            Self::Database(error) => error,
            Self::Shared(error) => return error.kind(),
            Self::RowHeld => return ErrorKind::Locked,
            Self::Corrupt(_) | Self::WouldStarveLeases(_) | Self::Flow(_) => return ErrorKind::Refused,
            _ => return ErrorKind::Other,
        };
        match driver_error(error) {
            Some(sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::Tls(_)) => {
                ErrorKind::Disconnected
            }
            Some(sqlx::Error::Database(error)) if error.is_unique_violation() => ErrorKind::Duplicate,
            Some(sqlx::Error::Database(error)) => server_error_kind(&**error),
            Some(sqlx::Error::ColumnDecode { .. }) => ErrorKind::Refused,
            _ => ErrorKind::Other,
        }
    }
}

impl ErrorKind {
    /// Whether the connection can be used again, once its transaction is rolled back.
    pub(super) fn spares_connection(self) -> bool {
        matches!(self, Self::Conflict | Self::Duplicate | Self::Locked | Self::Refused)
    }
}

pub async fn in_time<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| StoreError::Timeout(limit))
}

fn server_error_kind(error: &dyn sqlx::error::DatabaseError) -> ErrorKind {
    let code = error.code().unwrap_or_default();
    if let Some(mysql) = error.try_downcast_ref::<MySqlDatabaseError>() {
        mysql_error_kind(mysql.number(), &code)
    } else if error.try_downcast_ref::<SqliteError>().is_some() {
        sqlite_error_kind(code.parse().unwrap_or_default())
    } else {
        postgres_error_kind(&code)
    }
}

fn mysql_error_kind(number: u16, sql_state: &str) -> ErrorKind {
    match number {
        // Row changed, deadlock.
        1020 | 1213 => ErrorKind::Conflict,
        1205 => ErrorKind::Locked,
        // Shutdown, killed, idle too long.
        1053 | 1927 | 4031 => ErrorKind::Disconnected,
        // A bad string, a trigger's own errors, a check.
        1366 | 1442 | 1644 | 3819 => ErrorKind::Refused,
        // Bad data, a constraint, and a missing table or right, which may be one that only a trigger needs.
        _ if matches!(sql_state.get(..2), Some("21" | "22" | "23" | "42")) => ErrorKind::Refused,
        _ => ErrorKind::Other,
    }
}

fn sqlite_error_kind(extended_code: u32) -> ErrorKind {
    match extended_code & 0xFF {
        // Busy, locked.
        5 | 6 => ErrorKind::Conflict,
        13 => ErrorKind::DiskFull,
        // An error in SQL, which may be a trigger's; too big; a constraint; a wrong type.
        1 | 18..=20 => ErrorKind::Refused,
        _ => ErrorKind::Other,
    }
}

/// A trigger may raise any code, so every code counts as a refusal that does not describe the server itself.
fn postgres_error_kind(sql_state: &str) -> ErrorKind {
    // Connection, read-only, prepared statements, login, database, resources, operator, system, internal.
    const SERVER_CLASSES: [&str; 11] = ["08", "0A", "25", "26", "28", "3D", "53", "55", "57", "58", "XX"];
    match sql_state {
        // Serialization, deadlock.
        "40001" | "40P01" => ErrorKind::Conflict,
        "55P03" => ErrorKind::Locked,
        // Shutdown, crash, idle too long.
        "57P01" | "57P02" | "57P05" | "25P03" => ErrorKind::Disconnected,
        // A pooler's prepared statement.
        "42P05" => ErrorKind::Other,
        _ if SERVER_CLASSES.iter().any(|class| sql_state.starts_with(class)) => ErrorKind::Other,
        _ => ErrorKind::Refused,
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
        sqlx::Error::Database(error) if server_error_kind(&**error) == ErrorKind::Locked => {
            "another transaction has locked a row or a table that this needs".to_owned()
        }
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}
