//! The `[workers.NAME]` tables.

use super::job_keys::{CommandLine, JobKeys};
use super::variables::{Unset, Variables};
use super::{command_action, error::ConfigError, table::Table, values};
use crate::domain::job::job_type::check_name_of;
use crate::domain::job::worker::{ProcessLimits, WorkerSettings};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// The keys that a worker has in common with a command, besides `command`.
pub const PROCESS_KEYS: [&str; 7] = ["shell", "cwd", "env", "env_file", "inherit_env", "user", "kill_grace"];
pub const OWN_KEYS: [&str; 4] = ["processes", "max_jobs", "idle_timeout", "start_timeout"];
/// A command has this key too. But there it kills, so a worker does not take it from `[defaults]`.
pub const MEMORY_KEY: &str = "max_memory";
const MOST_PROCESSES: i64 = 10_000;

/// Each with the first variable that it lacks.
pub type Workers = BTreeMap<String, (Arc<WorkerSettings>, Option<Unset>)>;

pub fn known_keys() -> Vec<&'static str> {
    [&["command", MEMORY_KEY][..], &PROCESS_KEYS, &OWN_KEYS].concat()
}

/// Those of one file. A worker takes from `[defaults]` the keys that it shares with a command.
pub fn read_all(file: &Table, defaults: &JobKeys, variables: &Variables) -> Result<Workers, ConfigError> {
    let (tables, mut workers) = (file.table("workers")?, Workers::new());
    for name in tables.keys() {
        check_name_of("worker", name).map_err(|problem| tables.error(name, &problem))?;
        let table = tables.table(name)?.only(&known_keys())?;
        let keys = JobKeys::read(&table, defaults, variables)?;
        let keys = JobKeys { stdin: None, keep_children: None, max_memory: None, ..keys };
        workers.insert(name.to_owned(), (Arc::new(read_one(name, &table, &keys)?), keys.unset_for_process()));
    }
    Ok(workers)
}

fn read_one(name: &str, table: &Table, keys: &JobKeys) -> Result<WorkerSettings, ConfigError> {
    let command = keys.command.as_ref().ok_or_else(|| table.error("", "set `command`"))?;
    if table.has("shell") && !matches!(command, CommandLine::Shell(_)) {
        return Err(table.error("shell", "it has no effect without a `command` that is a string"));
    }
    let max_jobs = table.get("max_jobs", |value| values::integer(value, 0..=i64::MAX))?;
    Ok(WorkerSettings {
        name: name.to_owned(),
        command: command_action::build(command, keys, table.folder()),
        processes: table.get("processes", |value| values::integer(value, 1..=MOST_PROCESSES))?.unwrap_or(4)
            as usize,
        limits: ProcessLimits {
            max_jobs: max_jobs.filter(|most| *most > 0).map(|most| most as u64),
            max_memory: table.get(MEMORY_KEY, values::memory)?,
            idle_timeout: table
                .get("idle_timeout", values::positive_duration)?
                .unwrap_or(Duration::from_secs(300)),
            start_timeout: table
                .get("start_timeout", values::positive_duration)?
                .unwrap_or(Duration::from_secs(60)),
        },
    })
}
