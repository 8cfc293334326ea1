//! `cronce schedules`.

use super::args::{Format, ScheduleArgs, SchedulesCommand, SetScheduleArgs};
use super::output::{note, or_dash, plain, print, print_json, table};
use super::{enqueue::payload_text, stores::with_ops};
use crate::app::{AppError, Result, Tables};
use crate::config::Config;
use crate::domain::job::payload::Payload;
use crate::domain::time::{Time, parse_zone};
use crate::domain::words::printable;
use crate::ops::{Ops, OpsError, Saved, ScheduleReport, ScheduleRequest};
use jiff::tz::TimeZone;

const PAGE: usize = 1000;

pub async fn run(config: Config, command: SchedulesCommand) -> Result {
    let tables =
        if matches!(command, SchedulesCommand::Set(_)) { Tables::CreateIfNone } else { Tables::Require };
    with_ops(config, tables, async |ops, _| match command {
        SchedulesCommand::Set(args) => set(ops, args).await,
        SchedulesCommand::Show(it) => {
            show("Schedule", &ops.schedule(&it.job_type, &it.key).await?, it.format)
        }
        SchedulesCommand::Delete(it) => {
            show("Deleted schedule", &ops.delete_schedule(&it.job_type, &it.key).await?, it.format)
        }
        SchedulesCommand::Pause(args) => pause(ops, args, true).await,
        SchedulesCommand::Resume(args) => pause(ops, args, false).await,
        SchedulesCommand::List { job_type, after, limit, format } => {
            list(ops, job_type.as_deref(), after, limit as usize, format).await
        }
    })
    .await
}

async fn set(ops: &Ops, args: SetScheduleArgs) -> Result {
    let SetScheduleArgs {
        schedule: ScheduleArgs { job_type, key, format },
        timezone,
        starts_at,
        ends_at,
        ..
    } = args;
    let payload = Payload::parse(payload_text(args.payload.as_deref())?.as_bytes())
        .map_err(|error| AppError::Usage(error.to_string()))?;
    let request = ScheduleRequest { schedule: args.expression, timezone, payload, starts_at, ends_at };
    let (report, saved) =
        ops.set_schedule(&job_type, &key, request).await.map_err(OpsError::not_found_as_invalid)?;
    for warning in report.warnings.iter().filter(|_| !format.json) {
        note("warning", warning);
    }
    let title = match saved {
        Saved::Created => "Made schedule",
        Saved::Changed => "Changed schedule",
        Saved::Unchanged => "No change to schedule",
    };
    show(title, &report, format)
}

async fn pause(ops: &Ops, ScheduleArgs { job_type, key, format }: ScheduleArgs, paused: bool) -> Result {
    let (report, saved) = ops.set_schedule_paused(&job_type, &key, paused).await?;
    let title = match (saved, paused) {
        (Saved::Unchanged, _) => "No change to schedule",
        (_, true) => "Paused schedule",
        (_, false) => "Resumed schedule",
    };
    show(title, &report, format)
}

async fn list(
    ops: &Ops,
    job_type: Option<&str>,
    mut after: Option<String>,
    limit: usize,
    format: Format,
) -> Result {
    let name = |it: &ScheduleReport| match job_type {
        Some(_) => it.key.clone(),
        None => format!("{}/{}", it.job_type, it.key),
    };
    // One more than the limit is read, to tell whether there are more.
    let mut all = Vec::new();
    while all.len() <= limit
        && let page = ops.schedules(job_type, after.as_deref(), PAGE.min(limit + 1 - all.len())).await?
        && let Some(last) = page.last()
    {
        after = Some(name(last));
        all.extend(page);
    }
    let has_more = all.len() > limit;
    all.truncate(limit);
    match (format.json, all.is_empty()) {
        (true, _) => print_json(&all),
        (false, true) => {
            super::jobs::warn_of_unknown_type(ops, job_type);
            print("No schedules made at run time match. `cronce status` shows those of the config.\n")
        }
        (false, false) => {
            let row = |it: &ScheduleReport| {
                let next = it
                    .next_ticks
                    .first()
                    .map(|tick| if it.paused { "paused".to_owned() } else { local(it, *tick) });
                vec![
                    plain(&it.job_type),
                    plain(&it.key),
                    plain(&it.schedule),
                    plain(&it.timezone),
                    or_dash(next),
                ]
            };
            print(table(&["TYPE", "KEY", "SCHEDULE", "ZONE", "NEXT TICK"], all.iter().map(row)))
        }
    }?;
    if let Some(last) = all.last().filter(|_| has_more) {
        note("note", &format!("there are more; go on with --after {:?}, or raise --limit", name(last)));
    }
    Ok(())
}

fn show(title: &str, report: &ScheduleReport, format: Format) -> Result {
    if format.json {
        return print_json(report);
    }
    let when = format!("{} ({} in {})", report.description, report.schedule, report.timezone);
    let facts = [
        ("When", Some(when)),
        ("Paused", report.paused.then(|| "its ticks are recorded as skipped".to_owned())),
        ("Starts", report.starts_at.map(|at| local(report, at))),
        ("Ends", report.ends_at.map(|at| local(report, at))),
        ("Payload", Some(report.payload.as_str().to_owned())),
    ];
    let ticks =
        report.next_ticks.iter().zip(["Next", "", ""]).map(|(tick, name)| (name, Some(local(report, *tick))));
    let rows =
        facts.into_iter().chain(ticks).filter_map(|(name, value)| Some(vec![plain(name), plain(value?)]));
    print(printable(&format!("{title} {} of {}", report.key, report.job_type)) + "\n" + &table(&[], rows))
}

fn local(report: &ScheduleReport, time: Time) -> String {
    time.local(&parse_zone(&report.timezone).unwrap_or(TimeZone::UTC))
}
