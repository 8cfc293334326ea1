//! PostgreSQL's URLs.

use super::parameter::Parameter;
use super::server_url::{NAME_THE_PRIMARY, ServerUrl, accepted_by, login_parameters, with_parameters};
use super::tls::{self, Level, Tls};
use crate::domain::secret::Secret;
use sqlx::postgres::PgConnectOptions;
use std::path::Path;

/// What the driver honours apart from TLS, in its exact spelling. It also takes `options[NAME]`.
const HONOURED: [&str; 9] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
    "statement-cache-capacity",
];

pub fn parse(rest: &str, is_jdbc: bool, folder: &Path, warnings: &mut Vec<String>) -> Result<Secret, String> {
    let url = ServerUrl::parse("postgres", rest)?;
    let server = url.only_server(NAME_THE_PRIMARY)?;
    let (mut base, mut kept) = (server.to_string(), Vec::new());
    // With no host, the driver looks for the local socket. It then takes a login and port only as parameters.
    if !url.names_a_host {
        base = format!("postgres://{}", server.path());
        kept.extend(login_parameters(&server, ["user", "password"]));
        kept.extend(server.port().map(|port| Parameter::new("port", &port.to_string())));
    }
    let mut tls = Tls::default();
    let has_mode = url.parameters.iter().any(|parameter| parameter.plain_name() == "sslmode");
    for parameter in url.parameters {
        match &*parameter.plain_name() {
            _ if HONOURED.contains(&&*parameter.name) => kept.push(parameter),
            _ if parameter.name.starts_with("options[") && parameter.name.ends_with(']') => kept.push(parameter),
            // To JDBC's driver this means more than it does to libpq.
            "ssl" if is_jdbc && !has_mode && parameter.as_boolean() == Some(true) => tls.demand(Level::VerifyFull),
            "applicationname" => kept.push(Parameter::new("application_name", &parameter.value)),
            "schema" | "currentschema" | "searchpath" | "schemasearchpath" => warnings.push(parameter.says(
                "is ignored, so the tables are in the user's default schema, usually `public`; remove it, or for a \
                 new store write `options=-csearch_path%3DNAME`",
            )),
            _ => tls.take_or_warn(parameter, warnings)?,
        }
    }
    // The driver reads this variable too, and a level that is only implied must not weaken it.
    let default =
        std::env::var("PGSSLMODE").ok().and_then(|mode| tls::level(&Parameter::new("", &mode)).ok());
    kept.extend(tls.into_parameters(folder, default, word_for, warnings)?);
    accepted_by::<PgConnectOptions>(with_parameters(&base, &kept))
}

fn word_for(level: Level) -> &'static str {
    match level {
        Level::Off => "disable",
        Level::Preferred => "prefer",
        Level::Unchecked | Level::Required => "require",
        Level::VerifyCa => "verify-ca",
        Level::VerifyFull => "verify-full",
    }
}
