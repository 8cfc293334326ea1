//! The `[mail]` table, and the addresses of a `mail` type.

use super::variables::{Expanded, Variables};
use super::{error::ConfigError, table::Table, values};
use crate::domain::job::mail::{MailSettings, Security, SmtpServer};
use crate::domain::secret::Secret;
use lettre::message::Mailbox;
use percent_encoding::percent_decode_str;
use std::{net::IpAddr, sync::Arc};
use toml::de::DeValue;

const MOST_RECIPIENTS: usize = 100;

pub fn settings(top: &Table, variables: &Variables) -> Result<Expanded<Arc<MailSettings>>, ConfigError> {
    let table = top.table("mail")?.only(&["url", "from"])?;
    let from = table.get("from", |value| mailbox(values::text(value)?.trim()))?;
    let server = variables.expand(&table, "url", server)?.transpose();
    Ok(server.map(|server| Arc::new(MailSettings { server, from })))
}

pub fn recipients(value: &DeValue) -> Result<Vec<String>, String> {
    let recipients = values::list(value, |item| check_recipient(values::text(item)?))?;
    match recipients.len() {
        1..=MOST_RECIPIENTS => Ok(recipients),
        _ => Err("expected from 1 to 100 addresses".to_owned()),
    }
}

/// An address, or as in a crontab the name of a user or an alias on the host.
pub fn check_recipient(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_local = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c));
    let whole = if is_local { format!("{text}@localhost") } else { text.to_owned() };
    mailbox(&whole).map(|_| text.to_owned())
}

fn mailbox(text: &str) -> Result<Mailbox, String> {
    let parsed = text.parse().ok().filter(|_| !text.contains(char::is_control));
    parsed.ok_or_else(|| format!("{text:?} is not one address such as ops@example.com"))
}

fn server(text: &str) -> Result<SmtpServer, String> {
    let form = "write smtp://HOST:PORT or smtps://USER:PASSWORD@HOST, and percent-encode any / ? # or @ in the password";
    let url =
        url::Url::parse(text.trim()).map_err(|error| format!("the URL is not valid ({error}); {form}"))?;
    let host = url.host_str().filter(|_| matches!(url.path(), "" | "/") && url.fragment().is_none());
    let host = host.ok_or(form)?.trim_matches(['[', ']']).to_owned();
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = Some(url.username())
        .filter(|user| !user.is_empty())
        .map(|user| (decoded(user), Secret::new(decoded(url.password().unwrap_or_default()))));
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let security = match (url.scheme(), url.query()) {
        ("smtps", None) => Security::Tls,
        ("smtp", Some("tls=required")) => Security::StartTls,
        ("smtp", Some("tls=none")) => Security::Plain,
        ("smtp", None) if is_local => Security::UncheckedIfOffered,
        // A password must not cross a network in the clear, unless the URL says so.
        ("smtp", None) if login.is_some() => Security::StartTls,
        ("smtp", None) => Security::StartTlsIfOffered,
        ("smtp" | "smtps", Some(_)) => {
            return Err("the only options are ?tls=required and ?tls=none, for smtp://".to_owned());
        }
        _ => return Err(form.to_owned()),
    };
    let usual_port = match (security, &login) {
        (Security::Tls, _) => 465,
        (_, Some(_)) => 587,
        (_, None) => 25,
    };
    Ok(SmtpServer { port: url.port().unwrap_or(usual_port), host, security, login })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_goes_over_tls_unless_the_url_says_otherwise() {
        for (url, port, security) in [
            ("smtps://u:p@mail.example.com", 465, Security::Tls),
            ("smtp://u:p@mail.example.com", 587, Security::StartTls),
            ("smtp://u:p@mail.example.com:25?tls=none", 25, Security::Plain),
            ("smtp://mail.example.com", 25, Security::StartTlsIfOffered),
            ("smtp://[::1]:1025/", 1025, Security::UncheckedIfOffered),
        ] {
            let server = server(url).unwrap();
            assert_eq!((server.port, server.security), (port, security), "{url}");
        }
        let (user, password) = server("smtp://me%40example.com:a%2Fb@h").unwrap().login.unwrap();
        assert_eq!((&*user, password.expose()), ("me@example.com", "a/b"));
        for url in ["http://h", "smtp://h?ssl=true", "smtp://u:12/hunter2@h", "mail.example.com:25"] {
            assert!(!server(url).unwrap_err().contains("hunter2"));
        }
    }
}
