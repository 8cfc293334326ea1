//! Why an operation was not done.

use crate::domain::ids::JobId;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum OpsError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Store(StoreError),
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
