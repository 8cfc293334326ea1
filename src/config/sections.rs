//! The tables of the config other than jobs.

use super::{error::ConfigError, store_url, table::Table, values};
use crate::domain::secret::Secret;
use crate::domain::settings::{
    DatabaseSettings, DatabaseUrl, LogSettings, RedisSettings, RedisUrl, Retention,
};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::{collections::BTreeMap, path::Path, time::Duration};
use toml::de::DeValue;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpSettings {
    pub listen: Option<SocketAddr>,
    pub token: Option<Secret>,
    pub read_token: Option<Secret>,
}

impl HttpSettings {
    pub fn check_exposure(&self) -> Result<(), String> {
        match self.listen {
            Some(address) if !address.ip().is_loopback() && self.token.is_none() => {
                Err(format!("{address} can be reached from other hosts, so `token` must be set in [http]"))
            }
            _ => Ok(()),
        }
    }
}

/// Reads a store's URL from its variable, or else from the table's `url`. Each warning names where it came from.
fn read_url<T>(
    variable: &str,
    table: Option<&Table>,
    warnings: &mut Vec<String>,
    parse: impl Fn(&str, &mut Vec<String>) -> Result<T, String>,
) -> Result<Option<T>, ConfigError> {
    let mut found = Vec::new();
    let (url, source) = match (std::env::var(variable).ok().filter(|text| !text.is_empty()), table) {
        (Some(text), _) => {
            let url =
                parse(&text, &mut found).map_err(|problem| ConfigError(format!("{variable}: {problem}")))?;
            (Some(url), variable.to_owned())
        }
        (None, Some(table)) => {
            (table.get("url", |value| parse(&values::expanded(value)?, &mut found))?, table.name_of("url"))
        }
        (None, None) => return Ok(None),
    };
    warnings.extend(found.iter().map(|warning| format!("{source}: {warning}")));
    Ok(url)
}

pub fn database_url(
    table: Option<&Table>,
    folder: &Path,
    warnings: &mut Vec<String>,
) -> Result<Option<DatabaseUrl>, ConfigError> {
    read_url("CRONCE_DATABASE_URL", table, warnings, |text, found| store_url::database(text, folder, found))
}

pub fn redis_url(table: Option<&Table>, warnings: &mut Vec<String>) -> Result<Option<RedisUrl>, ConfigError> {
    read_url("CRONCE_REDIS_URL", table, warnings, store_url::redis)
}

pub fn database(
    top: &Table,
    folder: &Path,
    warnings: &mut Vec<String>,
) -> Result<DatabaseSettings, ConfigError> {
    let table = top.table("database")?.only(&["url", "table_prefix"])?;
    let url = database_url(Some(&table), folder, warnings)?;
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

pub fn redis(top: &Table, warnings: &mut Vec<String>) -> Result<Option<RedisSettings>, ConfigError> {
    let table = top.table("redis")?.only(&["url", "prefix"])?;
    let url = redis_url(Some(&table), warnings)?;
    let prefix = table.get("prefix", values::name)?;
    if url.is_none() && prefix.is_some() {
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

pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let resolved = match text.strip_prefix("localhost:") {
        Some(port) => port.parse().ok().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        None => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
    };
    resolved.ok_or_else(|| format!("{text:?} is not an address and port such as 127.0.0.1:7070"))
}

pub fn http(top: &Table) -> Result<HttpSettings, ConfigError> {
    let table = top.table("http")?.only(&["listen", "token", "read_token"])?;
    let token = |value: &DeValue| match values::expanded(value)?.trim() {
        "" => Err("the token is empty".to_owned()),
        token => Ok(Secret::new(token)),
    };
    let http = HttpSettings {
        listen: table.get("listen", |value| parse_listen(values::text(value)?))?,
        token: table.get("token", token)?,
        read_token: table.get("read_token", token)?,
    };
    if http.read_token.is_some() && (http.token.is_none() || http.token == http.read_token) {
        return Err(
            table.error("read_token", "it limits nothing unless `token` is set too, to a different value")
        );
    }
    http.check_exposure().map_err(|problem| table.error("listen", &problem))?;
    Ok(http)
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

pub fn retention(top: &Table) -> Result<Retention, ConfigError> {
    let table = top.table("retention")?.only(&["succeeded", "failed"])?;
    Ok(Retention {
        succeeded: table.get("succeeded", values::duration)?.unwrap_or(7 * DAY),
        failed: table.get("failed", values::duration)?.unwrap_or(30 * DAY),
    })
}
