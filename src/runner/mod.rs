//! Runs one attempt: a command under a guardian, a job for a worker's process, a request to a URL, or a mail.

pub mod children;
mod command;
pub mod guardian;
mod guardians;
mod mail;
mod orders;
pub mod presence;
mod shortage;
mod tree;
mod url;
mod workers;

pub use guardian::protocol::{Exit, Spec, Stdio};
pub use guardians::{Exited, Guardians, Watch};
pub use orders::{Live, Orders, OutputRelay};
pub use shortage::Descriptors;
pub use workers::{Reporter, Workers};

use crate::domain::job::action::Action;
use crate::domain::job::state::Outcome;
use crate::domain::job::{attempt::ClaimedJob, result::AttemptResult};
use crate::domain::time::brief;
use std::{cell::RefCell, rc::Rc};
use tokio::sync::watch;

pub struct Runner {
    node_name: String,
    pub guardians: Rc<Guardians>,
    pub workers: Workers,
    client: url::Client,
}

impl Runner {
    pub fn new(node_name: String, guardians: Guardians, reporter: Reporter) -> Self {
        let guardians = Rc::new(guardians);
        let workers = Workers::new(guardians.clone(), reporter);
        Self { node_name, guardians, workers, client: url::Client::default() }
    }

    /// Returns once nothing of the attempt runs any more. `live` follows its output and progress.
    pub async fn run(
        &self,
        job: &mut ClaimedJob,
        orders: watch::Receiver<Orders>,
        live: &Rc<RefCell<Live>>,
        relay: Option<OutputRelay>,
    ) -> AttemptResult {
        let (job_type, node) = (job.job_type.clone(), &self.node_name);
        let watch = Watch { orders, timeout: job_type.timeout, signals: None, live, relay };
        let mut result = match &job_type.action {
            Action::Command(action) => {
                Box::pin(command::attempt(&self.guardians, action, job, node, watch)).await
            }
            Action::Mail(action) => Box::pin(mail::attempt(&self.guardians, action, job, watch)).await,
            Action::Worker(worker) => {
                self.workers.attempt(&worker.name, job, node, watch.orders, live, watch.relay).await
            }
            Action::Url(action) => {
                let result = self.client.attempt(action, job, node, watch.orders).await;
                // Secrets are masked only in the part of a response that is kept, so no more than that is relayed.
                if let Some((relay, body)) = watch.relay.zip(result.output.as_ref()) {
                    let _ = relay.send(body.after(0)).await;
                }
                result
            }
        };
        result.error = result.error.or_else(|| match result.outcome {
            Outcome::TimedOut => {
                job_type.timeout.map(|timeout| format!("timed out after {}", brief(timeout)))
            }
            Outcome::Lost => Some("stopped because its lease was lost".to_owned()),
            Outcome::Interrupted => Some("stopped because the node was shutting down".to_owned()),
            Outcome::Cancelled => Some("cancelled by an operator".to_owned()),
            Outcome::Succeeded | Outcome::Failed | Outcome::Snoozed => None,
        });
        result
    }
}
