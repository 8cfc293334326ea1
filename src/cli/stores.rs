//! The stores, for the length of one command.

use super::log::{begin_log, only_warnings};
use super::{operator::operator, output::note};
use crate::app::{Backend, Result, Tables};
use crate::config::{Config, Needs};
use crate::ops::Ops;
use std::{path::Path, sync::Arc};

/// For a command that makes no job. A fault in one team's file must not keep anyone from looking, pausing or cancelling.
pub fn load_to_operate(path: &Path) -> Result<Config> {
    let fault = match Config::load(path, Needs::Stores) {
        Ok(config) => return Ok(config),
        Err(fault) => fault,
    };
    match Config::load(path, Needs::StoresWithoutTypes) {
        Ok(settings) if !settings.origin.include.is_empty() => {
            note("warning", &format!("{fault}; going on with the types that the store knows"));
            Ok(settings)
        }
        _ => Err(fault.into()),
    }
}

/// Afterwards it tells the nodes of any new work, and closes the connections.
pub async fn with_ops(
    config: Config,
    tables: Tables,
    work: impl AsyncFnOnce(&Ops, &mut Backend) -> Result,
) -> Result {
    begin_log(&only_warnings(config.log), &[]);
    let (mut backend, operator) = (Backend::open(&config, tables).await?, operator(&config));
    let ops = Ops::new(backend.store.for_ops(), Arc::new(config)).for_operator(operator);
    let result = work(&ops, &mut backend).await;
    backend.close().await;
    result
}
