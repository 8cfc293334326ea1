//! The `[workers.NAME]` tables.

use super::job_keys::{CommandLine, JobKeys};
use super::{command_action, error::ConfigError, table::Table, values};
use crate::domain::job::job_type::check_name;
use crate::domain::job::worker::{ProcessLimits, WorkerSettings};
use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

/// The keys that a worker has in common with a command, besides `command`.
pub const PROCESS_KEYS: [&str; 5] = ["shell", "cwd", "env", "user", "kill_grace"];
pub const OWN_KEYS: [&str; 5] = ["processes", "max_jobs", "max_memory", "idle_timeout", "start_timeout"];
const MOST_PROCESSES: i64 = 10_000;

pub type Workers = BTreeMap<String, Arc<WorkerSettings>>;

/// A worker takes from `[defaults]` the keys that it shares with a command.
pub fn read_all(top: &Table, defaults: &JobKeys, folder: &Path) -> Result<Workers, ConfigError> {
    let tables = top.table("workers")?;
    let known = [&["command"][..], &PROCESS_KEYS, &OWN_KEYS].concat();
    let read = |name: &str| {
        check_name(name).map_err(|problem| tables.error(name, &problem.replace("job type", "worker")))?;
        Ok((name.to_owned(), Arc::new(read_one(name, &tables.table(name)?.only(&known)?, defaults, folder)?)))
    };
    tables.keys().map(read).collect()
}

fn read_one(
    name: &str,
    table: &Table,
    defaults: &JobKeys,
    folder: &Path,
) -> Result<WorkerSettings, ConfigError> {
    let keys = JobKeys::read(table, &JobKeys { stdin: None, keep_children: None, ..defaults.clone() })?;
    let command = keys.command.as_ref().ok_or_else(|| table.error("", "set `command`"))?;
    if table.has("shell") && !matches!(command, CommandLine::Shell(_)) {
        return Err(table.error("shell", "it has no effect without a `command` that is a string"));
    }
    let max_jobs = table.get("max_jobs", |value| values::integer(value, 0..=i64::MAX))?;
    Ok(WorkerSettings {
        name: name.to_owned(),
        command: command_action::build(command, &keys, folder),
        processes: table.get("processes", |value| values::integer(value, 1..=MOST_PROCESSES))?.unwrap_or(4)
            as usize,
        limits: ProcessLimits {
            max_jobs: max_jobs.filter(|most| *most > 0).map(|most| most as u64),
            max_memory: table.get("max_memory", values::memory)?,
            idle_timeout: table
                .get("idle_timeout", values::positive_duration)?
                .unwrap_or(Duration::from_secs(300)),
            start_timeout: table
                .get("start_timeout", values::positive_duration)?
                .unwrap_or(Duration::from_secs(60)),
        },
    })
}
