//! The `[defaults]` of each file. Those of an included file lie over the main one's.

use super::table::{NamedTables, Table};
use super::{
    error::ConfigError, job_checks::check_type_names, job_keys::JobKeys, values, variables::Variables,
};
use crate::domain::time::parse_zone;

pub const NOT_DEFAULTS: [&str; 10] =
    ["command", "args", "url", "path", "worker", "mail", "schedule", "runtime_schedules", "payload", "after"];

pub struct Defaults {
    pub keys: JobKeys,
    /// For the types that report on others, which would otherwise report on themselves without end.
    without_hooks: JobKeys,
    /// The types that these defaults, or those under them, name as hooks.
    hooks: Vec<String>,
}

impl Defaults {
    /// `files` begins with the main one.
    pub fn of_each(
        files: &[Table],
        jobs: &NamedTables,
        variables: &Variables,
    ) -> Result<Vec<Self>, ConfigError> {
        let mut all = Vec::new();
        for file in files {
            all.push(Self::read(file, all.first(), jobs, variables)?);
        }
        Ok(all)
    }

    pub fn for_type(&self, name: &str, sends_alerts: bool) -> &JobKeys {
        if sends_alerts || self.hooks.iter().any(|hook| hook == name) {
            &self.without_hooks
        } else {
            &self.keys
        }
    }

    fn read(
        file: &Table,
        of_main: Option<&Self>,
        jobs: &NamedTables,
        variables: &Variables,
    ) -> Result<Self, ConfigError> {
        let table = file.table("defaults")?.only(JobKeys::NAMES)?;
        if let Some(key) = NOT_DEFAULTS.iter().find(|key| table.has(key)) {
            return Err(table.error(key, "it belongs to one job type; move it to a [jobs.NAME] table"));
        }
        let (mut under, mut hooks) =
            of_main.map(|it| (it.keys.clone(), it.hooks.clone())).unwrap_or_default();
        under.timezone = file.get("timezone", |value| parse_zone(values::text(value)?))?.or(under.timezone);
        let keys = JobKeys::read(&table, &under, variables)?;
        check_type_names(&table, &keys, jobs)?;
        hooks.extend(keys.hooks().cloned());
        let without_hooks = JobKeys {
            on_success: None,
            on_failure: None,
            on_output: None,
            expect_success_within: None,
            ..keys.clone()
        };
        Ok(Self { keys, without_hooks, hooks })
    }
}
