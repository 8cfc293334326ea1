//! `cronce types`.

use super::args::Format;
use super::output::{Cells, or_dash, plain, print, print_json, table};
use super::stores::with_ops;
use crate::app::{AppError, Result, Tables};
use crate::config::Config;
use crate::domain::time::brief;
use crate::ops::{Ops, OpsError, TypeReport};
use std::time::Duration;

const HEADINGS: [&str; 5] = ["TYPE", "DUE", "DELAYED", "RUNNING", "OLDEST WAIT"];

pub async fn run(config: Config, name: Option<String>, format: Format) -> Result {
    let with_counts = async |ops: &Ops, _: &mut _| match &name {
        Some(name) => show(&ops.type_report(name).await.map_err(OpsError::not_found_as_invalid)?, format),
        None => list(&ops.type_reports().await?, format),
    };
    match (with_ops(config.clone(), Tables::Require, with_counts).await, &name) {
        // Before the first node has started, there are no jobs to count.
        (Err(AppError::NoTables(_)), None) => list(
            &Vec::from_iter(config.types.keys().map(|name| TypeReport::of_config(&config, name))),
            format,
        ),
        (Err(AppError::NoTables(_)), Some(name)) if config.types.contains_key(name) => {
            show(&TypeReport::of_config(&config, name), format)
        }
        (Err(AppError::NoTables(_)), Some(name)) => Err(AppError::Usage(config.unknown_type(name))),
        (shown, _) => shown,
    }
}

fn show(report: &TypeReport, format: Format) -> Result {
    if format.json {
        return print_json(report);
    }
    let keys = report.definition.iter().flatten().map(|(key, value)| vec![plain(key), plain(value)]);
    print(format!("{}\n{}", table(&HEADINGS, [counts(report)]), table(&[], keys)))
}

fn list(reports: &[TypeReport], format: Format) -> Result {
    if format.json { print_json(&reports) } else { print(table(&HEADINGS, reports.iter().map(counts))) }
}

fn counts(report: &TypeReport) -> Cells {
    let TypeReport { job_type, paused, due, delayed, running, oldest_wait, .. } = report;
    let name = if *paused { format!("{job_type} (paused)") } else { job_type.clone() };
    let wait = oldest_wait.map(|seconds| brief(Duration::from_secs_f64(seconds)));
    vec![plain(name), plain(due), plain(delayed), plain(running), or_dash(wait)]
}
