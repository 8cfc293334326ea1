//! A fault in a config, with the file, line and key that it is at.

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);
