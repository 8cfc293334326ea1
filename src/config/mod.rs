//! Loads and validates `config.toml`, and imports crontabs.

mod command_action;
mod error;
mod flows;
pub mod import;
mod job_checks;
mod job_keys;
mod job_type;
mod sections;
pub mod store_url;
mod table;
#[cfg(test)]
mod tests;
mod url_action;
mod values;
mod warnings;
mod workers;

pub use error::ConfigError;
pub use sections::{HttpSettings, NodeSettings, parse_listen};

use crate::domain::job::job_type::{Action, JobTypes, unknown_type};
use crate::domain::schedule::configured::{Schedule, Schedules};
use crate::domain::settings::{DatabaseSettings, DatabaseUrl, LogSettings, RedisSettings, Retention, Stores};
use crate::domain::{text, time};
use jiff::tz::TimeZone;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use table::{Source, Table};

const MAX_BYTES: u64 = 16 << 20;
const TOP_KEYS: [&str; 10] =
    ["timezone", "database", "redis", "node", "http", "log", "retention", "defaults", "workers", "jobs"];

#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    pub timezone: TimeZone,
    pub database: DatabaseSettings,
    pub redis: Option<RedisSettings>,
    pub node: NodeSettings,
    pub http: HttpSettings,
    pub log: LogSettings,
    pub retention: Retention,
    pub types: Arc<JobTypes>,
    pub schedules: Arc<Schedules>,
    pub warnings: Vec<String>,
    /// About the stores' URLs. These may explain why a connection fails, so they are given before it is tried.
    pub url_warnings: Vec<String>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let fail = |problem: String| ConfigError(format!("{}: {problem}", path.display()));
        let mut bytes = Vec::new();
        std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
            |error| {
                fail(match error.kind() {
                    std::io::ErrorKind::NotFound => {
                        "no such config file; pass --config PATH, or write one with `cronce init`".into()
                    }
                    _ => format!("cannot read the config: {error}"),
                })
            },
        )?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(fail("the config is larger than the limit of 16 MiB".to_owned()));
        }
        Self::parse(&text::decode(&bytes).map_err(|error| fail(error.to_string()))?, path)
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        let source = Source { text, path };
        let document = source.parse()?;
        let top = Table::root(&source, &document).only(&TOP_KEYS)?;
        let path = absolute(path);
        let folder = path.parent().unwrap_or(Path::new("/"));
        let timezone = top.get("timezone", |value| time::parse_zone(values::text(value)?))?;
        let mut warnings = Vec::new();
        if timezone.is_none() {
            warnings.extend(warnings::about_host_zone());
        }
        let timezone = timezone.unwrap_or(TimeZone::UTC);
        let (types, schedules) = job_type::read_all(&top, folder, &timezone)?;
        let mut url_warnings = Vec::new();
        let mut config = Self {
            database: sections::database(&top, folder, &mut url_warnings)?,
            redis: sections::redis(&top, &mut url_warnings)?,
            node: sections::node(&top)?,
            http: sections::http(&top)?,
            log: sections::log(&top)?,
            retention: sections::retention(&top)?,
            types: Arc::new(types),
            schedules: Arc::new(schedules),
            path,
            timezone,
            warnings,
            url_warnings,
        };
        let with_runtime_schedules = config.types.values().find(|it| it.has_runtime_schedules());
        if let Some(job_type) = with_runtime_schedules.filter(|_| config.is_redis_alone()) {
            let problem = "schedules made at run time need a database that all hosts share, and with SQLite and \
                           [redis] they share only Redis";
            return Err(top.table("jobs")?.table(&job_type.name)?.error("runtime_schedules", problem));
        }
        config.warnings.extend(warnings::about(&config, &top)?);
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
    let database = sections::database_url(None, &absolute(Path::new(".")), warnings)?
        .map(|url| DatabaseSettings { url, table_prefix: String::new() });
    let redis = sections::redis_url(None, warnings)?
        .map(|url| RedisSettings { url, prefix: RedisSettings::DEFAULT_PREFIX.to_owned() });
    Ok((database.is_some() || redis.is_some()).then_some(Stores { database, redis }))
}

/// Keeps symlinks, also in the working directory, so that jobs follow a `current` link across deploys.
pub fn absolute(path: &Path) -> PathBuf {
    let physical = std::env::current_dir().unwrap_or_default();
    let logical = std::env::var_os("PWD").map(PathBuf::from);
    let logical =
        logical.filter(|pwd| pwd.is_absolute() && pwd.canonicalize().is_ok_and(|real| real == physical));
    logical.unwrap_or(physical).join(path).components().collect()
}
