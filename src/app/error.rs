//! Why a command failed, by what its exit code must say.

use crate::actors::messages::WorkError;
use crate::config::ConfigError;
use crate::locks::BackendError;
use crate::ops::OpsError;
use crate::redis::RedisError;
use crate::store::StoreError;
use std::io;

pub type Result<T = (), E = AppError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    /// The command line, the config or the input is at fault.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
    /// The store has not been created yet. `cronce types` goes on without it.
    #[error("{0}")]
    NoTables(String),
    #[error("{0}")]
    Busy(String),
    /// With the exit code that a shell would give.
    #[error("{1}")]
    NotStarted(u8, String),
}

impl From<ConfigError> for AppError {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<StoreError> for AppError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NoTables | StoreError::NoFile(_) => Self::NoTables(error.to_string()),
            _ if error.is_misconfiguration() => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<RedisError> for AppError {
    fn from(error: RedisError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<BackendError> for AppError {
    fn from(error: BackendError) -> Self {
        match error {
            BackendError::Store(error) => error.into(),
            BackendError::Redis(error) => error.into(),
        }
    }
}

impl From<io::Error> for AppError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<actix::MailboxError> for AppError {
    fn from(error: actix::MailboxError) -> Self {
        Self::Failed(format!("an actor has stopped: {error}"))
    }
}

impl From<WorkError> for AppError {
    fn from(error: WorkError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<OpsError> for AppError {
    fn from(error: OpsError) -> Self {
        match error {
            OpsError::Store(error) => error.into(),
            OpsError::Redis(error) => error.into(),
            OpsError::Invalid(problem) => Self::Usage(problem),
            OpsError::NotFound(problem) | OpsError::Refused(problem) | OpsError::Forbidden(problem) => {
                Self::Failed(problem)
            }
        }
    }
}
