//! Looks at the problems, and enqueues the alerts that are due. [`crate::domain::alert`] has the rules.

use super::{error::Result, handle::Ops, status::Status};
use crate::domain::alert::{Alert, AlertName, AlertPhase, AlertStep, message, subject_of};
use crate::domain::{job::payload::Payload, problem::Problem};
use crate::store::{NewAlert, StoreError};
use std::collections::BTreeMap;
use std::time::Duration;

/// A message waits for a node that has its type, as through a restart. The end of a problem waits this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(86_400);

impl Ops {
    /// Returns how long the history would take to count, if all live nodes did so in turn.
    pub async fn send_alerts(&self) -> Result<Duration> {
        let looked_at = self.now().await?;
        self.counted.forget();
        let status = self.status().await?;
        // Of several with one subject, the first is the cause.
        let seen: BTreeMap<String, &Problem> =
            status.problems.iter().rev().map(|it| (subject_of(it), it)).collect();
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
        last_failure.map(|()| status.counting_took * status.nodes.len() as u32)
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
        let can_be_sent = is_defined(&alert.name.notify, status);
        let (phase, message) = match (step, seen) {
            (AlertStep::Enter(phase), _) => (Some(phase), None),
            (AlertStep::Forget, _) => (None, None),
            (AlertStep::Tell, Some(problem)) if can_be_sent => {
                let job = match problem.job {
                    Some(id) => self.store.job(id).await?,
                    None => None,
                };
                alert.problem = serde_json::to_string(problem).map_err(StoreError::from)?;
                (Some(AlertPhase::Told), Some(message::of_problem(problem, job, &status.nodes)))
            }
            (AlertStep::Resolve, _) if can_be_sent => (None, Some(end_message(&alert, status)?)),
            (AlertStep::Resolve, _) if alert.changed_at + GIVE_UP_AFTER < status.now => (None, None),
            (AlertStep::Tell | AlertStep::Resolve, _) => return Ok(()),
        };
        if self.store.move_alert(&alert, phase, message.as_ref()).await? && message.is_some() {
            let event = if phase.is_some() { "problem" } else { "resolved" };
            tracing::info!(notify = alert.name.notify, event, about = alert.name.subject, "alert enqueued");
        }
        Ok(())
    }
}

fn is_defined(job_type: &str, status: &Status) -> bool {
    status.nodes.iter().any(|node| node.types.contains_key(job_type))
}

fn end_message(alert: &Alert, status: &Status) -> Result<Payload> {
    let problem: Problem = serde_json::from_str(&alert.problem).map_err(StoreError::from)?;
    let instead = match problem.job_type.as_deref() {
        Some(name) if !is_defined(name, status) => Some("in no node's config now"),
        Some(name) if status.pauses.iter().any(|pause| pause.job_type == name) => Some("paused now"),
        _ => None,
    };
    Ok(message::of_end(&problem, alert.changed_at.since(alert.began_at), instead))
}
