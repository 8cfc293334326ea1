//! The stores, for the length of one command.

use crate::app::{Backend, Result, Tables, host_name};
use crate::config::Config;
use crate::domain::settings::{LogLevel, LogSettings};
use crate::domain::{access::Scope, words::printable};
use crate::ops::{Operator, Ops};
use crate::telemetry::logging;
use nix::unistd::{User, getuid};
use std::sync::Arc;

/// Afterwards it tells the nodes of any new work, and closes the connections.
pub async fn with_ops(
    config: Config,
    tables: Tables,
    work: impl AsyncFnOnce(&Ops, &mut Backend) -> Result,
) -> Result {
    logging::init(&only_warnings(config.log));
    let mut backend = Backend::open(&config, tables).await?;
    let operator = Operator { name: operator_name(&config).into(), scope: Scope::All };
    let ops = Ops::new(backend.store.for_ops(), Arc::new(config)).for_operator(operator);
    let result = work(&ops, &mut backend).await;
    backend.close().await;
    result
}

pub fn begin_log(settings: &LogSettings, url_warnings: &[String]) {
    logging::init(settings);
    for warning in url_warnings {
        tracing::warn!("{warning}");
    }
}

pub fn only_warnings(log: LogSettings) -> LogSettings {
    LogSettings { level: log.level.max(LogLevel::Warn), ..log }
}

pub fn user_name() -> String {
    User::from_uid(getuid()).ok().flatten().map_or_else(|| getuid().to_string(), |user| user.name)
}

/// `alice@web-1`, or under sudo `alice@web-1 as cronce`.
fn operator_name(config: &Config) -> String {
    let (user, host) = (user_name(), config.node.host.clone().unwrap_or_else(host_name));
    match std::env::var("SUDO_USER").ok().filter(|person| *person != user) {
        Some(person) => printable(&format!("{person}@{host} as {user}")),
        None => format!("{user}@{host}"),
    }
}
