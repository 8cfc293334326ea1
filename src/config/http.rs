//! The `[http]` table, with its tokens.

use super::table::{NamedTables, Table};
use super::{error::ConfigError, values, variables::Variables};
use crate::domain::access::{AccessToken, Right, Scope};
use crate::domain::{job::job_type::check_name_of, secret::Secret};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

const MOST_BASE_PATH_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HttpSettings {
    pub listen: Option<SocketAddr>,
    /// Such as `/cronce`, with no slash at its end. Empty if the routes begin at the root.
    pub base_path: String,
    /// With none, any process on the host may do anything.
    pub tokens: Vec<AccessToken>,
}

impl HttpSettings {
    pub fn check_exposure(&self) -> Result<(), String> {
        match self.listen {
            Some(address) if !address.ip().is_loopback() && self.tokens.is_empty() => {
                Err(format!("{address} can be reached from other hosts, so `token` must be set in [http]"))
            }
            _ => Ok(()),
        }
    }
}

pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let resolved = match text.strip_prefix("localhost:") {
        Some(port) => port.parse().ok().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        None => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
    };
    resolved.ok_or_else(|| format!("{text:?} is not an address and port such as 127.0.0.1:7070"))
}

/// The path goes into routes, links and a cookie unchanged, so it may only have characters that none of those escape.
fn parse_base_path(text: &str) -> Result<String, String> {
    let is_plain = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
    };
    match text.trim().trim_matches('/') {
        "" => Ok(String::new()),
        path if path.len() > MOST_BASE_PATH_BYTES => Err("it is past the limit of 200 characters".to_owned()),
        path if path.split('/').all(is_plain) => Ok(format!("/{path}")),
        _ => Err(format!(
            "{text:?} is not a path such as \"/cronce\", of letters, digits and -._~ between slashes"
        )),
    }
}

pub fn read(top: &Table, jobs: &NamedTables, variables: &Variables) -> Result<HttpSettings, ConfigError> {
    let table = top.table("http")?.only(&["listen", "base_path", "token", "read_token", "tokens"])?;
    let (named, mut tokens) = (table.table("tokens")?, Vec::new());
    let built_in = [("token", Right::ALL), ("read_token", &[Right::Read])];
    for (key, can) in built_in {
        if let Some(secret) = secret(&table, key, variables)? {
            tokens.push(AccessToken { name: key.to_owned(), secret, can: can.to_vec(), scope: Scope::All });
        }
    }
    let is_alone = !table.has("token") && named.keys().next().is_none();
    if table.has("read_token") && (is_alone || matches!(&*tokens, [full, read] if full.secret == read.secret))
    {
        let problem = "it limits nothing unless `token` is set too, to a different value";
        return Err(table.error("read_token", problem));
    }
    for name in named.keys() {
        check_name_of("token", name).map_err(|problem| named.error(name, &problem))?;
        let token = named_token(name, &named.table(name)?, jobs, variables)?;
        // The audit trail goes by the name, and access by the value.
        if let Some(twin) = tokens.iter().find(|it| it.secret == token.secret || it.name == token.name) {
            return Err(named.error(name, &format!("it has the same name or value as `{}`", twin.name)));
        }
        tokens.push(token);
    }
    let http = HttpSettings {
        listen: table.get("listen", |value| parse_listen(values::text(value)?))?,
        base_path: table.get("base_path", |value| parse_base_path(values::text(value)?))?.unwrap_or_default(),
        tokens,
    };
    http.check_exposure().map_err(|problem| table.error("listen", &problem))?;
    Ok(http)
}

fn named_token(
    name: &str,
    table: &Table,
    jobs: &NamedTables,
    variables: &Variables,
) -> Result<AccessToken, ConfigError> {
    let table = table.clone().only(&["token", "can", "types"])?;
    let secret = secret(&table, "token", variables)?.ok_or_else(|| table.error("", "set `token`"))?;
    let can = table.get("can", |value| values::list(value, values::word))?.filter(|can| !can.is_empty());
    let can = can.ok_or_else(|| {
        table.error("can", "list what the token can do: enqueue, read, operate or schedule")
    })?;
    let types = table.get("types", values::names)?;
    jobs.check_types_exist(&table, "types", types.as_deref().unwrap_or_default())?;
    Ok(AccessToken { name: name.to_owned(), secret, can, scope: types.map_or(Scope::All, Scope::only) })
}

/// A token that lacks its variable gets a value that no other has and no request can send.
fn secret(table: &Table, key: &str, variables: &Variables) -> Result<Option<Secret>, ConfigError> {
    let read = |text: &str| match text.trim() {
        "" => Err("the token is empty".to_owned()),
        token => Ok(Secret::new(token)),
    };
    let stand_in = |_| Secret::new(format!("\0{}", table.name_of(key)));
    Ok(variables.expand(table, key, read)?.map(|secret| secret.unwrap_or_else(stand_in)))
}
