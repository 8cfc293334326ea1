//! The tables `[database]`, `[redis]`, `[node]`, `[log]` and `[retention]`.

use super::variables::{Needs, Variables};
use super::{error::ConfigError, store_url, table::Table, values};
use crate::domain::retention::Retention;
use crate::domain::settings::{DatabaseSettings, DatabaseUrl, LogSettings, RedisSettings, RedisUrl};
use std::{collections::BTreeMap, path::Path, time::Duration};
use toml::de::DeValue;

pub const DATABASE_VARIABLE: &str = "CRONCE_DATABASE_URL";
pub const REDIS_VARIABLE: &str = "CRONCE_REDIS_URL";
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSettings {
    pub host: Option<String>,
    pub name: Option<String>,
    pub concurrency: usize,
    pub queues: Vec<String>,
    pub queue_concurrency: BTreeMap<String, usize>,
    pub drain_timeout: Option<Duration>,
}

impl NodeSettings {
    pub fn parse_name(text: &str) -> Result<String, String> {
        values::check_name(text)
    }
}

/// Reads a store's URL from its variable, or else from the table's `url`. Each warning names where it came from.
///
/// `stand_in` takes the place of a URL that lacks a variable, for a command that connects to nothing.
fn read_url<T>(
    (variable, stand_in): (&str, &str),
    table: Option<&Table>,
    variables: &Variables,
    warnings: &mut Vec<String>,
    parse: impl Fn(&str, &mut Vec<String>) -> Result<T, String>,
) -> Result<Option<T>, ConfigError> {
    let mut found = Vec::new();
    let (url, source) = match (variables.of_environment(variable).filter(|text| !text.is_empty()), table) {
        (Some(text), _) => {
            let url =
                parse(&text, &mut found).map_err(|problem| ConfigError(format!("{variable}: {problem}")))?;
            (Some(url), variable.to_owned())
        }
        (None, Some(table)) => {
            let url = variables.expand(table, "url", |text| parse(text, &mut found))?;
            // If the file could change the store unasked, a user who cannot read it would use another store.
            if variables.is_unused_in_file(variable) {
                let problem =
                    format!("{variable} in `env_file` has no effect until this is \"${{{variable}}}\"");
                return Err(table.error("url", &problem));
            }
            (url.and_then(|url| url.or_else(|_| parse(stand_in, &mut Vec::new())).ok()), table.name_of("url"))
        }
        (None, None) => return Ok(None),
    };
    warnings.extend(found.iter().map(|warning| format!("{source}: {warning}")));
    Ok(url)
}

pub fn database_url(
    table: Option<&Table>,
    folder: &Path,
    variables: &Variables,
    warnings: &mut Vec<String>,
) -> Result<Option<DatabaseUrl>, ConfigError> {
    let parse = |text: &str, found: &mut Vec<String>| store_url::database(text, folder, found);
    read_url((DATABASE_VARIABLE, "postgres://unset.invalid/unset"), table, variables, warnings, parse)
}

pub fn redis_url(
    table: Option<&Table>,
    variables: &Variables,
    warnings: &mut Vec<String>,
) -> Result<Option<RedisUrl>, ConfigError> {
    read_url((REDIS_VARIABLE, "redis://unset.invalid"), table, variables, warnings, store_url::redis)
}

pub fn database(
    top: &Table,
    variables: &Variables,
    warnings: &mut Vec<String>,
) -> Result<DatabaseSettings, ConfigError> {
    let (table, folder) = (top.table("database")?.only(&["url", "table_prefix"])?, top.folder());
    let url = database_url(Some(&table), folder, variables, warnings)?;
    // The prefix is written into SQL unquoted, and MySQL's table names are case-sensitive only on some systems.
    let table_prefix =
        table.get("table_prefix", |value| {
            let prefix = values::text(value)?;
            let plain = prefix.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
            match plain && prefix.len() <= 32 && !prefix.starts_with(|c: char| c.is_ascii_digit()) {
                true => Ok(prefix.to_owned()),
                false => Err("a prefix is up to 32 characters of a-z 0-9 _, and does not begin with a digit"
                    .to_owned()),
            }
        })?;
    Ok(DatabaseSettings {
        url: url.unwrap_or_else(|| DatabaseUrl::Sqlite(folder.join("cronce.db"))),
        table_prefix: table_prefix.unwrap_or_default(),
    })
}

pub fn redis(
    top: &Table,
    variables: &Variables,
    warnings: &mut Vec<String>,
) -> Result<Option<RedisSettings>, ConfigError> {
    let table = top.table("redis")?.only(&["url", "prefix"])?;
    let url = redis_url(Some(&table), variables, warnings)?;
    let prefix = table.get("prefix", values::name)?;
    if url.is_none() && prefix.is_some() && matches!(variables.needs, Needs::All | Needs::Stores) {
        return Err(table.error("prefix", "it has no effect without `url` or CRONCE_REDIS_URL"));
    }
    Ok(url.map(|url| RedisSettings {
        url,
        prefix: prefix.unwrap_or_else(|| RedisSettings::DEFAULT_PREFIX.to_owned()),
    }))
}

pub fn node(top: &Table) -> Result<NodeSettings, ConfigError> {
    let table = top.table("node")?.only(&[
        "host",
        "name",
        "concurrency",
        "queues",
        "queue_concurrency",
        "drain_timeout",
    ])?;
    let slots = |value: &DeValue| values::integer(value, 1..=100_000).map(|count| count as usize);
    let (caps, mut queue_concurrency) = (table.table("queue_concurrency")?, BTreeMap::new());
    for queue in caps.keys() {
        queue_concurrency.extend(caps.get(queue, slots)?.map(|cap| (queue.trim().to_owned(), cap)));
    }
    Ok(NodeSettings {
        host: table.get("host", values::name)?,
        name: table.get("name", values::name)?,
        concurrency: table.get("concurrency", slots)?.unwrap_or(16),
        queue_concurrency,
        queues: table.get("queues", values::names)?.unwrap_or_default(),
        drain_timeout: table.get("drain_timeout", values::duration)?,
    })
}

pub fn log(top: &Table) -> Result<LogSettings, ConfigError> {
    let table = top.table("log")?.only(&["format", "level", "metrics_interval"])?;
    let default = LogSettings::default();
    Ok(LogSettings {
        format: table.get("format", values::word)?.unwrap_or(default.format),
        level: table.get("level", values::word)?.unwrap_or(default.level),
        metrics_interval: table
            .get("metrics_interval", values::positive_duration)?
            .unwrap_or(default.metrics_interval),
    })
}

/// That of jobs, and that of the audit trail.
pub fn retention(top: &Table) -> Result<(Retention, Duration), ConfigError> {
    let table = top.table("retention")?.only(&["succeeded", "failed", "audit"])?;
    let of_jobs = Retention {
        succeeded: table.get("succeeded", values::duration)?.unwrap_or(7 * DAY),
        failed: table.get("failed", values::duration)?.unwrap_or(30 * DAY),
    };
    Ok((of_jobs, table.get("audit", values::duration)?.unwrap_or(90 * DAY)))
}
