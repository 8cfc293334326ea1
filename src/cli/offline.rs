//! The commands that need no store: `check`, `next` and `import`.

use super::Result;
use super::args::{Format, NextArgs};
use super::output::{Style, note, plain, print, print_json, read_input, table};
use crate::app::AppError::Usage;
use crate::config::{Config, import};
use crate::domain::job_type::JobType;
use crate::domain::schedule::Schedule;
use crate::domain::time::{Time, parse_time, parse_zone, zone_name};
use crate::domain::words::counted;
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;
use std::path::Path;

const TICKS_IN_CHECK: usize = 3;
const MOST_CRONTAB_BYTES: u64 = 16 << 20;

pub fn check(config: &Config, format: Format) -> Result {
    let (now, store) = (Time::from(Timestamp::now()), config.database.url.to_string());
    let ticks = |job_type: &JobType| -> Vec<Time> {
        let enabled = job_type.timing.iter().filter(|timing| timing.enabled);
        enabled.flat_map(|timing| timing.schedule.ticks(now)).take(TICKS_IN_CHECK).collect()
    };
    config.warnings.iter().for_each(|warning| note("warning", warning));
    if format.json {
        let types = config.types.values().map(|job_type| {
            let schedule = job_type.timing.as_ref().map(|timing| &timing.schedule);
            json!({
                "type": job_type.name, "queue": job_type.queue, "schedule": schedule.map(Schedule::expression),
                "timezone": schedule.map(|it| zone_name(it.zone())), "description": schedule.map(Schedule::describe),
                "enabled": job_type.timing.as_ref().is_none_or(|timing| timing.enabled), "next": ticks(job_type),
            })
        });
        let (types, redis) = (types.collect::<Vec<_>>(), config.redis.as_ref().map(ToString::to_string));
        return print_json(
            &json!({ "store": store, "redis": redis, "types": types, "warnings": config.warnings }),
        );
    }
    let mut text = format!(
        "{} is valid: {}, in {store}.\n",
        config.path.display(),
        counted(config.types.len(), "job type")
    );
    for job_type in config.types.values() {
        text += &format!("\n{}: ", Style::Bold.paint(&job_type.name));
        text += &match &job_type.timing {
            None => "runs when enqueued\n".to_owned(),
            Some(timing) if !timing.enabled => format!("disabled; {}", explanation(&timing.schedule, &[])),
            Some(timing) => explanation(&timing.schedule, &ticks(job_type)),
        };
    }
    print(text)
}

pub fn next(args: NextArgs, config: Option<Config>) -> Result {
    if !args.unquoted.is_empty() {
        return Err(Usage("put the whole expression in quotes, as in: cronce next \"0 3 * * *\"".to_owned()));
    }
    let zone = args.timezone.as_deref().map(parse_zone).transpose().map_err(Usage)?;
    let zone = zone.or(config.map(|config| config.timezone)).unwrap_or(TimeZone::UTC);
    let after = args
        .after
        .map(|text| parse_time(&text, &zone))
        .transpose()
        .map_err(|it| Usage(format!("--after: {it}")))?;
    let schedule = Schedule::parse(&args.expression, zone).map_err(Usage)?;
    schedule.warnings().iter().for_each(|warning| note("warning", warning));
    let ticks: Vec<Time> =
        schedule.ticks(after.unwrap_or(Timestamp::now().into())).take(args.count as usize).collect();
    if args.format.json { print_json(&ticks) } else { print(explanation(&schedule, &ticks)) }
}

fn explanation(schedule: &Schedule, ticks: &[Time]) -> String {
    let row = |tick: &Time| {
        let day = tick.timestamp().to_zoned_datetime(schedule.zone().clone()).strftime("%a").to_string();
        let note = (schedule.clock_change_note(*tick).unwrap_or_default().to_owned(), Style::Yellow);
        vec![plain(format!("  {day} {}", tick.local(schedule.zone()))), plain(tick), note]
    };
    format!("{} ({})\n{}", schedule.describe(), zone_name(schedule.zone()), table(&[], ticks.iter().map(row)))
}

pub fn import(file: &Path, system: bool, timezone: Option<String>) -> Result {
    let zone = match timezone {
        Some(name) => parse_zone(&name).map_err(Usage)?,
        None => TimeZone::try_system().unwrap_or(TimeZone::UTC),
    };
    if zone.iana_name().is_none() && !zone.to_offset(Timestamp::now()).is_zero() {
        return Err(Usage("this host's time zone has no IANA name; pass --timezone".to_owned()));
    }
    let bytes = read_input(file, MOST_CRONTAB_BYTES)?;
    if bytes.len() as u64 > MOST_CRONTAB_BYTES {
        return Err(Usage("the crontab is larger than the limit of 16 MiB".to_owned()));
    }
    let imported = import::import(&bytes, &import::Options { system, timezone: zone_name(&zone) })
        .map_err(|problem| Usage(format!("{}: {problem}", file.display())))?;
    imported.warnings.iter().for_each(|warning| note("warning", warning));
    print(imported.config)
}
