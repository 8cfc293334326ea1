//! Looks at the problems, and enqueues the alerts that are due. [`crate::domain::alert`] has the rules.

use super::error::Result;
use super::problems::{Problem, ProblemKind};
use super::{operations::Ops, status::Status};
use crate::domain::alert::{Alert, AlertName, AlertPhase, AlertStep};
use crate::domain::job::{payload::Payload, record::Job};
use crate::domain::time::brief;
use crate::domain::words::{on_host, printable};
use crate::store::{NewAlert, StoreError};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::time::Duration;

impl Ops {
    /// Returns the number of live nodes, all of which may be looking too.
    pub async fn send_alerts(&self) -> Result<usize> {
        let looked_at = self.now().await?;
        self.counted.forget();
        let status = self.status().await?;
        // Of several with one subject, the first is the cause.
        let seen: BTreeMap<String, &Problem> =
            status.problems.iter().rev().map(|it| (subject(it), it)).collect();
        let (mut unstored, mut last_failure) = (self.wanted_alerts(&seen), Ok(()));
        for alert in self.store.alerts().await? {
            unstored.remove(&alert.name);
            let problem = seen.get(&alert.name.subject).copied();
            if let Some(step) = alert.next_step(problem.is_some(), looked_at) {
                // One alert that the database refuses must not hold up the others.
                last_failure = self.take_step(alert, step, problem, &status).await.and(last_failure);
            }
        }
        let new = unstored.into_iter().map(|(name, after)| NewAlert { name, after });
        self.store.add_alerts(&Vec::from_iter(new)).await?;
        last_failure.map(|()| status.nodes.len())
    }

    /// Each with the shortest `after` of the rules that ask for it.
    fn wanted_alerts(&self, seen: &BTreeMap<String, &Problem>) -> BTreeMap<AlertName, Duration> {
        let mut wanted = BTreeMap::new();
        for (subject, problem) in seen {
            for rule in self.config.alerts.iter().filter(|rule| rule.covers(problem.job_type.as_deref())) {
                for notify in &rule.notify {
                    let name = AlertName { notify: notify.clone(), subject: subject.clone() };
                    let after = wanted.entry(name).or_insert(rule.after);
                    *after = rule.after.min(*after);
                }
            }
        }
        wanted
    }

    async fn take_step(
        &self,
        mut alert: Alert,
        step: AlertStep,
        seen: Option<&Problem>,
        status: &Status,
    ) -> Result<()> {
        let can_be_sent = status.nodes.iter().any(|node| node.types.contains_key(&alert.name.notify));
        let (phase, message) = match (step, seen) {
            (AlertStep::Enter(phase), _) => (Some(phase), None),
            (AlertStep::Tell, Some(problem)) if can_be_sent => {
                alert.problem = serde_json::to_string(problem).map_err(StoreError::from)?;
                (Some(AlertPhase::Told), Some(self.problem_message(&alert, problem, status).await?))
            }
            (AlertStep::Resolve, _) if can_be_sent => (None, Some(resolved_message(&alert)?)),
            _ => (None, None),
        };
        let has_moved =
            self.store.move_alert(&alert, phase, message.as_ref().map(|(_, payload)| payload)).await?;
        if let Some((summary, _)) = message.filter(|_| has_moved) {
            tracing::warn!(notify = alert.name.notify, summary, "alert enqueued");
        }
        Ok(())
    }

    async fn problem_message(
        &self,
        alert: &Alert,
        problem: &Problem,
        status: &Status,
    ) -> Result<(String, Payload)> {
        let job = match problem.job {
            Some(id) => self.store.job(id).await?,
            None => None,
        };
        let mut history = job.iter().flat_map(|job| job.history.iter().flatten());
        let attempt = history.rfind(|attempt| attempt.outcome.is_some() || problem.kind == ProblemKind::Slow);
        let node =
            status.nodes.iter().find(|node| attempt.is_some_and(|it| it.node.as_ref() == Some(&node.name)));
        let mut summary = problem.detail.clone();
        let host = problem.host.as_ref().or(node.map(|node| &node.host));
        summary.extend(
            host.filter(|host| !problem.detail.contains(*host)).map(|host| format!(" (host {host})")),
        );
        let output = attempt.map(|attempt| &attempt.output).filter(|output| output.total() > 0);
        summary.extend(output.map(|output| format!("; it printed {}", output.excerpt())));
        message(alert, "problem", &summary, job)
    }
}

/// A type that has gone from retrying to failing has the same trouble still.
fn subject(problem: &Problem) -> String {
    let kind = if problem.kind == ProblemKind::Retrying { ProblemKind::Failing } else { problem.kind };
    let [job_type, host] = [&problem.job_type, &problem.host].map(|it| it.as_deref().unwrap_or_default());
    format!("{kind} {job_type}@{host}")
}

fn resolved_message(alert: &Alert) -> Result<(String, Payload)> {
    let Problem { kind, job_type, host, detail, .. } =
        serde_json::from_str(&alert.problem).map_err(StoreError::from)?;
    let what = job_type.as_deref().unwrap_or("cronce").to_owned() + &on_host(host.as_deref());
    let state = match kind {
        ProblemKind::NoNode => "without a node",
        ProblemKind::Node => "in trouble",
        ProblemKind::Retrying => "failing",
        ProblemKind::Disagreement => "defined in two ways",
        ProblemKind::Stalled | ProblemKind::Failing | ProblemKind::Overdue | ProblemKind::Slow => {
            kind.as_str()
        }
    };
    let lasted = brief(alert.changed_at.since(alert.began_at));
    message(
        alert,
        "resolved",
        &format!("resolved after {lasted}: {what} is no longer {state} (was: {detail})"),
        None,
    )
}

/// The summary, and the payload that has it.
fn message(alert: &Alert, event: &str, summary: &str, job: Option<Job>) -> Result<(String, Payload)> {
    let (problem, summary) = (serde_json::from_str::<&RawValue>(&alert.problem), printable(summary));
    let payload = Job::hook_payload(job, event, &summary, Some(problem.map_err(StoreError::from)?));
    Ok((summary, payload))
}
