//! The stores, for the length of one command.

use crate::app::{Backend, Result, Tables};
use crate::config::Config;
use crate::ops::Ops;
use std::sync::Arc;

/// Afterwards it tells the nodes of any new work, and closes the connections.
pub async fn with_ops(
    config: Config,
    tables: Tables,
    work: impl AsyncFnOnce(&Ops, &mut Backend) -> Result,
) -> Result {
    let mut backend = Backend::open(&config, tables).await?;
    let result = work(&Ops::new(backend.store.for_ops(), Arc::new(config)), &mut backend).await;
    backend.close().await;
    result
}
