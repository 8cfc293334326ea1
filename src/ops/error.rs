//! Why an operation was not done.

use crate::domain::ids::JobId;
use crate::locks::BackendError;
use crate::redis::RedisError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum OpsError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Refused(String),
    /// The operator's token is for other types.
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Store(StoreError),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

impl From<StoreError> for OpsError {
    fn from(error: StoreError) -> Self {
        match error {
            // Only the store can tell that, but it is the request that is at fault.
            StoreError::Flow(refusal) => Self::Invalid(refusal.to_string()),
            other => Self::Store(other),
        }
    }
}

impl From<BackendError> for OpsError {
    fn from(error: BackendError) -> Self {
        match error {
            BackendError::Store(error) => error.into(),
            BackendError::Redis(error) => error.into(),
        }
    }
}

impl OpsError {
    /// On the command line, a type that does not exist is bad usage.
    pub fn not_found_as_invalid(self) -> Self {
        match self {
            Self::NotFound(problem) => Self::Invalid(problem),
            other => other,
        }
    }
}

pub type Result<T, E = OpsError> = std::result::Result<T, E>;

pub fn no_such_job(id: JobId) -> OpsError {
    OpsError::NotFound(format!("there is no job {id}; it may have been pruned"))
}
