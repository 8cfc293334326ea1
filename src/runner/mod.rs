//! Runs one attempt: a command under a guardian, or a request to a URL.

pub mod children;
mod command;
pub mod guardian;
mod orders;
pub mod presence;
mod shortage;
mod tree;
mod url;

pub use command::{Exited, Guardians, Watch};
pub use guardian::protocol::{Exit, Spec, Stdio};
pub use orders::Orders;
pub use shortage::Descriptors;

use crate::domain::job::job_type::Action;
use crate::domain::job::{attempt::ClaimedJob, result::AttemptResult};
use crate::domain::time::brief;
use crate::domain::{job::output::Output, job::state::Outcome};
use std::cell::RefCell;
use tokio::sync::watch;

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
        job: &mut ClaimedJob,
        orders: watch::Receiver<Orders>,
        live: &RefCell<Output>,
    ) -> AttemptResult {
        let job_type = job.job_type.clone();
        let mut result = match &job_type.action {
            Action::Command(action) => {
                Box::pin(self.guardians.attempt(action, job, &self.node_name, orders, live)).await
            }
            Action::Url(action) => self.client.attempt(action, job, &self.node_name, orders).await,
        };
        result.error = result.error.or_else(|| match result.outcome {
            Outcome::TimedOut => {
                job_type.timeout.map(|timeout| format!("timed out after {}", brief(timeout)))
            }
            Outcome::Lost => Some("stopped because its lease was lost".to_owned()),
            Outcome::Interrupted => Some("stopped because the node was shutting down".to_owned()),
            Outcome::Cancelled => Some("cancelled by an operator".to_owned()),
            Outcome::Succeeded | Outcome::Failed => None,
        });
        result
    }
}
