//! Sets up `tracing`, on stderr.

use crate::domain::settings::{LogFormat, LogSettings};
use std::io::IsTerminal;
use tracing_subscriber::EnvFilter;

/// Our crates' own logs are off unless `RUST_LOG` names them: they repeat our errors, and may show a URL.
pub fn init(settings: &LogSettings) {
    let asked = std::env::var("RUST_LOG").ok().filter(|asked| !asked.trim().is_empty());
    let asked = asked.unwrap_or_else(|| settings.level.to_string());
    let ours = |directive: &str| match directive.trim().parse::<tracing::level_filters::LevelFilter>() {
        Ok(level) => format!("cronce={level}"),
        Err(_) => directive.to_owned(),
    };
    let filter = EnvFilter::new(asked.split(',').map(ours).collect::<Vec<_>>().join(","));
    // Reporting a failed write would panic when stderr is a closed pipe.
    let builder = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let _ = match settings.format {
        LogFormat::Json => {
            builder.json().flatten_event(true).with_current_span(false).with_span_list(false).try_init()
        }
        LogFormat::Text => {
            let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            builder.with_target(false).with_ansi(colour).try_init()
        }
    };
}
