//! Sets up `tracing`, on stderr. A thread of its own writes the lines, so that a reader that has stopped holds up
//! nothing else. Lines are dropped while too many wait for it.

use crate::domain::settings::{LogFormat, LogSettings};
use crate::domain::uptime::Uptime;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

const MOST_WAITING_LINES: usize = 4096;
/// How long a process that is about to exit may wait for stderr.
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(2);
/// Jobs' output leaves the rest of the queue to the node's own lines.
const MOST_WAITING_BEFORE_OUTPUT: usize = 1024;
/// This bounds the memory of the lines that wait.
const LONG_LINE: usize = 16 * 1024;
const MOST_WAITING_BEFORE_LONG_LINE: usize = 16;
const STUCK_AFTER: Duration = Duration::from_secs(1);

/// Lines that were handed to the log's thread, or dropped on the way; and those that it has written.
static SENT: AtomicUsize = AtomicUsize::new(0);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
/// What `WRITTEN` was when the log was last found stuck.
static STUCK_AT: AtomicUsize = AtomicUsize::new(usize::MAX);
static DROPPED_OUTPUT: AtomicUsize = AtomicUsize::new(0);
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
        .finish(Counting(io::stderr(), &WRITTEN));
    DROPPED.get_or_init(|| writer.error_counter());
    *WRITER.lock().unwrap_or_else(PoisonError::into_inner) = Some(guard);
    let writer = move || Counting(writer.clone(), &SENT);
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

/// Counts lines, each of which comes in one `write_all`.
struct Counting<W>(W, &'static AtomicUsize);

impl<W: Write> Write for Counting<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let written = self.0.write_all(line);
        self.1.fetch_add(1, Relaxed);
        written.map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn dropped_lines() -> usize {
    dropped_from_queue() + DROPPED_OUTPUT.load(Relaxed)
}

fn dropped_from_queue() -> usize {
    DROPPED.get().map_or(0, ErrorCounter::dropped_lines)
}

/// Waits until a line of a job's output can be logged. If nobody reads the log, it counts the line as dropped and
/// returns false, so that no job waits for ever.
pub async fn room_for_output(bytes: usize) -> bool {
    let most = if bytes > LONG_LINE { MOST_WAITING_BEFORE_LONG_LINE } else { MOST_WAITING_BEFORE_OUTPUT };
    let (mut last_written, mut since) = (WRITTEN.load(Relaxed), Uptime::now());
    loop {
        let written = WRITTEN.load(Relaxed);
        if SENT.load(Relaxed).saturating_sub(written + dropped_from_queue()) < most {
            return true;
        } else if written != last_written {
            (last_written, since) = (written, Uptime::now());
        } else if written == STUCK_AT.load(Relaxed) || since.elapsed() > STUCK_AFTER {
            STUCK_AT.store(written, Relaxed);
            DROPPED_OUTPUT.fetch_add(1, Relaxed);
            return false;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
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
