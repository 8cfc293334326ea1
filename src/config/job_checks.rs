//! Checks the keys of job types against each other.

use super::job_keys::{CommandLine, JobKeys};
use super::table::{NamedTables, Table};
use super::{error::ConfigError, workers};
use crate::domain::job::job_type::{JobType, JobTypes, OnDuplicate, OnLocked};
use std::collections::HashSet;

/// A key in `[defaults]` applies where it can. One in the job's own table that cannot apply is a mistake.
pub fn check_every_key_matters(table: &Table, keys: &JobKeys) -> Result<(), ConfigError> {
    let tick_keys = ["timezone", "catch_up", "catch_up_window", "start_within", "jitter"];
    let has_ticks = keys.schedule.is_some() || keys.runtime_schedules == Some(true);
    let replaces = keys.on_duplicate == Some(OnDuplicate::Replace);
    let needs: [(&[&str], &str, bool); 11] = [
        (
            &[
                "args",
                "cwd",
                "env",
                "env_file",
                "inherit_env",
                "user",
                "stdin",
                "keep_children",
                "kill_grace",
                "max_memory",
            ],
            "`command`",
            keys.command.is_some(),
        ),
        (&["shell"], "a `command` that is a string", matches!(keys.command, Some(CommandLine::Shell(_)))),
        (&["path", "method", "headers", "body", "secret", "proxy"], "`url`", keys.url.is_some()),
        (&["payload", "enabled", "per_host"], "`schedule`", keys.schedule.is_some()),
        (&tick_keys, "`schedule` or `runtime_schedules`", has_ticks),
        (
            &["unique_until", "unique_for", "on_duplicate", "max_delay"],
            "`unique_key`",
            keys.unique_key.is_some(),
        ),
        (&["max_delay"], "`on_duplicate = \"replace\"`", replaces),
        (&["unique_until"], "`on_duplicate = \"keep\"`; a job that has started is never replaced", !replaces),
        (&["on_locked", "ordered"], "`lock_key`", keys.lock_key.is_some()),
        (
            &["success_on", "no_retry_on", "hold_on"],
            "`command` or `url`; a worker says so in its reply",
            keys.command.is_some() || keys.url.is_some(),
        ),
        (&["log_output", "on_output", "may_enqueue"], "`command`, `url` or `worker`", keys.mail.is_none()),
    ];
    if let Some((worker, key)) = keys
        .worker
        .as_ref()
        .zip(workers::PROCESS_KEYS.iter().chain([&workers::MEMORY_KEY]).find(|key| table.has(key)))
    {
        return Err(table.error(key, &format!("it belongs to the process, so move it to [workers.{worker}]")));
    }
    for (dependents, needed, _) in needs.iter().filter(|(_, _, met)| !met) {
        if let Some(key) = dependents.iter().find(|key| table.has(key)) {
            return Err(table.error(key, &format!("it has no effect without {needed}")));
        }
    }
    Ok(())
}

pub fn check_keys_agree(table: &Table, keys: &JobKeys, job_type: &JobType) -> Result<(), ConfigError> {
    let max_delay = job_type.unique.as_ref().and_then(|unique| unique.max_delay);
    let succeeds_on = |code: &&i64| job_type.success_on.iter().flatten().any(|it| it == *code);
    let mut own_success_codes = keys.success_on.iter().flatten().filter(|_| table.has("success_on"));
    if let Some(code) = own_success_codes.find(|code| !succeeds_on(code)) {
        let what = if keys.url.is_some() { "an HTTP status" } else { "an exit code" };
        Err(table.error("success_on", &format!("{code} is not {what}")))
    } else if max_delay.is_some_and(|most| most < job_type.delay) {
        Err(table.error("max_delay", "it must be at least as long as `delay`"))
    } else if job_type.is_ordered && keys.on_locked == Some(OnLocked::Discard) {
        Err(table.error("ordered", "ordered jobs wait for their key, so `on_locked` cannot be \"discard\""))
    } else if job_type.per_host && job_type.has_runtime_schedules() {
        Err(table.error("per_host", "schedules made at run time have one job for each tick, on any host"))
    } else {
        Ok(())
    }
}

pub fn check_type_names(table: &Table, keys: &JobKeys, jobs: &NamedTables) -> Result<(), ConfigError> {
    for (key, names) in [
        ("on_success", &keys.on_success),
        ("on_failure", &keys.on_failure),
        ("on_output", &keys.on_output),
        ("after", &keys.after),
        ("may_enqueue", &keys.may_enqueue),
    ] {
        jobs.check_types_exist(table, key, names.as_deref().unwrap_or_default())?;
    }
    Ok(())
}

/// The root of a flow leads to its steps as a type does to its hooks.
/// Depth first, without recursion, since a chain may be as long as the config.
pub fn hook_cycle(types: &JobTypes) -> Option<Vec<&str>> {
    let mut cleared = HashSet::new();
    for start in types.keys() {
        let mut path = vec![start.as_str()];
        while let Some(JobType { policy, flow, .. }) =
            path.last().and_then(|name| types.get(*name)).map(AsRef::as_ref)
        {
            let steps = flow.steps.iter().map(|step| &step.job_type.name);
            let hooks = [&policy.on_success, &policy.on_failure, &policy.on_output].into_iter().flatten();
            let mut hooks = hooks.chain(steps).map(String::as_str);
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
