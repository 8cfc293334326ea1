//! The URLs of MySQL and MariaDB.

use super::parameter::Parameter;
use super::server_url::{NAME_THE_PRIMARY, ServerUrl, accepted_by, with_parameters};
use super::tls::{Level, Tls};
use crate::domain::secret::Secret;
use sqlx::mysql::MySqlConnectOptions;
use std::path::Path;

/// What the driver honours apart from TLS, in its exact spelling. Its character set and time zone are left at their
/// defaults, utf8mb4 and UTC: another set would lose characters, and another zone make the clock ambiguous.
const HONOURED: [&str; 3] = ["socket", "statement-cache-capacity", "tls-sni-servername"];

pub fn parse(rest: &str, folder: &Path, warnings: &mut Vec<String>) -> Result<Secret, String> {
    let url = ServerUrl::parse("mysql", rest)?;
    let mut server = url.only_server(NAME_THE_PRIMARY)?;
    if server.path().trim_matches('/').is_empty() {
        return Err("the URL names no database, as in mysql://HOST/NAME".to_owned());
    }
    // Older versions ignore `unix_socket` and go by TCP, so it is honoured only in the one form that they refuse.
    let has_login_but_no_host = !url.names_a_host && !server.username().is_empty();
    let (mut kept, mut tls) = (Vec::new(), Tls::default());
    for parameter in url.parameters {
        let no_login = |()| parameter.says("cannot be put in this URL");
        match (&*parameter.plain_name(), &*parameter.plain_value()) {
            _ if HONOURED.contains(&&*parameter.name) => kept.push(parameter),
            // JDBC gives the login in this way.
            ("user", _) if server.username().is_empty() => {
                server.set_username(&parameter.value_for_login()).map_err(no_login)?
            }
            ("password", _) if server.password().is_none() => {
                server.set_password(Some(&parameter.value_for_login())).map_err(no_login)?
            }
            ("unixsocket" | "socketpath", _) if has_login_but_no_host => {
                kept.push(Parameter::new("socket", &parameter.value))
            }
            ("unixsocket" | "socketpath", _) => {
                warnings.push(parameter.says("is ignored; to use the socket, write `socket=PATH`"))
            }
            ("charset" | "encoding" | "characterencoding", "utf8mb4") => {}
            ("charset" | "encoding" | "characterencoding" | "collation", _) => {
                warnings.push(parameter.says("is ignored, since cronce always uses utf8mb4; remove it"))
            }
            // An unescaped plus has become a space.
            ("timezone" | "servertimezone", "z" | "utc" | "+00:00" | "00:00") => {}
            ("timezone" | "servertimezone", _) => warnings
                .push(parameter.says("is ignored, since cronce's connections always use UTC; remove it")),
            _ => tls.take_or_warn(parameter, warnings)?,
        }
    }
    kept.extend(tls.into_parameters(folder, None, word_for, warnings)?);
    accepted_by::<MySqlConnectOptions>(with_parameters(server.as_str(), &kept))
}

fn word_for(level: Level) -> &'static str {
    match level {
        Level::Off => "disabled",
        Level::Preferred => "preferred",
        Level::Unchecked | Level::Required => "required",
        Level::VerifyCa => "verify_ca",
        Level::VerifyFull => "verify_identity",
    }
}
