//! `cronce exec`.

use super::args::ExecArgs;
use super::enqueue::payload_text;
use super::output::{note, print, print_json};
use crate::app::AppError::{Failed, Usage};
use crate::app::{self, Result};
use crate::config::Config;
use crate::domain::job::attempt::FinishedAttempt;
use crate::domain::job::{new_job::EnqueueRequest, output::Output, payload::Payload, state::Outcome};
use crate::domain::time::{Time, brief, parse_time};
use crate::domain::words::counted;
use crate::ops;
use bytesize::ByteSize;
use serde::Serialize;
use std::io::Write;
use tokio::sync::mpsc;

/// Under the names of the job JSON.
#[derive(Serialize)]
struct Report<'a> {
    r#type: &'a str,
    outcome: Outcome,
    exit_code: Option<i64>,
    http_status: Option<i64>,
    error: &'a Option<String>,
    cpu_ms: Option<u64>,
    peak_memory: Option<u64>,
    output: Output,
    result: Payload,
    /// How many jobs its reply would have enqueued.
    enqueues: usize,
}

pub async fn run(config: &Config, ExecArgs { job_type, payload, tick, format }: ExecArgs) -> Result {
    let schedule = config.schedules.get(&job_type);
    let payload = match (payload, schedule) {
        (None, Some(schedule)) => schedule.payload.clone(),
        (flag, _) => Payload::parse(payload_text(flag.as_deref())?.as_bytes())
            .map_err(|error| Usage(error.to_string()))?,
    };
    let zone = schedule.map_or(&config.timezone, |schedule| schedule.timetable.zone());
    let tick = match tick {
        Some(text) => Some(parse_time(&text, zone).map_err(|problem| Usage(format!("--tick: {problem}")))?),
        None => schedule.map(|_| Time::from_seconds(jiff::Timestamp::now().as_second())),
    };
    let job = ops::new_job(config, &job_type, EnqueueRequest::now(payload))?;

    let (relay, pieces) = mpsc::channel::<Vec<u8>>(1);
    // On a thread of its own, since a pager that has stopped reading must not hold up the timeout.
    let printing = tokio::task::spawn_blocking(move || print_output(pieces));
    let attempt = app::exec::run(config, job, tick, Some(relay).filter(|_| !format.json)).await?;
    printing.await.map_err(|panic| Failed(panic.to_string()))??;
    if format.json {
        print_json(&report(&attempt))?;
    }
    conclude(&attempt, format.json)
}

fn print_output(mut pieces: mpsc::Receiver<Vec<u8>>) -> Result {
    let mut ends_line = true;
    while let Some(piece) = pieces.blocking_recv() {
        ends_line = piece.last().map_or(ends_line, |byte| *byte == b'\n');
        print(piece)?;
    }
    // What is said of the result must not run on from the output. Stdout stays byte for byte.
    if !ends_line {
        let _ = writeln!(std::io::stderr());
    }
    Ok(())
}

fn report(FinishedAttempt { job, result, children, .. }: &FinishedAttempt) -> Report<'_> {
    Report {
        r#type: &job.job_type.name,
        outcome: result.outcome,
        exit_code: result.exit_code,
        http_status: result.http_status,
        error: &result.error,
        cpu_ms: result.usage.map(|usage| usage.cpu_ms),
        peak_memory: result.usage.map(|usage| usage.peak_memory),
        output: result.output.clone().unwrap_or_default(),
        result: Payload::lenient(result.value.clone()),
        enqueues: children.len(),
    }
}

fn conclude(FinishedAttempt { job, result, children, took, .. }: &FinishedAttempt, is_quiet: bool) -> Result {
    let (name, took) = (&job.job_type.name, brief(*took));
    let usage = result
        .usage
        .map(|it| format!(", with {}ms of CPU and {} of memory", it.cpu_ms, ByteSize(it.peak_memory)));
    let cause = result.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    match (&result.snooze, result.outcome) {
        _ if !result.has_started => return Err(Failed(format!("{name} did not start{cause}"))),
        (Some(snooze), _) => {
            return Err(Failed(format!("{name} asked to snooze for {}{cause}", brief(snooze.wait))));
        }
        (None, Outcome::Succeeded) if is_quiet => return Ok(()),
        (None, Outcome::Succeeded) => {}
        (None, _) => return Err(Failed(format!("{name} did not succeed, after {took}{cause}"))),
    }
    if let Some(value) = &result.value {
        note("result", value);
    }
    if !children.is_empty() {
        note("note", &format!("on a node, its reply would have enqueued {}", counted(children.len(), "job")));
    }
    note("done", &format!("{name} succeeded in {took}{}", usage.unwrap_or_default()));
    Ok(())
}
