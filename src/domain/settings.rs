//! Where the stores are, and what is logged.

use super::secret::{Secret, origin};
use super::words::word_enum;
use serde::{Deserialize, Serialize};
use std::{fmt, path::PathBuf, time::Duration};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    Postgres(Secret),
    MySql(Secret),
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::Postgres(url) | Self::MySql(url) => f.write_str(&without_credentials(url)),
        }
    }
}

/// Of the query it shows only what says where the store is.
fn without_credentials(url: &Secret) -> String {
    let Ok(url) = url::Url::parse(url.expose()) else { return String::new() };
    let is_place = |name: &str| matches!(name, "host" | "hostaddr" | "port" | "dbname" | "socket" | "db");
    let places = url.query_pairs().filter(|(name, _)| is_place(name));
    let query = places.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
    format!("{}{}{}{query}", origin(&url), url.path(), if query.is_empty() { "" } else { "?" })
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseSettings {
    pub url: DatabaseUrl,
    pub table_prefix: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RedisUrl {
    Direct(Secret),
    Sentinel(SentinelUrls),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SentinelUrls {
    pub sentinels: Vec<Secret>,
    /// What the Sentinels call the primary.
    pub name: String,
    /// How to use the primary. Its host and port are to be replaced by those that the Sentinels give.
    pub primary: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedisSettings {
    pub url: RedisUrl,
    pub prefix: String,
}

impl RedisSettings {
    pub const DEFAULT_PREFIX: &str = "cronce";
}

impl fmt::Display for RedisSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.url {
            RedisUrl::Direct(url) => f.write_str(&without_credentials(url)),
            RedisUrl::Sentinel(SentinelUrls { sentinels, name, .. }) => {
                let shown: Vec<String> = sentinels.iter().map(without_credentials).collect();
                let (schemes, hosts): (Vec<_>, Vec<_>) =
                    shown.iter().filter_map(|it| it.split_once("://")).unzip();
                write!(f, "{}+sentinel://{}/{name}", schemes.first().unwrap_or(&"redis"), hosts.join(","))
            }
        }
    }
}

/// At least one is set. Only `cronce lock` can do without a database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stores {
    pub database: Option<DatabaseSettings>,
    pub redis: Option<RedisSettings>,
}

word_enum! { LogFormat { Text = "text", Json = "json" } }
word_enum! { LogLevel { Trace = "trace", Debug = "debug", Info = "info", Warn = "warn", Error = "error", Off = "off" } }

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogSettings {
    pub format: LogFormat,
    pub level: LogLevel,
    pub metrics_interval: Duration,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { format: LogFormat::Text, level: LogLevel::Info, metrics_interval: Duration::from_secs(60) }
    }
}
