//! The commands that need no store: `check`, `next` and `import`.

use super::args::{Format, NextArgs};
use super::flows::{comes_after, graph};
use super::output::{Style, note, plain, print, print_json, read_input, table};
use crate::app::AppError::Usage;
use crate::app::Result;
use crate::config::{Config, VariableUse, dotenv, import};
use crate::domain::job::job_type::JobType;
use crate::domain::schedule::{configured::Schedule, timetable::Timetable};
use crate::domain::time::{Time, brief, parse_time, parse_zone, zone_name};
use crate::domain::words::counted;
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;
use std::{collections::BTreeMap, path::Path};

const TICKS_IN_CHECK: usize = 3;
const MOST_CRONTAB_BYTES: u64 = 16 << 20;

/// With `no_env`, the config was read without its variables, so the stores may not be the real ones.
pub fn check(config: &Config, no_env: bool, format: Format) -> Result {
    let (now, store) = (Time::from(Timestamp::now()), (!no_env).then(|| config.database.url.to_string()));
    let ticks = |schedule: Option<&Schedule>| -> Vec<Time> {
        let enabled = schedule.into_iter().filter(|schedule| schedule.enabled);
        enabled.flat_map(|schedule| schedule.timetable.ticks(now)).take(TICKS_IN_CHECK).collect()
    };
    let schedule_of = |name: &str| config.schedules.get(name).map(AsRef::as_ref);
    let mut warnings = config.warnings_and_hints();
    if !no_env {
        warnings.extend(about_env_files(config));
    }
    for warning in &warnings {
        note("warning", warning);
    }
    if format.json {
        let types = config.types.values().map(|job_type| {
            let schedule: Option<&Schedule> = schedule_of(&job_type.name);
            let timetable = schedule.map(|schedule| &schedule.timetable);
            json!({
                "type": job_type.name, "queue": job_type.queue, "schedule": timetable.map(Timetable::expression),
                "timezone": timetable.map(|it| zone_name(it.zone())), "description": timetable.map(Timetable::describe),
                "enabled": schedule.is_none_or(|schedule| schedule.enabled), "next": ticks(schedule),
                "after": job_type.flow.after,
            })
        });
        let (types, redis) = (types.collect::<Vec<_>>(), config.redis.as_ref().filter(|_| !no_env));
        let variables = config
            .variables
            .iter()
            .map(|(name, it)| json!({ "name": name, "required": it.required, "keys": it.keys }));
        return print_json(&json!({
            "store": store, "redis": redis.map(ToString::to_string), "types": types,
            "variables": Vec::from_iter(variables), "warnings": warnings,
        }));
    }
    let mut text = format!(
        "{} is valid: {}{}.\n",
        config.origin.main.display(),
        counted(config.types.len(), "job type"),
        store.map(|store| format!(", in {store}")).unwrap_or_default()
    );
    if no_env && !config.variables.is_empty() {
        let row = |(name, it): (&String, &VariableUse)| {
            let keys = Vec::from_iter(it.keys.iter().map(String::as_str)).join(", ");
            vec![plain(name), plain(if it.required { "yes" } else { "no" }), plain(keys)]
        };
        text +=
            &format!("\n{}", table(&["VARIABLE", "REQUIRED", "USED BY"], config.variables.iter().map(row)));
    }
    for job_type in config.types.values() {
        text += &format!("\n{}: ", Style::Bold.paint(&job_type.name));
        text += &match schedule_of(&job_type.name) {
            None if job_type.has_runtime_schedules() => "runs on schedules made at run time\n".to_owned(),
            None if !job_type.flow.after.is_empty() => format!("runs {}\n", comes_after(job_type)),
            None => "runs when enqueued\n".to_owned(),
            Some(schedule) if !schedule.enabled => {
                format!("disabled; {}", explanation(&schedule.timetable, &[]))
            }
            Some(schedule) => explanation(&schedule.timetable, &ticks(Some(schedule))),
        };
        text.extend(schedule_of(&job_type.name).and_then(|_| jitter_note(job_type)));
        text.extend(job_type.flow.is_root().then(|| graph(job_type)));
    }
    print(text)
}

/// They are no error, since a type's file may be only on the hosts that run it.
fn about_env_files(config: &Config) -> impl Iterator<Item = String> {
    let mut files = BTreeMap::new();
    for job_type in config.types.values() {
        files.extend(
            job_type.process().and_then(|it| it.env_file.as_ref()).map(|file| (file, &job_type.name)),
        );
    }
    let problem = |file| dotenv::read(file, &|name| std::env::var(name).ok()).err();
    files
        .into_iter()
        .filter_map(move |(file, name)| Some(format!("jobs.{name}.env_file: {}", problem(file)?)))
}

fn jitter_note(job_type: &JobType) -> Option<String> {
    let span = job_type.jitter?;
    let delay = match job_type.per_host {
        true => format!("up to {}, by host", brief(span)),
        false => brief(job_type.jitter_share(None, None)),
    };
    Some(format!("  `jitter` delays each start by {delay}\n"))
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
    let timetable = Timetable::parse(&args.expression, zone).map_err(Usage)?;
    for warning in timetable.warnings() {
        note("warning", &warning);
    }
    let ticks: Vec<Time> =
        timetable.ticks(after.unwrap_or(Timestamp::now().into())).take(args.count as usize).collect();
    if args.format.json { print_json(&ticks) } else { print(explanation(&timetable, &ticks)) }
}

fn explanation(timetable: &Timetable, ticks: &[Time]) -> String {
    let row = |tick: &Time| {
        let day = tick.timestamp().to_zoned_datetime(timetable.zone().clone()).strftime("%a").to_string();
        let note = (timetable.clock_change_note(*tick).unwrap_or_default().to_owned(), Style::Yellow);
        vec![plain(format!("  {day} {}", tick.local(timetable.zone()))), plain(tick), note]
    };
    format!(
        "{} ({})\n{}",
        timetable.describe(),
        zone_name(timetable.zone()),
        table(&[], ticks.iter().map(row))
    )
}

pub fn import(
    file: &Path,
    timezone: Option<String>,
    system: bool,
    is_included: bool,
    prefix: &str,
) -> Result {
    let zone = match timezone {
        Some(name) => parse_zone(&name).map_err(Usage)?,
        None => TimeZone::try_system().unwrap_or(TimeZone::UTC),
    };
    if zone.iana_name().is_none() && !zone.to_offset(Timestamp::now()).is_zero() {
        return Err(Usage("this host's time zone has no IANA name; pass --timezone".to_owned()));
    }
    let bytes = read_input(file, MOST_CRONTAB_BYTES)?;
    if bytes.len() as u64 > MOST_CRONTAB_BYTES {
        return Err(Usage(format!(
            "the crontab is larger than the limit of {} MiB",
            MOST_CRONTAB_BYTES >> 20
        )));
    }
    let imported =
        import::import(&bytes, &import::Options { system, timezone: zone_name(&zone), is_included, prefix })
            .map_err(|problem| Usage(format!("{}: {problem}", file.display())))?;
    for warning in &imported.warnings {
        note("warning", warning);
    }
    print(imported.config)
}
