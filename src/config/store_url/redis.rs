//! The URLs of Redis: one server by TCP or by its socket, or the Sentinels that know the primary.

use super::parameter::{Parameter, is_about_security};
use super::server_url::{ServerUrl, login_parameters, with_parameters};
use crate::domain::secret::Secret;
use crate::domain::settings::{RedisUrl, SentinelUrls};
use percent_encoding::percent_decode_str;
use redis::IntoConnectionInfo;
use url::Url;

const SENTINEL_PORT: u16 = 26379;
const MOST_SENTINELS: usize = 32;
const NO_CLUSTER: &str = "Redis Cluster is not supported; name one primary, or write redis+sentinel://";

pub fn parse(text: &str, warnings: &mut Vec<String>) -> Result<RedisUrl, String> {
    let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
    let (scheme, has_sentinels) = match &*scheme.to_lowercase() {
        "redis" | "unix" | "redis+unix" => ("redis", false),
        "rediss" => ("rediss", false),
        "redis+sentinel" => ("redis", true),
        "rediss+sentinel" => ("rediss", true),
        other if other.contains("cluster") => return Err(NO_CLUSTER.to_owned()),
        _ => {
            return Err(
                "a Redis URL begins with redis://, rediss://, redis+sentinel:// or unix://".to_owned()
            );
        }
    };
    let url = ServerUrl::parse(scheme, rest)?;
    // A path of only digits is the number of a database.
    let names_a_socket =
        !has_sentinels && scheme == "redis" && url.server.path().contains(char::is_alphabetic);
    if !url.names_a_host && !names_a_socket {
        return Err("the URL names no host".to_owned());
    }
    if !matches!(url.server.username(), "" | "default") && url.server.password().is_none() {
        warnings.push(
            "a user with no password is ignored; for a password alone, write redis://:PASSWORD@HOST"
                .to_owned(),
        );
    }
    if has_sentinels {
        return sentinels(url, warnings).map(RedisUrl::Sentinel);
    }
    let server = url.only_server(NO_CLUSTER)?;
    if url.names_a_host {
        by_tcp(&server, url.parameters, warnings).map(RedisUrl::Direct)
    } else {
        by_socket(&server, url.parameters, warnings).map(RedisUrl::Direct)
    }
}

fn by_tcp(server: &Url, parameters: Vec<Parameter>, warnings: &mut Vec<String>) -> Result<Secret, String> {
    let database: u32 = match server.path().trim_matches('/') {
        "" => 0,
        number => number.parse().map_err(|_| "the URL's path must be the number of a database, as in /2")?,
    };
    let mut kept = Vec::new();
    for parameter in parameters {
        match &*parameter.plain_name() {
            "db" | "database" | "dbindex" if parameter.value.parse() == Ok(database) => {}
            "db" | "database" | "dbindex" => {
                return Err(parameter.says(&format!(
                    "is not honoured, so cronce would lock in database {database} and not see the application's \
                     locks; put the number in the path, as in redis://HOST/2, and change that only with every node \
                     stopped, or remove it to stay in database {database}"
                )));
            }
            _ => kept.extend(honoured(parameter, server, warnings)?),
        }
    }
    accepted(with_parameters(server.as_str(), &kept))
}

/// The path is the socket's, so the login and the database go in parameters.
fn by_socket(server: &Url, parameters: Vec<Parameter>, warnings: &mut Vec<String>) -> Result<Secret, String> {
    let mut kept = login_parameters(server, ["user", "pass"]);
    for parameter in parameters {
        match &*parameter.plain_name() {
            "db" | "database" | "dbindex" => kept.push(Parameter::new("db", &parameter.value)),
            "user" | "username" => kept.push(Parameter::new("user", &parameter.value)),
            "pass" | "password" => kept.push(Parameter::new("pass", &parameter.value)),
            _ => kept.extend(honoured(parameter, server, warnings)?),
        }
    }
    accepted(with_parameters(&format!("unix://{}", server.path()), &kept))
}

/// The URL's login and database are the primary's. The Sentinels may have a login of their own.
fn sentinels(url: ServerUrl, warnings: &mut Vec<String>) -> Result<SentinelUrls, String> {
    if url.other_servers.len() >= MOST_SENTINELS {
        return Err(format!("the URL names more than the limit of {MOST_SENTINELS} Sentinels"));
    }
    let mut primary = url.server.clone();
    let path = primary.path().trim_matches('/').to_owned();
    let (name, database) = path.split_once('/').unwrap_or((&path, ""));
    if name.is_empty() {
        return Err(
            "the URL must end with the primary's name, as in redis+sentinel://HOST,HOST/mymaster".to_owned()
        );
    }
    primary.set_path(&format!("/{database}"));
    let (mut user, mut password, mut others) = (String::new(), String::new(), Vec::new());
    for parameter in url.parameters {
        match &*parameter.plain_name() {
            "sentinelusername" => user = parameter.value_for_login(),
            "sentinelpassword" => password = parameter.value_for_login(),
            _ => others.push(parameter),
        }
    }
    if !user.is_empty() && password.is_empty() {
        return Err("`sentinel_username` needs `sentinel_password`".to_owned());
    }
    let sentinel = |server: &Url| {
        let (host, port) = (server.host_str().unwrap_or_default(), server.port().unwrap_or(SENTINEL_PORT));
        accepted(Secret::new(format!("{}://{user}:{password}@{host}:{port}", server.scheme())))
    };
    Ok(SentinelUrls {
        sentinels: [&url.server]
            .into_iter()
            .chain(&url.other_servers)
            .map(sentinel)
            .collect::<Result<_, _>>()?,
        name: percent_decode_str(name).decode_utf8_lossy().into_owned(),
        primary: by_tcp(&primary, others, warnings)?,
    })
}

/// Returns the parameter if the driver honours it. Otherwise it warns or refuses.
fn honoured(
    parameter: Parameter,
    server: &Url,
    warnings: &mut Vec<String>,
) -> Result<Option<Parameter>, String> {
    let (name, uses_tls) = (parameter.plain_name(), server.scheme() == "rediss");
    let is_switch = matches!(&*name, "ssl" | "tls");
    let asks_for_tls = match &*name {
        "scheme" => matches!(&*parameter.plain_value(), "tls" | "rediss"),
        _ => is_about_security(&name) && parameter.as_boolean() != Some(false),
    };
    let warning = match (&*name, &*parameter.plain_value()) {
        (_, "2" | "3" | "resp2" | "resp3") if parameter.name == "protocol" => return Ok(Some(parameter)),
        _ if parameter.name == "protocol" => return Err(parameter.says("must be 2 or 3")),
        ("cluster" | "rediscluster", _) if parameter.as_boolean() != Some(false) => {
            return Err(NO_CLUSTER.to_owned());
        }
        _ if asks_for_tls && !uses_tls => {
            return Err(parameter.says(
                "asks for TLS, which only a URL that begins with rediss:// or rediss+sentinel:// gets",
            ));
        }
        _ if is_switch && asks_for_tls == uses_tls => return Ok(None),
        ("sslcertreqs", "required" | "cert-required") => return Ok(None),
        _ if uses_tls && is_about_security(&name) => parameter.says(
            "is ignored, since rediss:// always verifies the server; name a private CA in SSL_CERT_FILE",
        ),
        ("user" | "username" | "pass" | "password" | "auth", _) => {
            parameter.says("is ignored; write the login as redis://USER:PASSWORD@HOST")
        }
        ("prefix" | "keyprefix" | "namespace", _) => parameter.says("is ignored; set `prefix` in [redis]"),
        _ if name.contains("sentinel") => {
            parameter.says("is ignored; for Sentinel, write redis+sentinel://HOST,HOST/NAME")
        }
        _ => parameter.has_no_effect(),
    };
    warnings.push(warning);
    Ok(None)
}

/// Has the driver read the URL, so that `check` finds what it would refuse.
fn accepted(url: Secret) -> Result<Secret, String> {
    match url.expose().into_connection_info() {
        Ok(_) => Ok(url),
        Err(error) => Err(format!("the URL is not valid ({error})")),
    }
}
