//! What a node and `cronce lock` both need of their process.

use crate::telemetry::logging;
use std::{io, time::Duration};

/// The actors' runtime. Whatever may block goes to its other threads, and those never end: tokio panics if it has
/// none and cannot start one, as at a limit on processes.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    tokio::runtime::Builder::new_current_thread().enable_all().thread_keep_alive(A_CENTURY).build()
}

/// The actors share the main thread. A panic there would end one task and leave a node that only looks alive.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() != Some("main") {
            return report(panic);
        }
        logging::flush_before_exit(1);
        report(panic);
        std::process::exit(1);
    }));
}

pub fn host_name() -> String {
    nix::unistd::gethostname()
        .map_or_else(|_| "localhost".to_owned(), |name| name.to_string_lossy().into_owned())
}
