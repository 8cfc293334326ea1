//! Where the stores are, how long history is kept, and what is logged.

use super::secret::{Secret, origin};
use super::words::word_enum;
use serde::{Deserialize, Serialize};
use std::{fmt, path::Path, path::PathBuf, time::Duration};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    Postgres(Secret),
    MySql(Secret),
}

impl DatabaseUrl {
    /// Errors never repeat the URL, which may hold a password.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        match scheme.to_lowercase().as_str() {
            "sqlite" => {
                let path = rest.strip_prefix("//").unwrap_or(rest).trim_end_matches("?mode=rwc");
                if path.is_empty() || path.contains(":memory:") || path.contains('?') {
                    return Err(
                        "a SQLite URL names a file and takes no options, like sqlite://cronce.db".to_owned()
                    );
                }
                Ok(Self::Sqlite(
                    folder.join(&*percent_encoding::percent_decode_str(path).decode_utf8_lossy()),
                ))
            }
            "postgres" | "postgresql" => server_url(format!("postgres:{rest}")).map(Self::Postgres),
            "mysql" | "mariadb" => server_url(format!("mysql:{rest}")).map(Self::MySql),
            _ => Err(
                "a database URL begins with sqlite://, postgres://, postgresql://, mysql:// or mariadb://"
                    .to_owned(),
            ),
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::Postgres(url) | Self::MySql(url) => f.write_str(&without_credentials(url)),
        }
    }
}

fn server_url(text: String) -> Result<Secret, String> {
    let hint = "percent-encode any / ? # or @ in the password";
    let url = url::Url::parse(&text).map_err(|error| format!("the URL is not valid ({error}); {hint}"))?;
    // An unescaped character can end the credentials early, and the rest would be shown as the host or path.
    let stray_at = url.path().contains('@')
        || url.fragment().is_some()
        || url.query_pairs().any(|(key, _)| key.contains('@'));
    if url.cannot_be_a_base() || stray_at {
        return Err(format!("the URL is not valid; write SCHEME://USER:PASSWORD@HOST:PORT/NAME, and {hint}"));
    }
    Ok(Secret::new(text))
}

fn without_credentials(url: &Secret) -> String {
    url::Url::parse(url.expose()).map(|url| origin(&url) + url.path()).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseSettings {
    pub url: DatabaseUrl,
    pub table_prefix: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedisSettings {
    pub url: Secret,
    pub prefix: String,
}

impl RedisSettings {
    pub const DEFAULT_PREFIX: &str = "cronce";

    pub fn parse_url(text: &str) -> Result<Secret, String> {
        match text.trim().split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            Some((scheme, rest)) if scheme == "redis" || scheme == "rediss" => {
                server_url(format!("{scheme}://{rest}"))
            }
            _ => Err("a Redis URL begins with redis:// or rediss://".to_owned()),
        }
    }
}

impl fmt::Display for RedisSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&without_credentials(&self.url))
    }
}

/// At least one is set. Only `cronce lock` can do without a database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stores {
    pub database: Option<DatabaseSettings>,
    pub redis: Option<RedisSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// Also cancelled and skipped.
    pub succeeded: Duration,
    pub failed: Duration,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_shown_whether_or_not_the_url_is_valid() {
        for url in [
            "mariadb://app:hunter2@db:3306/app",
            "postgres://app@db/app?password=hunter2",
            "postgres://app:12/hunter2@db/app",
            "postgres://app:12?hunter2@db/app",
            "postgres://app:hunter2#x@db/app",
            "postgres:app:hunter2",
            "oracle://app:hunter2@db",
        ] {
            let shown = DatabaseUrl::parse(url, Path::new("/"))
                .map_or_else(|error| error, |url| format!("{url} {url:?}"));
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}
