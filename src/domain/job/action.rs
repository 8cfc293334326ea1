//! What a job does: a command, a request, work for a worker, or a mail.

use super::{
    arguments::Arguments, mail::MailAction, template::BodyTemplate, url_path::UrlPath, worker::WorkerSettings,
};
use crate::domain::secret::Secret;
use std::{fmt, ops::RangeInclusive, path::PathBuf, sync::Arc, time::Duration};

#[derive(Debug)]
pub enum Action {
    Command(CommandAction),
    Url(Box<UrlAction>),
    Worker(Arc<WorkerSettings>),
    Mail(MailAction),
}

impl Action {
    /// The exit codes or statuses that an attempt can end with, if it has any.
    pub fn possible_codes(&self) -> Option<RangeInclusive<i64>> {
        match self {
            Self::Command(_) => Some(0..=255),
            Self::Url(_) => Some(200..=599),
            Self::Worker(_) | Self::Mail(_) => None,
        }
    }

    pub(super) fn usually_succeeds_with(&self, code: i64) -> bool {
        if matches!(self, Self::Url(_)) { (200..300).contains(&code) } else { code == 0 }
    }
}

#[derive(Debug)]
pub struct CommandAction {
    pub argv: Vec<String>,
    pub args: Arguments,
    pub cwd: PathBuf,
    pub env: Vec<(String, Secret)>,
    pub env_file: Option<PathBuf>,
    pub inherits_env: bool,
    /// In bytes, for its whole tree.
    pub max_memory: Option<u64>,
    pub user: Option<String>,
    pub stdin: Option<String>,
    pub keep_children: bool,
    pub kill_grace: Duration,
}

pub struct UrlAction {
    /// Its user and password are in `headers`.
    pub uri: http::Uri,
    pub path: Option<UrlPath>,
    /// The only part of the URL that may be shown.
    pub origin: String,
    /// Not set for a host in `NO_PROXY`.
    pub proxy: Option<Proxy>,
    pub method: http::Method,
    pub headers: http::HeaderMap,
    pub body: Option<BodyTemplate>,
    pub signing_key: Option<aws_lc_rs::hmac::Key>,
    /// What the stored reply must not repeat.
    pub masked: Vec<Secret>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Proxy {
    /// Only a scheme, host and port.
    pub uri: http::Uri,
    pub authorization: Option<http::HeaderValue>,
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.uri.to_string().trim_end_matches('/'))
    }
}

/// The URL's path may be a secret.
impl fmt::Debug for UrlAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.origin)
    }
}

impl UrlAction {
    pub fn is_https(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// Whether a job with no payload has the body `null`.
    pub fn sends_null(&self) -> bool {
        self.body.is_none() && !matches!(self.method, http::Method::GET | http::Method::HEAD)
    }
}
