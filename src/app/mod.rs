//! Wiring, and the order of start and stop.

mod actors;
mod backend;
pub mod lock;
pub mod node;
pub mod sentinel;
#[cfg(test)]
mod tests;

pub use crate::store::Tables;
pub use backend::Backend;

use crate::config::ConfigError;
use crate::locks::{LockError, RedisError};
use crate::store::StoreError;
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    /// The command line, the config or the input is at fault.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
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
        (if error.is_misconfiguration() { Self::Usage } else { Self::Failed })(error.to_string())
    }
}

impl From<RedisError> for AppError {
    fn from(error: RedisError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<LockError> for AppError {
    fn from(error: LockError) -> Self {
        match error {
            LockError::Store(error) => error.into(),
            LockError::Redis(error) => error.into(),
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

/// The actors share the main thread. A panic there would end one task and leave a node that only looks alive.
fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name() == Some("main") {
            std::process::exit(1);
        }
    }));
}

fn host_name() -> String {
    nix::unistd::gethostname()
        .map_or_else(|_| "localhost".to_owned(), |name| name.to_string_lossy().into_owned())
}
