//! Builds the request of a `url` type from its keys, and works out what in it is secret.

use super::variables::Variables;
use super::{error::ConfigError, job_keys::JobKeys, table::Table, values};
use crate::domain::job::action::{Proxy, UrlAction};
use crate::domain::secret::{Secret, origin};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderMap, HeaderValue};
use hyper_util::client::proxy::matcher::Matcher;
use url::{Position, Url};

/// Shorter text would match a reply by chance.
const SHORTEST_MASKED: usize = 6;

/// What lacks a variable is left out, since such a type is only shown and never run.
pub fn build(table: &Table, keys: &JobKeys, variables: &Variables) -> Result<UrlAction, ConfigError> {
    let mut headers = HeaderMap::new();
    for (name, value) in &keys.headers {
        headers.insert(name, value.clone().unwrap_or(HeaderValue::from_static("")));
    }
    let action = UrlAction {
        uri: http::Uri::default(),
        path: keys.path.clone(),
        origin: "(from a variable that is not set here)".to_owned(),
        proxy: None,
        method: keys.method.clone().unwrap_or(http::Method::POST),
        headers,
        body: keys.body.clone(),
        signing_key: keys.secret.clone().and_then(Result::ok),
        masked: Vec::new(),
    };
    let Some(Ok(url)) = &keys.url else { return Ok(action) };
    let invalid = |key, error: http::Error| table.error(key, &format!("the URL is not valid ({error})"));
    let (uri, authorization) = without_login(url).map_err(|error| invalid("url", error))?;
    let mut headers = action.headers;
    if let Some(authorization) = authorization {
        headers.entry(AUTHORIZATION).or_insert(authorization);
    }
    let proxy = keys.proxy.clone().and_then(Result::ok).flatten();
    let proxy = proxy.filter(|proxy| !is_in_no_proxy(&uri, proxy, variables));
    let proxy = proxy.as_ref().map(without_login).transpose().map_err(|error| invalid("proxy", error))?;
    let proxy = proxy.map(|(uri, authorization)| Proxy { uri, authorization });
    let written = table.get("url", values::text)?.unwrap_or_default();
    Ok(UrlAction {
        masked: secrets(url, written, &headers, proxy.as_ref()),
        uri,
        origin: origin(url),
        proxy,
        headers,
        ..action
    })
}

/// The URL's user and password become the value of a header for Basic authentication.
fn without_login(url: &Url) -> Result<(http::Uri, Option<HeaderValue>), http::Error> {
    let uri = (origin(url) + &url[Position::BeforePath..Position::AfterQuery]).parse()?;
    if url.username().is_empty() && url.password().is_none() {
        return Ok((uri, None));
    }
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let login: Vec<u8> = percent_encoding::percent_decode_str(&login).collect();
    let mut authorization = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(login)))?;
    authorization.set_sensitive(true);
    Ok((uri, Some(authorization)))
}

fn is_in_no_proxy(target: &http::Uri, proxy: &Url, variables: &Variables) -> bool {
    let hosts = ["NO_PROXY", "no_proxy"].into_iter().find_map(|name| variables.get(name));
    let Some(hosts) = hosts else { return false };
    // The matcher takes `*` for any name, but not for an address.
    hosts.trim() == "*" || Matcher::builder().all(origin(proxy)).no(hosts).build().intercept(target).is_none()
}

/// Error pages often echo the request. `written` is the URL as the config has it, with its variables unexpanded.
fn secrets(url: &Url, written: &str, headers: &HeaderMap, proxy: Option<&Proxy>) -> Vec<Secret> {
    let path = Some(url.path()).filter(|path| !written.contains(path) || looks_secret(path));
    let values = headers.iter().filter(|(name, _)| ![CONTENT_TYPE, ACCEPT, HOST].contains(name));
    let values = values.map(|(_, value)| value).chain(proxy.and_then(|proxy| proxy.authorization.as_ref()));
    let credentials = values.filter_map(|value| str::from_utf8(value.as_bytes()).ok()?.rsplit(' ').next());
    let all = path.into_iter().chain(url.query()).chain(credentials);
    all.filter(|secret| secret.len() >= SHORTEST_MASKED).map(Secret::new).collect()
}

/// A path looks harmless if it is made of words, small numbers and versions, like `/api/v2/sendReport`.
fn looks_secret(path: &str) -> bool {
    let is_number =
        |part: &str| part.len() <= 4 && part.trim_start_matches('v').chars().all(|c| c.is_ascii_digit());
    let is_word = |part: &str| {
        let capitals = part.chars().filter(char::is_ascii_uppercase).count();
        part.len() <= 20 && capitals * 5 <= part.len() && part.chars().all(|c| c.is_ascii_alphabetic())
    };
    let says_so = ["secret", "token", "passw"].iter().any(|word| path.to_lowercase().contains(word));
    says_so || !path.split(['/', '-', '_', '.', ':']).all(|part| is_word(part) || is_number(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_paths_of_webhooks_look_secret_and_those_of_routes_do_not() {
        for route in ["/exports", "/api/v2/sendReport", "/jobs/send-mail.php", "/tenants/42/sync_orders/"] {
            assert!(!looks_secret(route), "{route}");
        }
        for webhook in [
            "/services/T0000/B0000/XXXXXXXXXXXXXXXXXXXXXXXX",
            "/0b7a3c1e-52f4-4d0a-9c55-1f6f3e2d8a90",
            "/api/push/AbCdEfGhIj",
            "/hooks/catch/123456/abcdef/",
            "/cron/my-secret-word",
            "/s3cret",
        ] {
            assert!(looks_secret(webhook), "{webhook}");
        }
    }
}
