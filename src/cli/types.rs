//! `cronce types`.

use super::args::Format;
use super::output::{Cells, or_dash, plain, print, print_json, table};
use crate::app::Result;
use crate::domain::time::brief;
use crate::ops::{Ops, OpsError, TypeReport};
use std::time::Duration;

const HEADINGS: [&str; 5] = ["TYPE", "DUE", "DELAYED", "RUNNING", "OLDEST WAIT"];

pub async fn run(ops: &Ops, name: Option<String>, format: Format) -> Result {
    let Some(name) = name else { return list(ops, format).await };
    let report = ops.type_report(&name).await.map_err(OpsError::not_found_as_invalid)?;
    if format.json {
        return print_json(&report);
    }
    let keys = report.definition.iter().flatten().map(|(key, value)| vec![plain(key), plain(value)]);
    print(format!("{}\n{}", table(&HEADINGS, [counts(&report)]), table(&[], keys)))
}

async fn list(ops: &Ops, format: Format) -> Result {
    let mut reports = Vec::new();
    for name in ops.config.types.keys() {
        reports.push(ops.type_report(name).await?);
    }
    if format.json { print_json(&reports) } else { print(table(&HEADINGS, reports.iter().map(counts))) }
}

fn counts(report: &TypeReport) -> Cells {
    let TypeReport { job_type, paused, due, delayed, running, oldest_wait, .. } = report;
    let name = if *paused { format!("{job_type} (paused)") } else { job_type.clone() };
    let wait = oldest_wait.map(|seconds| brief(Duration::from_secs_f64(seconds)));
    vec![plain(name), plain(due), plain(delayed), plain(running), or_dash(wait)]
}
