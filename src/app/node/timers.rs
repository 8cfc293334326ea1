//! What a node does at intervals, apart from its actors' work.

use crate::domain::words::counted;
use crate::telemetry::{Metrics, logging};
use std::{sync::Arc, time::Duration};

const WATCH_EVERY: Duration = Duration::from_secs(1);

pub async fn log_every(interval: Duration, metrics: Arc<Metrics>) {
    loop {
        tokio::time::sleep(interval).await;
        metrics.log();
    }
}

/// Shows that the actors' thread still turns, and reports log lines that were dropped.
pub async fn watch_process(metrics: Arc<Metrics>) {
    let mut reported = 0;
    loop {
        metrics.actors_thread.note();
        let dropped = logging::dropped_lines();
        if dropped > std::mem::replace(&mut reported, dropped) {
            let cause =
                format!("nothing reads its stderr fast enough; {} dropped so far", counted(dropped, "line"));
            metrics.troubles.report_for(4 * WATCH_EVERY, "write its log", cause);
            // While the log is still stuck, this line is dropped too, and so it is tried until it gets through.
            tracing::warn!(dropped, "log lines were dropped, because stderr was not read fast enough");
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}
