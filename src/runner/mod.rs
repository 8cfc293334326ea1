//! Runs one attempt: a command under a guardian, or a request to a URL.

pub mod children;
mod command;
pub mod guardian;
pub mod presence;
mod tree;
mod url;

pub use command::{Exit, Guardians, Ran, Watch};
pub use guardian::{Spec, Stdio};

use crate::domain::attempt::{Claimed, Ending};
use crate::domain::job_type::Action;
use crate::domain::time::brief;
use crate::domain::{lease::Uptime, output::Output, state::Outcome};
use std::cell::RefCell;
use tokio::sync::watch;

/// What a running attempt must obey.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Orders {
    /// The attempt must be dead by then, unless this moves.
    pub deadline: Uptime,
    /// `Lost` allows no grace.
    pub stop: Option<Outcome>,
}

pub struct Runner {
    node_name: String,
    pub guardians: Guardians,
    client: url::Client,
}

impl Runner {
    pub fn new(node_name: String, guardians: Guardians) -> Self {
        Self { node_name, guardians, client: url::Client::default() }
    }

    /// Returns once nothing of the attempt runs any more. `live` follows its output.
    pub async fn run(
        &self,
        job: &mut Claimed,
        orders: watch::Receiver<Orders>,
        live: &RefCell<Output>,
    ) -> Ending {
        let job_type = job.job_type.clone();
        let mut ending = match &job_type.action {
            Action::Command(action) => {
                Box::pin(self.guardians.attempt(action, job, &self.node_name, orders, live)).await
            }
            Action::Url(action) => self.client.attempt(action, job, &self.node_name, orders).await,
        };
        ending.error = ending.error.or_else(|| match ending.outcome {
            Outcome::TimedOut => {
                job_type.timeout.map(|timeout| format!("timed out after {}", brief(timeout)))
            }
            Outcome::Lost => Some("stopped because its lease was lost".to_owned()),
            Outcome::Interrupted => Some("stopped because the node was shutting down".to_owned()),
            Outcome::Cancelled => Some("cancelled by an operator".to_owned()),
            Outcome::Succeeded | Outcome::Failed => None,
        });
        ending
    }
}

/// What an attempt is told about itself: environment variable, header and value.
fn facts(job: &Claimed, node_name: &str) -> impl Iterator<Item = (&'static str, &'static str, String)> {
    let always = [
        ("CRONCE_JOB_ID", "cronce-job-id", job.id.to_string()),
        ("CRONCE_JOB_TYPE", "cronce-job-type", job.job_type.name.clone()),
        ("CRONCE_ATTEMPT", "cronce-attempt", job.attempt.to_string()),
        ("CRONCE_NODE", "cronce-node", node_name.to_owned()),
        ("CRONCE_IDEMPOTENCY_KEY", "idempotency-key", job.idempotency_key.clone()),
        ("CRONCE_FENCE", "cronce-fence", job.fence.0.to_string()),
    ];
    always.into_iter().chain(job.tick.map(|tick| ("CRONCE_TICK", "cronce-tick", tick.to_string())))
}

/// Never returns without a limit.
async fn sleep_until(limit: Option<Uptime>) {
    match limit {
        Some(limit) => tokio::time::sleep(limit.remaining()).await,
        None => std::future::pending().await,
    }
}
