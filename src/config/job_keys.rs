//! The keys of a job table and of `[defaults]`, each read on its own.

use super::{error::ConfigError, table::Table, values};
use crate::domain::flow::links::RunsWhen;
use crate::domain::gate::rate::RateLimit;
use crate::domain::job::job_type::{OnDuplicate, OnLocked, Overlap, UniqueUntil};
use crate::domain::job::template::{BodyTemplate, Template};
use crate::domain::job::url_path::UrlPath;
use crate::domain::queue::rank::MAX_PRIORITY;
use crate::domain::schedule::catch_up::CatchUp;
use crate::domain::{gate::lease::Lease, job::payload::Payload, secret::Secret, time::parse_zone};
use aws_lc_rs::hmac;
use base64::Engine;
use http::header::{HeaderMap, HeaderName, HeaderValue};
use jiff::tz::TimeZone;
use std::time::Duration;
use toml::de::DeValue;

macro_rules! job_keys {
    ($($key:ident: $type:ty = $read:expr,)+) => {
        #[derive(Clone, Default)]
        pub struct JobKeys {
            $(pub $key: Option<$type>,)+
            pub env: Vec<(String, Secret)>,
            pub headers: HeaderMap,
        }

        impl JobKeys {
            pub const NAMES: &[&str] = &[$(stringify!($key),)+ "env", "headers"];

            /// Reads `table` over `defaults`. Entries of `env` and `headers` merge; other keys replace.
            pub fn read(table: &Table, defaults: &Self) -> Result<Self, ConfigError> {
                Ok(Self {
                    $($key: table.get(stringify!($key), $read)?.or_else(|| defaults.$key.clone()),)+
                    env: env(&table.table("env")?, defaults.env.clone())?,
                    headers: headers(&table.table("headers")?, defaults.headers.clone())?,
                })
            }
        }
    };
}

job_keys! {
    command: CommandLine = command,
    args: Vec<Template> = |value| values::list(value, |item| Template::parse(&values::scalar(item)?)),
    shell: String = values::name,
    cwd: String = |value| values::text(value).map(str::to_owned),
    user: String = values::name,
    stdin: String = |value| values::text(value).map(str::to_owned),
    keep_children: bool = values::boolean,
    worker: String = values::name,
    url: url::Url = url,
    path: UrlPath = |value| UrlPath::parse(values::text(value)?),
    proxy: Option<url::Url> = proxy,
    method: http::Method = method,
    body: BodyTemplate = body,
    secret: hmac::Key = signing_key,
    schedule: String = |value| values::text(value).map(str::to_owned),
    runtime_schedules: bool = values::boolean,
    jitter: Duration = values::duration,
    timezone: TimeZone = |value| parse_zone(values::text(value)?),
    payload: Payload = |value| Payload::parse(values::json(value)?.to_string().as_bytes()).map_err(|error| error.to_string()),
    enabled: bool = values::boolean,
    hosts: Vec<String> = values::names,
    per_host: bool = values::boolean,
    overlap: Overlap = values::word,
    catch_up: CatchUp = values::word,
    catch_up_window: Duration = values::positive_duration,
    start_within: Duration = values::positive_duration,
    max_attempts: u32 = values::count,
    backoff: Duration = values::duration,
    backoff_max: Duration = values::duration,
    no_retry_on: Vec<i64> = codes,
    hold_on: Vec<i64> = codes,
    give_up_after: Duration = values::positive_duration,
    timeout: Duration = values::positive_duration,
    kill_grace: Duration = values::duration,
    lease: Lease = |value| Lease::new(values::duration(value)?),
    queue: String = values::name,
    priority: i64 = |value| values::integer(value, -MAX_PRIORITY..=MAX_PRIORITY),
    delay: Duration = values::duration,
    expire_after: Duration = values::positive_duration,
    fair_key: Template = key,
    unique_key: Template = key,
    unique_until: UniqueUntil = values::word,
    unique_for: Duration = values::positive_duration,
    on_duplicate: OnDuplicate = values::word,
    max_delay: Duration = values::positive_duration,
    lock_key: Template = key,
    ordered: bool = values::boolean,
    on_locked: OnLocked = values::word,
    max_running: u32 = values::count,
    rate_limit: RateLimit = values::word,
    limit_key: Template = key,
    label: Template = key,
    after: Vec<String> = |value| values::list(value, values::name),
    when: RunsWhen = values::word,
    inputs: bool = values::boolean,
    may_enqueue: Vec<String> = |value| values::list(value, values::name),
    on_success: Vec<String> = |value| values::list(value, values::name),
    on_failure: Vec<String> = |value| values::list(value, values::name),
    expect_success_within: Duration = values::positive_duration,
    expect_start_within: Duration = values::positive_duration,
    warn_after: Duration = values::positive_duration,
}

#[derive(Clone)]
pub enum CommandLine {
    Shell(String),
    Direct(Vec<String>),
}

fn command(value: &DeValue) -> Result<CommandLine, String> {
    let words = values::list(value, values::scalar)?;
    match words.first() {
        Some(first) if first.trim().is_empty() => Err("the command is empty".to_owned()),
        Some(_) if value.is_array() => Ok(CommandLine::Direct(words)),
        Some(line) if value.is_str() => Ok(CommandLine::Shell(line.clone())),
        _ => Err("expected a string, or an array that begins with the program".to_owned()),
    }
}

fn codes(value: &DeValue) -> Result<Vec<i64>, String> {
    values::list(value, |code| values::integer(code, 1..=599))
}

fn url(value: &DeValue) -> Result<url::Url, String> {
    let url = url::Url::parse(&values::expanded(value)?)
        .map_err(|error| format!("the URL is not valid ({error})"))?;
    if matches!(url.scheme(), "http" | "https") {
        Ok(url)
    } else {
        Err("the URL must begin with http:// or https://".to_owned())
    }
}

/// Empty means none, so that a type can opt out of `[defaults]`, and a host out of `${HTTPS_PROXY:-}`.
fn proxy(value: &DeValue) -> Result<Option<url::Url>, String> {
    let text = match values::expanded(value)?.trim() {
        "" => return Ok(None),
        text if text.contains("://") => text.to_owned(),
        // curl takes the variable without a scheme, so people set it that way.
        text => format!("http://{text}"),
    };
    let form = "write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, and percent-encode any / ? # or @ in the password";
    let url = url::Url::parse(&text).map_err(|error| format!("the URL is not valid ({error}); {form}"))?;
    match (url.scheme(), &url[url::Position::BeforePath..]) {
        ("http" | "https", "/") => Ok(Some(url)),
        ("http" | "https", _) => Err(format!("a proxy's URL has no path or query; {form}")),
        _ => Err("a proxy's URL begins with http:// or https://; SOCKS is not supported".to_owned()),
    }
}

fn method(value: &DeValue) -> Result<http::Method, String> {
    const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    let name = values::name(value)?.to_uppercase();
    let known = name.parse().ok().filter(|_| METHODS.contains(&name.as_str()));
    known.ok_or_else(|| format!("{name:?} is not one of: {}", METHODS.join(", ")))
}

fn body(value: &DeValue) -> Result<BodyTemplate, String> {
    if !value.is_table() && !value.is_array() {
        return Err(values::expected("a table such as { text = \"{summary}\" }", value));
    }
    BodyTemplate::new(values::json(value)?)
}

/// Standard Webhooks libraries decode the secret as base64, with or without its prefix, so this must too.
fn signing_key(value: &DeValue) -> Result<hmac::Key, String> {
    let secret = values::expanded(value)?;
    let encoded = secret.trim().trim_start_matches("whsec_").trim_end_matches('=');
    let bytes = base64::engine::general_purpose::STANDARD_NO_PAD
        .decode(encoded)
        .ok()
        .filter(|bytes| !bytes.is_empty());
    let bytes = bytes
        .ok_or("a secret is whsec_ and then base64; make one with: echo whsec_$(openssl rand -base64 32)")?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn key(value: &DeValue) -> Result<Template, String> {
    match values::text(value)? {
        "" => Err("the key is empty".to_owned()),
        text => Template::parse(text),
    }
}

fn env(table: &Table, mut env: Vec<(String, Secret)>) -> Result<Vec<(String, Secret)>, ConfigError> {
    for name in table.keys() {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(table.error(name, "not a valid name for an environment variable"));
        }
        env.extend(table.get(name, values::expanded)?.map(|value| (name.to_owned(), Secret::new(value))));
    }
    Ok(env)
}

fn headers(table: &Table, mut headers: HeaderMap) -> Result<HeaderMap, ConfigError> {
    for key in table.keys() {
        let name =
            HeaderName::try_from(key).map_err(|_| table.error(key, "not a valid name for a header"))?;
        let ours = ["content-length", "transfer-encoding", "idempotency-key"].contains(&name.as_str());
        if ours || name.as_str().starts_with("cronce-") {
            return Err(table.error(key, "cronce sets this header itself"));
        }
        let value = table.get(key, |value| {
            HeaderValue::from_bytes(values::expanded(value)?.as_bytes())
                .map_err(|_| "a header's value must be one line, without control characters".to_owned())
        })?;
        if let Some(mut value) = value {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    }
    Ok(headers)
}
