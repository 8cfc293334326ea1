//! Reads the URLs of the stores, as people paste them from frameworks and hosting services.
//!
//! The drivers drop a parameter that they do not know. So each URL is written anew with only what its driver
//! honours, and every other parameter gets a warning, or an error if ignoring it would be unsafe.
//!
//! A parameter that chooses the server, database or schema must never be newly honoured: a store that was made
//! while it was ignored would no longer be found. No message repeats a value, which may be a password.

mod mysql;
mod parameter;
mod postgres;
mod redis;
mod server_url;
#[cfg(test)]
mod tests;
mod tls;

pub use redis::parse as redis;

use crate::domain::settings::DatabaseUrl;
use std::path::Path;

pub fn database(text: &str, folder: &Path, warnings: &mut Vec<String>) -> Result<DatabaseUrl, String> {
    let is_jdbc = text.trim().starts_with("jdbc:");
    let (scheme, rest) = text.trim().trim_start_matches("jdbc:").split_once(':').unwrap_or_default();
    let scheme = scheme.to_lowercase();
    // SQLAlchemy puts its driver after a plus. A scheme such as `mysql+ssl` stays whole, and so is refused.
    let kind = match scheme.split_once('+') {
        Some((kind, driver)) if !parameter::is_about_security(driver) => kind,
        _ => &scheme,
    };
    match kind {
        "sqlite" => sqlite(rest, folder),
        "postgres" | "postgresql" | "pgsql" | "postgis" => {
            postgres::parse(rest, is_jdbc, folder, warnings).map(DatabaseUrl::Postgres)
        }
        "mysql" | "mariadb" | "mysql2" | "trilogy" => {
            mysql::parse(rest, folder, warnings).map(DatabaseUrl::MySql)
        }
        _ => Err("a database URL begins with sqlite://, postgres://, postgresql://, mysql:// or mariadb://"
            .to_owned()),
    }
}

fn sqlite(rest: &str, folder: &Path) -> Result<DatabaseUrl, String> {
    let path = rest.strip_prefix("//").unwrap_or(rest).trim_end_matches("?mode=rwc");
    if path.is_empty() || path.contains(":memory:") || path.contains('?') {
        return Err("a SQLite URL names a file and takes no options, like sqlite://cronce.db".to_owned());
    }
    Ok(DatabaseUrl::Sqlite(folder.join(&*percent_encoding::percent_decode_str(path).decode_utf8_lossy())))
}
