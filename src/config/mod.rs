//! Loads and validates `config.toml`, and imports crontabs.

mod alerts;
mod command_action;
mod defaults;
pub mod dotenv;
mod error;
mod files;
mod flows;
mod http;
pub mod import;
mod job_checks;
mod job_keys;
mod job_type;
mod mail;
mod sections;
pub mod store_url;
mod substitute;
mod table;
#[cfg(test)]
mod tests;
mod text_file;
mod url_action;
mod values;
mod variables;
mod warnings;
mod workers;

pub use error::ConfigError;
pub use files::{Origin, absolute};
pub use http::{HttpSettings, parse_listen};
pub use sections::NodeSettings;
pub use variables::{Needs, VariableUse};

use crate::domain::alert::AlertRule;
use crate::domain::job::action::Action;
use crate::domain::job::job_type::{JobTypes, unknown_type};
use crate::domain::retention::Retention;
use crate::domain::schedule::configured::{Schedule, Schedules};
use crate::domain::settings::{DatabaseSettings, DatabaseUrl, LogSettings, RedisSettings, Stores};
use crate::domain::time;
use files::ConfigFile;
use jiff::tz::TimeZone;
use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};
use table::{NamedTables, Source, Table};
use variables::Variables;

/// The JSON Schema of the main file and of those that it includes.
pub const SCHEMA: &str = include_str!("schema.json");

/// The keys that an included file can have too.
const KEYS_OF_ANY_FILE: [&str; 5] = ["timezone", "alerts", "defaults", "workers", "jobs"];
const KEYS_OF_MAIN_FILE: [&str; 9] =
    ["include", "env_file", "database", "redis", "node", "http", "log", "retention", "mail"];

#[derive(Clone, Debug)]
pub struct Config {
    pub origin: Origin,
    pub timezone: TimeZone,
    pub database: DatabaseSettings,
    pub redis: Option<RedisSettings>,
    pub node: NodeSettings,
    pub http: HttpSettings,
    pub log: LogSettings,
    pub retention: Retention,
    pub audit_retention: Duration,
    pub alerts: Vec<AlertRule>,
    pub types: Arc<JobTypes>,
    pub schedules: Arc<Schedules>,
    pub variables: BTreeMap<String, VariableUse>,
    pub warnings: Vec<String>,
    /// About the stores' URLs. These may explain why a connection fails, so they are given before it is tried.
    pub url_warnings: Vec<String>,
}

impl Config {
    pub fn load(path: &Path, needs: Needs) -> Result<Self, ConfigError> {
        Self::parse(&ConfigFile::read(path)?.text, path, needs)
    }

    /// `text` is that of the main file.
    pub fn parse(text: &str, path: &Path, needs: Needs) -> Result<Self, ConfigError> {
        let source = Source::new(text, path);
        let document = source.parse()?;
        let main =
            Table::root(&source, &document).only(&[&KEYS_OF_ANY_FILE[..], &KEYS_OF_MAIN_FILE].concat())?;
        let patterns = |value| values::list(value, |item| values::path(item).map(str::to_owned));
        let origin = Origin {
            main: absolute(path),
            include: main.get("include", patterns)?.unwrap_or_default(),
            env_file: main.path("env_file")?,
        };
        let variables = Variables::new(needs, origin.env_file.as_deref())
            .map_err(|problem| main.error("env_file", &problem))?;

        if needs == Needs::StoresWithoutTypes {
            return Self::read(origin, &main, &[], variables);
        }

        let included = origin.read_included(text.len()).map_err(|problem| main.error("include", &problem))?;
        let sources = Vec::from_iter(included.iter().map(|file| Source::new(&file.text, &file.path)));
        let documents = sources.iter().map(Source::parse).collect::<Result<Vec<_>, _>>()?;
        let mut files = vec![main.clone()];
        for (source, document) in sources.iter().zip(&documents) {
            let file = Table::root(source, document);
            if let Some(key) = KEYS_OF_MAIN_FILE.iter().find(|key| file.has(key)) {
                return Err(file.error(key, &format!("it belongs in the main file, {}", path.display())));
            }
            files.push(file.only(&KEYS_OF_ANY_FILE)?);
        }
        Self::read(origin, &main, &files, variables)
    }

    /// `files` are those whose types are read, beginning with `main`.
    fn read(
        origin: Origin,
        main: &Table,
        files: &[Table],
        variables: Variables,
    ) -> Result<Self, ConfigError> {
        let timezone = main.get("timezone", |value| time::parse_zone(values::text(value)?))?;
        let mut warnings = Vec::from_iter(origin.warnings());
        if timezone.is_none() {
            warnings.extend(warnings::about_host_zone());
        }
        let timezone = timezone.unwrap_or(TimeZone::UTC);
        let jobs = NamedTables::collect(files, "jobs")?;
        let alerts = alerts::read_all(files, &jobs)?;
        let mail = mail::settings(main, &variables)?;
        let shared = job_type::Shared { variables: &variables, timezone: &timezone, alerts: &alerts, mail };
        let (types, schedules) = job_type::read_all(files, &jobs, &shared)?;
        let (retention, audit_retention) = sections::retention(main)?;
        let mut url_warnings = Vec::new();
        let mut config = Self {
            database: sections::database(main, &variables, &mut url_warnings)?,
            redis: sections::redis(main, &variables, &mut url_warnings)?,
            node: sections::node(main)?,
            http: if files.is_empty() {
                HttpSettings::default()
            } else {
                http::read(main, &jobs, &variables)?
            },
            log: sections::log(main)?,
            types: Arc::new(types),
            schedules: Arc::new(schedules),
            variables: variables.into_uses(),
            retention,
            audit_retention,
            alerts,
            origin,
            timezone,
            warnings,
            url_warnings,
        };
        let with_runtime_schedules = config.types.values().find(|it| it.has_runtime_schedules());
        if let Some(job_type) = with_runtime_schedules.filter(|_| config.is_redis_alone()) {
            let problem = "schedules made at run time need a database that all hosts share, and with SQLite and \
                           [redis] they share only Redis";
            return Err(jobs.table(&job_type.name)?.error("runtime_schedules", problem));
        }
        config.warnings.extend(warnings::about(
            &config,
            main,
            &jobs,
            &NamedTables::collect(files, "workers")?,
        )?);
        Ok(config)
    }

    /// Hosts share Redis, and each has its own SQLite file.
    pub fn is_redis_alone(&self) -> bool {
        self.redis.is_some() && matches!(self.database.url, DatabaseUrl::Sqlite(_))
    }

    /// What `check` says: the warnings, and hints at what is often a mistake but may be meant.
    pub fn warnings_and_hints(&self) -> Vec<String> {
        let sends_null = |schedule: &&Arc<Schedule>| {
            let is_url = matches!(&schedule.job_type.action, Action::Url(action) if action.sends_null());
            is_url && schedule.payload.as_str() == "null"
        };
        let hints = self.schedules.values().filter(sends_null).map(|schedule| {
            format!(
                "jobs.{}: with no `payload` the request's body is `null`, which servers such as Express refuse; \
                 set `payload = {{}}`",
                schedule.name
            )
        });
        self.url_warnings.iter().chain(&self.warnings).cloned().chain(hints).collect()
    }

    pub fn stores(&self) -> Stores {
        Stores { database: Some(self.database.clone()), redis: self.redis.clone() }
    }

    pub fn unknown_type(&self, name: &str) -> String {
        unknown_type(&self.types, name)
    }
}

/// The stores that the environment names, for `cronce lock` without a config.
pub fn stores_from_environment(warnings: &mut Vec<String>) -> Result<Option<Stores>, ConfigError> {
    let variables = Variables::without_file(Needs::Stores);
    let database = sections::database_url(None, &absolute(Path::new(".")), &variables, warnings)?
        .map(|url| DatabaseSettings { url, table_prefix: String::new() });
    let redis = sections::redis_url(None, &variables, warnings)?
        .map(|url| RedisSettings { url, prefix: RedisSettings::DEFAULT_PREFIX.to_owned() });
    Ok((database.is_some() || redis.is_some()).then_some(Stores { database, redis }))
}

/// Whether the environment names a store, which `cronce lock` then uses without a config.
pub fn environment_names_store() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|url| !url.is_empty());
    is_set(sections::DATABASE_VARIABLE) || is_set(sections::REDIS_VARIABLE)
}
