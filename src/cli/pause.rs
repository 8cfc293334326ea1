//! `cronce pause` and `cronce resume`.

use super::args::{Format, PauseArgs, TypesToChange};
use super::output::{print, print_json};
use super::stores::with_ops;
use crate::app::{AppError, Result, Tables};
use crate::config::Config;
use crate::domain::{pause::PauseTerms, time::brief, words::counted};
use crate::ops::{OpsError, Paused, PausedAll};
use jiff::tz::TimeZone;

pub async fn pause(config: Config, PauseArgs { types, length, reason }: PauseArgs) -> Result {
    let terms = PauseTerms::new(length, reason.as_deref()).map_err(AppError::Usage)?;
    with_ops(config, Tables::Require, async |ops, _| match &types.job_type {
        Some(name) => {
            let paused = ops.pause(name, &terms).await.map_err(OpsError::not_found_as_invalid)?;
            report_one(paused, &ops.config.timezone, types.format)
        }
        None => report_all(ops.pause_all(&terms).await?, &terms, types.format),
    })
    .await
}

pub async fn resume(config: Config, TypesToChange { job_type, format, .. }: TypesToChange) -> Result {
    with_ops(config, Tables::Require, async |ops, _| match &job_type {
        Some(name) => report_one(
            ops.resume(name).await.map_err(OpsError::not_found_as_invalid)?,
            &ops.config.timezone,
            format,
        ),
        None => report_all(ops.resume_all().await?, &PauseTerms::default(), format),
    })
    .await
}

fn report_one(report: Paused, zone: &TimeZone, format: Format) -> Result {
    if format.json {
        return print_json(&report);
    }
    let Paused { job_type, paused, changed, until } = report;
    let until = until.map(|until| format!(" until {}", until.local(zone))).unwrap_or_default();
    print(match (paused, changed) {
        (true, true) => {
            format!("Paused {job_type}{until}. Its jobs wait, and its ticks are recorded as skipped.\n")
        }
        (false, true) => format!("Resumed {job_type}.\n"),
        (true, false) => format!("{job_type} was already paused.\n"),
        (false, false) => format!("{job_type} was not paused.\n"),
    })
}

fn report_all(report: PausedAll, terms: &PauseTerms, format: Format) -> Result {
    if format.json {
        return print_json(&report);
    }
    let types = counted(report.types.len(), "type");
    let length = terms.length.map(|length| format!(" for {}", brief(length))).unwrap_or_default();
    print(match report.paused {
        true => format!(
            "Paused {types}{length}. Those that send alerts, or were paused already, stay as they are.\n"
        ),
        false => format!("Resumed {types}.\n"),
    })
}
