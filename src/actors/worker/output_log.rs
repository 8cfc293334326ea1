//! Copies what an attempt prints to the node's log, under `log_output`.

use crate::domain::job::attempt::ClaimedJob;
use crate::runner::OutputRelay;
use crate::telemetry::logging::room_for_output;
use tokio::sync::mpsc;

/// A longer line is logged in pieces.
const MOST_LINE_BYTES: usize = 1 << 20;

/// The future does the logging, and ends once the relay has been dropped.
pub fn output_log(job: &ClaimedJob) -> (OutputRelay, impl Future<Output = ()> + use<>) {
    let (relay, mut pieces) = mpsc::channel::<Vec<u8>>(1);
    let (id, job_type, attempt) = (job.id.0, job.job_type.clone(), job.attempt);
    let log = async move |line: &[u8]| {
        // A flood of lines must let the actors have their turn on this thread.
        tokio::task::coop::consume_budget().await;
        if room_for_output(line.len()).await {
            let text = String::from_utf8_lossy(line);
            let line = text.trim_end_matches(['\n', '\r']);
            tracing::info!(job = id, r#type = job_type.name, attempt, line, "job output");
        }
    };
    let logging = async move {
        let mut line = Vec::new();
        while let Some(piece) = pieces.recv().await {
            for part in piece.split_inclusive(|byte| *byte == b'\n') {
                line.extend(part);
                if part.ends_with(b"\n") || line.len() > MOST_LINE_BYTES {
                    log(&std::mem::take(&mut line)).await;
                }
            }
        }
        if !line.is_empty() {
            log(&line).await;
        }
    };
    (relay, logging)
}
