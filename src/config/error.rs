//! A fault in a config, with the file, line and key that it is at.

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);
