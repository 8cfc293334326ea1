//! Builds job types and their schedules from their keys, and checks the keys against each other.

use super::job_keys::{CommandLine, JobKeys};
use super::{error::ConfigError, table::Table, url_action, values};
use crate::domain::gate::lease::Lease;
use crate::domain::job::job_type::*;
use crate::domain::job::new_job::{EnqueueRequest, NewJob};
use crate::domain::job::{payload::Payload, retry::RetryRule};
use crate::domain::schedule::catch_up::{CatchUp, CatchUpRule};
use crate::domain::schedule::configured::{Schedule, Schedules};
use crate::domain::schedule::timetable::Timetable;
use crate::domain::{digest::Digest, secret::Secret, words::suggestion};
use jiff::tz::TimeZone;
use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

const NOT_DEFAULTS: [&str; 4] = ["command", "url", "schedule", "payload"];

pub fn read_all(
    top: &Table,
    folder: &Path,
    timezone: &TimeZone,
) -> Result<(JobTypes, Schedules), ConfigError> {
    let defaults_table = top.table("defaults")?.only(JobKeys::NAMES)?;
    if let Some(key) = NOT_DEFAULTS.iter().find(|key| defaults_table.has(key)) {
        return Err(defaults_table.error(key, "it belongs to one job type; move it to a [jobs.NAME] table"));
    }
    let defaults = JobKeys::read(&defaults_table, &JobKeys::default())?;
    let hookless =
        JobKeys { on_success: None, on_failure: None, expect_success_within: None, ..defaults.clone() };
    let default_hooks: Vec<&String> =
        defaults.on_success.iter().chain(&defaults.on_failure).flatten().collect();
    let jobs = top.table("jobs")?;
    check_hook_names(&defaults_table, &defaults, &jobs)?;
    let (mut types, mut schedules) = (JobTypes::new(), Schedules::new());
    for name in jobs.keys() {
        check_name(name).map_err(|problem| jobs.error(name, &problem))?;
        let table = job_table(&jobs, name)?;
        let is_hook = default_hooks.iter().any(|hook| *hook == name);
        let keys = JobKeys::read(&table, if is_hook { &hookless } else { &defaults })?;
        check_hook_names(&table, &keys, &jobs)?;
        let job_type = Arc::new(build(name, &table, &keys, folder)?);
        if let Some(expression) = &keys.schedule {
            schedules
                .insert(name.to_owned(), Arc::new(schedule(expression, &job_type, &table, &keys, timezone)?));
        }
        check_every_key_matters(&table, &keys)?;
        types.insert(name.to_owned(), job_type);
    }
    match hook_cycle(&types) {
        Some(cycle) => Err(jobs.error(cycle[0], &format!("its hooks form a cycle: {}", cycle.join(" -> ")))),
        None => Ok((types, schedules)),
    }
}

fn job_table<'a>(jobs: &Table<'a>, name: &str) -> Result<Table<'a>, ConfigError> {
    let table = jobs.table(name)?;
    let holds_job = |key: &&str| {
        !JobKeys::NAMES.contains(key) && table.table(key).is_ok_and(|t| t.has("command") || t.has("url"))
    };
    match table.keys().find(holds_job) {
        Some(key) => {
            Err(table.error(key, &format!("a name with a dot needs quotes: [jobs.\"{name}.{key}\"]")))
        }
        None => table.only(JobKeys::NAMES),
    }
}

fn build(name: &str, table: &Table, keys: &JobKeys, folder: &Path) -> Result<JobType, ConfigError> {
    let action = match (&keys.command, &keys.url) {
        (Some(command), None) => Action::Command(command_action(command, keys, folder)),
        (None, Some(url)) => Action::Url(Box::new(url_action::build(url, table, keys)?)),
        (Some(_), Some(_)) => return Err(table.error("url", "set either `command` or `url`, not both")),
        (None, None) => return Err(table.error("", "set one of `command` and `url`")),
    };
    let catch_up = CatchUpRule {
        mode: keys.catch_up.unwrap_or(CatchUp::Latest),
        window: keys.catch_up_window.unwrap_or(Duration::from_secs(86_400)),
        start_within: keys.start_within,
    };
    let is_scheduled = keys.schedule.is_some();
    let overlap = match keys.overlap {
        // Ticks that are caught up together would otherwise skip each other.
        None | Some(Overlap::Skip) if is_scheduled && catch_up.mode == CatchUp::All => Overlap::Queue,
        Some(overlap) => overlap,
        None if is_scheduled => Overlap::Skip,
        None => Overlap::Allow,
    };
    let retry = RetryRule::default();
    Ok(JobType {
        name: name.to_owned(),
        timeout: keys.timeout.or(keys.url.as_ref().map(|_| Duration::from_secs(300))),
        expect_start_within: keys.expect_start_within.unwrap_or(DEFAULT_EXPECT_START_WITHIN),
        warn_after: keys.warn_after,
        action,
        action_digest: action_digest(table, keys)?,
        hosts: keys.hosts.clone().unwrap_or_default(),
        queue: keys.queue.clone().unwrap_or_else(|| "default".to_owned()),
        priority: keys.priority.unwrap_or(0),
        overlap,
        catch_up,
        per_host: is_scheduled && keys.per_host.unwrap_or(false),
        lease: keys.lease.unwrap_or(Lease::DEFAULT),
        unique: keys.unique_key.clone().map(|key| Unique {
            key,
            until: keys.unique_until.unwrap_or(UniqueUntil::Finished),
            at_most: keys.unique_for,
        }),
        lock_key: keys.lock_key.clone(),
        on_locked: keys.on_locked.unwrap_or(OnLocked::Wait),
        limit_key: keys.limit_key.clone().filter(|_| keys.max_running.is_some() || keys.rate_limit.is_some()),
        policy: Policy {
            retry: RetryRule {
                max_attempts: keys.max_attempts.unwrap_or(retry.max_attempts),
                backoff: keys.backoff.unwrap_or(retry.backoff),
                backoff_max: keys.backoff_max.unwrap_or(retry.backoff_max),
                no_retry_on: keys.no_retry_on.clone().unwrap_or_default(),
            },
            max_running: keys.max_running,
            rate_limit: keys.rate_limit,
            one_at_a_time: overlap != Overlap::Allow,
            on_success: keys.on_success.clone().unwrap_or_default(),
            on_failure: keys.on_failure.clone().unwrap_or_default(),
            expect_success_within: keys.expect_success_within,
            catch_up_window: is_scheduled.then_some(catch_up.window),
            unloaded_since: None,
        },
    })
}

/// Variables are left unexpanded, and folders and `env` are left out, since those may differ by host on purpose.
fn action_digest(table: &Table, keys: &JobKeys) -> Result<Digest, ConfigError> {
    let words = match &keys.command {
        Some(CommandLine::Shell(line)) => vec![line.clone()],
        Some(CommandLine::Direct(words)) => words.clone(),
        None => table.get("url", |value| values::text(value).map(str::to_owned))?.into_iter().collect(),
    };
    Ok(Digest::of(&words.join("\0")))
}

fn command_action(command: &CommandLine, keys: &JobKeys, folder: &Path) -> CommandAction {
    let shell = keys.shell.as_deref().unwrap_or("/bin/sh");
    // The shell of a service's account is `nologin`, which programs such as `flock -c` would run.
    let login_shell = keys.user.as_ref().map(|_| ("SHELL".to_owned(), Secret::new(shell)));
    CommandAction {
        argv: match command {
            CommandLine::Shell(line) => [shell, "-c", line].map(str::to_owned).into(),
            CommandLine::Direct(words) => words.clone(),
        },
        cwd: keys.cwd.as_ref().map_or_else(
            || folder.to_owned(),
            |cwd| if Path::new(cwd).starts_with("~") { cwd.into() } else { folder.join(cwd) },
        ),
        env: login_shell.into_iter().chain(keys.env.iter().cloned()).collect(),
        user: keys.user.clone(),
        stdin: keys.stdin.clone(),
        keep_children: keys.keep_children.unwrap_or(false),
        kill_grace: keys.kill_grace.unwrap_or(Duration::from_secs(10)),
    }
}

fn schedule(
    expression: &str,
    job_type: &Arc<JobType>,
    table: &Table,
    keys: &JobKeys,
    default_zone: &TimeZone,
) -> Result<Schedule, ConfigError> {
    let zone = keys.timezone.as_ref().unwrap_or(default_zone).clone();
    let enabled = keys.enabled.unwrap_or(true);
    let parse = if enabled { Timetable::parse } else { Timetable::parse_even_if_it_never_fires };
    let timetable = parse(expression, zone).map_err(|problem| table.error("schedule", &problem))?;
    let payload = keys.payload.clone().unwrap_or_else(Payload::none);
    NewJob::new(job_type, EnqueueRequest::now(payload.clone()))
        .map_err(|invalid| table.error("payload", &invalid.to_string()))?;
    Ok(Schedule { name: job_type.name.clone(), job_type: job_type.clone(), timetable, payload, enabled })
}

/// A key in `[defaults]` applies where it can. One in the job's own table that cannot apply is a mistake.
fn check_every_key_matters(table: &Table, keys: &JobKeys) -> Result<(), ConfigError> {
    let schedule_keys =
        ["timezone", "payload", "enabled", "per_host", "catch_up", "catch_up_window", "start_within"];
    let needs: [(&[&str], &str, bool); 7] = [
        (
            &["cwd", "env", "user", "stdin", "keep_children", "kill_grace"],
            "`command`",
            keys.command.is_some(),
        ),
        (&["shell"], "a `command` that is a string", matches!(keys.command, Some(CommandLine::Shell(_)))),
        (&["method", "headers", "body", "secret", "proxy"], "`url`", keys.url.is_some()),
        (&schedule_keys, "`schedule`", keys.schedule.is_some()),
        (&["unique_until", "unique_for"], "`unique_key`", keys.unique_key.is_some()),
        (&["on_locked"], "`lock_key`", keys.lock_key.is_some()),
        (
            &["limit_key"],
            "`max_running` or `rate_limit`",
            keys.max_running.is_some() || keys.rate_limit.is_some(),
        ),
    ];
    for (dependents, needed, _) in needs.iter().filter(|(_, _, met)| !met) {
        if let Some(key) = dependents.iter().find(|key| table.has(key)) {
            return Err(table.error(key, &format!("it has no effect without {needed}")));
        }
    }
    Ok(())
}

fn check_hook_names(table: &Table, keys: &JobKeys, jobs: &Table) -> Result<(), ConfigError> {
    for (key, hooks) in [("on_success", &keys.on_success), ("on_failure", &keys.on_failure)] {
        if let Some(unknown) = hooks.iter().flatten().find(|hook| !jobs.has(hook)) {
            return Err(table.error(
                key,
                &format!("there is no job type {unknown:?}{}", suggestion(unknown, jobs.keys())),
            ));
        }
    }
    Ok(())
}

/// Depth first, without recursion, since a chain may be as long as the config.
fn hook_cycle(types: &JobTypes) -> Option<Vec<&str>> {
    let mut cleared = HashSet::new();
    for start in types.keys() {
        let mut path = vec![start.as_str()];
        while let Some(policy) =
            path.last().and_then(|name| types.get(*name)).map(|job_type| &job_type.policy)
        {
            let mut hooks = policy.on_success.iter().chain(&policy.on_failure).map(String::as_str);
            let Some(hook) = hooks.find(|hook| !cleared.contains(hook)) else {
                cleared.extend(path.pop());
                continue;
            };
            let seen_at = path.iter().position(|name| *name == hook);
            path.push(hook);
            if let Some(at) = seen_at {
                return Some(path.split_off(at));
            }
        }
    }
    None
}
