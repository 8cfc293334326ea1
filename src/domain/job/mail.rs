//! A `mail` type: where its messages go, and what they say.

use super::payload::Payload;
use crate::domain::secret::Secret;
use crate::domain::words::{printable, safe_lines, shortened};
use lettre::message::Mailbox;
use serde::Deserialize;
use std::{fmt, sync::Arc};

const MOST_SUBJECT_CHARACTERS: usize = 200;

#[derive(Debug)]
pub struct MailAction {
    /// Addresses, or the names of users or aliases on the host.
    pub to: Vec<String>,
    pub settings: Arc<MailSettings>,
}

#[derive(Debug, Default)]
pub struct MailSettings {
    /// With none, messages go to `sendmail`.
    pub server: Option<SmtpServer>,
    pub from: Option<Mailbox>,
}

#[derive(Clone, Debug)]
pub struct SmtpServer {
    pub host: String,
    pub port: u16,
    pub security: Security,
    pub login: Option<(String, Secret)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    Tls,
    StartTls,
    StartTlsIfOffered,
    /// For a server on this host, whose certificate is seldom made for the name `localhost`.
    UncheckedIfOffered,
    Plain,
}

impl fmt::Display for SmtpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Letter {
    /// One line, with no control characters.
    pub subject: String,
    pub body: String,
}

/// The parts of a hook's or an alert's payload that a message shows.
#[derive(Deserialize)]
struct News {
    summary: String,
    job: Option<ReportedJob>,
}

#[derive(Deserialize)]
struct ReportedJob {
    id: i64,
    #[serde(default)]
    history: Vec<ReportedAttempt>,
}

#[derive(Deserialize)]
struct ReportedAttempt {
    attempt: i64,
    node: Option<String>,
    outcome: Option<String>,
    error: Option<String>,
    output: String,
}

impl Letter {
    /// Any other payload than a hook's or an alert's is sent as it is, which serves to try the set-up.
    pub fn about(job_type: &str, payload: &Payload) -> Self {
        let Ok(News { summary, job }) = serde_json::from_str(payload.as_str()) else {
            let body = match payload.as_str() {
                "null" => format!("This is a test of {job_type}. Alerts and hooks will come the same way.\n"),
                json => format!("A job of {job_type} has this payload:\n\n{json}\n"),
            };
            return Self { subject: format!("[cronce] {job_type}"), body };
        };
        let mut body = safe_lines(&summary) + "\n";
        if let Some(job) = job {
            body.extend(job.history.iter().map(ReportedAttempt::paragraph));
            body += &format!("\nMore: cronce jobs show {}\n", job.id);
        }
        Self {
            subject: shortened(&format!("[cronce] {}", printable(&summary)), MOST_SUBJECT_CHARACTERS),
            body,
        }
    }
}

impl ReportedAttempt {
    fn paragraph(&self) -> String {
        let node = self.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        let error = self.error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
        let outcome = self.outcome.as_deref().unwrap_or("running");
        let output: String = safe_lines(&self.output).lines().flat_map(|line| [line, "\n"]).collect();
        format!("\nAttempt {}{node}: {outcome}{error}\n{output}", self.attempt)
    }
}
