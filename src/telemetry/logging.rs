//! Sets up `tracing`, on stderr. A thread of its own writes the lines, so that a reader that has stopped holds up
//! nothing else. Lines are dropped while too many wait for it.

use crate::domain::settings::{LogFormat, LogSettings};
use std::io::IsTerminal;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

const MOST_WAITING_LINES: usize = 4096;
/// How long a process that is about to exit may wait for stderr.
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(2);

static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();
/// Dropping it writes the lines that wait.
static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

/// Our crates' own logs are off unless `RUST_LOG` names them: they repeat our errors, and may show a URL.
pub fn init(settings: &LogSettings) {
    let asked = std::env::var("RUST_LOG").ok().filter(|asked| !asked.trim().is_empty());
    let asked = asked.unwrap_or_else(|| settings.level.to_string());
    let ours = |directive: &str| match directive.trim().parse::<tracing::level_filters::LevelFilter>() {
        Ok(level) => format!("cronce={level}"),
        Err(_) => directive.to_owned(),
    };
    let filter = EnvFilter::new(asked.split(',').map(ours).collect::<Vec<_>>().join(","));
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MOST_WAITING_LINES)
        .thread_name("log")
        .finish(std::io::stderr());
    DROPPED.get_or_init(|| writer.error_counter());
    *WRITER.lock().unwrap_or_else(PoisonError::into_inner) = Some(guard);
    let builder =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer).log_internal_errors(false);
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

pub fn dropped_lines() -> usize {
    DROPPED.get().map_or(0, ErrorCounter::dropped_lines)
}

/// Writes the lines that wait, ahead of an exit with `code`. If nobody reads stderr, this or a later write blocks,
/// so a timer then ends the process.
pub fn flush_before_exit(code: u8) {
    let Some(writer) = WRITER.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
    // With no thread to be had, the lines are still worth the risk.
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(LAST_WORDS_WITHIN);
        signal_hook::low_level::exit(code.into())
    });
    drop(writer);
}
