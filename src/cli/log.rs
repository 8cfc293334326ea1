//! Starts the log of a command.

use crate::domain::settings::{LogLevel, LogSettings};
use crate::telemetry::logging;

pub fn begin_log(settings: &LogSettings, url_warnings: &[String]) {
    logging::init(settings);
    for warning in url_warnings {
        tracing::warn!("{warning}");
    }
}

pub fn only_warnings(log: LogSettings) -> LogSettings {
    LogSettings { level: log.level.max(LogLevel::Warn), ..log }
}
