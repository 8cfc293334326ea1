//! The keys of a job table and of `[defaults]`, each read on its own.

use super::variables::{Expanded, Unset, Variables};
use super::{error::ConfigError, mail, table::Table, values};
use crate::domain::flow::links::RunsWhen;
use crate::domain::gate::rate::RateLimit;
use crate::domain::job::job_type::{OnDuplicate, OnLocked, Overlap, UniqueUntil};
use crate::domain::job::template::{BodyTemplate, Template};
use crate::domain::job::url_path::UrlPath;
use crate::domain::queue::rank::MAX_PRIORITY;
use crate::domain::retention::TypeRetention;
use crate::domain::schedule::catch_up::CatchUp;
use crate::domain::{gate::lease::Lease, job::payload::Payload, secret::Secret, time::parse_zone};
use aws_lc_rs::hmac;
use base64::Engine;
use http::header::{HeaderName, HeaderValue};
use jiff::tz::TimeZone;
use std::path::{Path, PathBuf};
use std::time::Duration;
use toml::de::DeValue;

/// The keys after the semicolon may have variables.
macro_rules! job_keys {
    ($($key:ident: $type:ty = $read:expr,)+ ; $($expanded:ident: $expanded_type:ty = $parse:expr,)+) => {
        #[derive(Clone, Default)]
        pub struct JobKeys {
            $(pub $key: Option<$type>,)+
            $(pub $expanded: Option<Expanded<$expanded_type>>,)+
            pub cwd: Option<PathBuf>,
            pub env_file: Option<PathBuf>,
            pub env: Vec<(String, Expanded<Secret>)>,
            pub headers: Vec<(HeaderName, Expanded<HeaderValue>)>,
            pub retention: TypeRetention,
        }

        impl JobKeys {
            pub const NAMES: &[&str] =
                &[$(stringify!($key),)+ $(stringify!($expanded),)+ "cwd", "env_file", "env", "headers", "retention"];

            /// Reads `table` over `defaults`. Entries of `env`, `headers` and `retention` merge; other keys replace.
            pub fn read(table: &Table, defaults: &Self, variables: &Variables) -> Result<Self, ConfigError> {
                Ok(Self {
                    $($key: table.get(stringify!($key), $read)?.or_else(|| defaults.$key.clone()),)+
                    $($expanded: variables
                        .expand(table, stringify!($expanded), $parse)?
                        .or_else(|| defaults.$expanded.clone()),)+
                    cwd: cwd(table)?.or_else(|| defaults.cwd.clone()),
                    env_file: table.path("env_file")?.or_else(|| defaults.env_file.clone()),
                    env: env(&table.table("env")?, defaults.env.clone(), variables)?,
                    headers: headers(&table.table("headers")?, defaults.headers.clone(), variables)?,
                    retention: retention(table.table("retention")?, defaults.retention)?,
                })
            }
        }
    };
}

job_keys! {
    command: CommandLine = command,
    args: Vec<Template> = |value| values::list(value, |item| Template::parse(&values::scalar(item)?)),
    shell: String = values::name,
    user: String = values::name,
    stdin: String = |value| values::text(value).map(str::to_owned),
    keep_children: bool = values::boolean,
    inherit_env: bool = values::boolean,
    max_memory: u64 = values::memory,
    worker: String = values::name,
    path: UrlPath = |value| UrlPath::parse(values::text(value)?),
    method: http::Method = method,
    body: BodyTemplate = body,
    mail: Vec<String> = mail::recipients,
    log_output: bool = values::boolean,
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
    success_on: Vec<i64> = success_codes,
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
    on_output: Vec<String> = |value| values::list(value, values::name),
    expect_success_within: Duration = values::positive_duration,
    expect_start_within: Duration = values::positive_duration,
    warn_after: Duration = values::positive_duration,
    ;
    url: url::Url = url,
    proxy: Option<url::Url> = proxy,
    secret: hmac::Key = signing_key,
}

impl JobKeys {
    /// The first variable that a process with these keys lacks.
    pub fn unset_for_process(&self) -> Option<Unset> {
        self.env.iter().find_map(|(_, value)| value.clone().err())
    }

    /// The first variable that a request with these keys lacks.
    pub fn unset_for_request(&self) -> Option<Unset> {
        let of_keys = [self.url.clone()?.err(), self.proxy.clone().and_then(Result::err)];
        let of_headers = self.headers.iter().map(|(_, value)| value.clone().err());
        of_keys
            .into_iter()
            .chain([self.secret.clone().and_then(Result::err)])
            .chain(of_headers)
            .flatten()
            .next()
    }

    pub fn hooks(&self) -> impl Iterator<Item = &String> {
        [&self.on_success, &self.on_failure, &self.on_output].into_iter().flatten().flatten()
    }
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

fn success_codes(value: &DeValue) -> Result<Vec<i64>, String> {
    let codes = values::list(value, |code| values::integer(code, 0..=599))?;
    if codes.is_empty() { Err("with an empty list, no job could succeed".to_owned()) } else { Ok(codes) }
}

/// A leading `~` stays, since it is the home of whichever user the command runs as.
fn cwd(table: &Table) -> Result<Option<PathBuf>, ConfigError> {
    let cwd = table.get("cwd", values::text)?.map(Path::new);
    Ok(cwd.map(|cwd| if cwd.starts_with("~") { cwd.to_owned() } else { table.folder().join(cwd) }))
}

fn retention(table: Table, defaults: TypeRetention) -> Result<TypeRetention, ConfigError> {
    let table = table.only(&["succeeded", "failed"])?;
    Ok(TypeRetention {
        succeeded: table.get("succeeded", values::duration)?.or(defaults.succeeded),
        failed: table.get("failed", values::duration)?.or(defaults.failed),
    })
}

fn url(text: &str) -> Result<url::Url, String> {
    let url = url::Url::parse(text).map_err(|error| format!("the URL is not valid ({error})"))?;
    if matches!(url.scheme(), "http" | "https") {
        Ok(url)
    } else {
        Err("the URL must begin with http:// or https://".to_owned())
    }
}

/// Empty means none, so that a type can opt out of `[defaults]`, and a host out of `${HTTPS_PROXY:-}`.
fn proxy(text: &str) -> Result<Option<url::Url>, String> {
    let text = match text.trim() {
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
fn signing_key(secret: &str) -> Result<hmac::Key, String> {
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

type Entries<Name, Value> = Vec<(Name, Expanded<Value>)>;

fn env(
    table: &Table,
    mut env: Entries<String, Secret>,
    variables: &Variables,
) -> Result<Entries<String, Secret>, ConfigError> {
    for name in table.keys() {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(table.error(name, "not a valid name for an environment variable"));
        }
        env.retain(|(known, _)| known != name);
        env.extend(
            variables.expand(table, name, |text| Ok(Secret::new(text)))?.map(|it| (name.to_owned(), it)),
        );
    }
    Ok(env)
}

fn headers(
    table: &Table,
    mut headers: Entries<HeaderName, HeaderValue>,
    variables: &Variables,
) -> Result<Entries<HeaderName, HeaderValue>, ConfigError> {
    for key in table.keys() {
        let name =
            HeaderName::try_from(key).map_err(|_| table.error(key, "not a valid name for a header"))?;
        let ours = ["content-length", "transfer-encoding", "idempotency-key"].contains(&name.as_str());
        if ours || name.as_str().starts_with("cronce-") {
            return Err(table.error(key, "cronce sets this header itself"));
        }
        headers.retain(|(known, _)| *known != name);
        headers.extend(variables.expand(table, key, header_value)?.map(|value| (name, value)));
    }
    Ok(headers)
}

fn header_value(text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| "a header's value must be one line, without control characters")?;
    value.set_sensitive(true);
    Ok(value)
}
