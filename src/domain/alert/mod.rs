//! When a problem is told, and when its end is.
//!
//! ```text
//!   seen ──▶ Waiting ── lasts `after`: "problem" ──▶ Told ◀── seen again ──┐
//!               │                                     └── gone ──▶ Gone ───┴── stays so for `after`: "resolved"
//!               └── gone: forgotten
//! ```
//!
//! Every node with `[alerts]` looks for itself. The stored phase makes sure that only one of them takes each step.
//!
//! A failed job whose `on_output` names a notified type goes straight to `Told`, since its output must not go unmailed.

pub mod message;

use super::problem::{Problem, ProblemKind};
use super::{access::Scope, time::Time, words::word_enum};
use std::time::Duration;

/// No look takes this long, so a phase that begins even later was entered under a clock that has been set back.
const LONGEST_LOOK: Duration = Duration::from_secs(600);

/// One `[alerts]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AlertRule {
    pub notify: Vec<String>,
    pub after: Duration,
    pub scope: Scope,
}

/// One problem, for one of the types that are notified of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AlertName {
    pub notify: String,
    /// It stays the same for as long as the problem does, whatever its detail.
    pub subject: String,
}

word_enum! { AlertPhase { Waiting = "waiting", Told = "told", Gone = "gone" } }

#[derive(Clone, Debug)]
pub struct Alert {
    pub name: AlertName,
    pub phase: AlertPhase,
    pub began_at: Time,
    pub changed_at: Time,
    pub after: Duration,
    /// JSON: the problem as it was told. It is empty before then.
    pub problem: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlertStep {
    Tell,
    Resolve,
    /// To another phase, with no message.
    Enter(AlertPhase),
    Forget,
}

impl AlertRule {
    /// `job_type` is that of a problem.
    pub fn covers(&self, job_type: Option<&str>) -> bool {
        job_type.map_or(self.scope == Scope::All, |name| self.scope.has(name))
    }
}

/// A type that has gone from retrying to failing has the same trouble still.
pub fn subject_of(problem: &Problem) -> String {
    let kind = if problem.kind == ProblemKind::Retrying { ProblemKind::Failing } else { problem.kind };
    let [job_type, host] = [&problem.job_type, &problem.host].map(|it| it.as_deref().unwrap_or_default());
    format!("{kind} {job_type}@{host}")
}

impl AlertName {
    pub fn stored(&self) -> String {
        format!("{} {}", self.notify, self.subject)
    }

    /// No type's name has a space.
    pub fn from_stored(text: &str) -> Self {
        let (notify, subject) = text.split_once(' ').unwrap_or((text, ""));
        Self { notify: notify.to_owned(), subject: subject.to_owned() }
    }
}

impl Alert {
    /// What follows from a look at the problems that began at `looked_at`.
    pub fn next_step(&self, is_seen: bool, looked_at: Time) -> Option<AlertStep> {
        let has_lasted = self.changed_at + self.after <= looked_at;
        match (self.phase, is_seen) {
            _ if looked_at + LONGEST_LOOK < self.changed_at => Some(AlertStep::Enter(self.phase)),
            // Another node has had a later look.
            _ if looked_at < self.changed_at => None,
            (AlertPhase::Waiting, true) => has_lasted.then_some(AlertStep::Tell),
            (AlertPhase::Waiting, false) => Some(AlertStep::Forget),
            (AlertPhase::Told, true) => None,
            (AlertPhase::Told, false) => Some(AlertStep::Enter(AlertPhase::Gone)),
            (AlertPhase::Gone, true) => Some(AlertStep::Enter(AlertPhase::Told)),
            (AlertPhase::Gone, false) => has_lasted.then_some(AlertStep::Resolve),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `looks` has an `x` for each second in which the problem is seen. Returns the messages, by their second.
    fn messages(looks: &str) -> Vec<(usize, AlertStep)> {
        let (mut stored, mut sent) = (None::<Alert>, Vec::new());
        for (second, look) in looks.chars().enumerate() {
            let now = Time::from_seconds(second as i64);
            let enter = |phase| Alert {
                name: AlertName::from_stored("slack failing backup"),
                phase,
                began_at: now,
                changed_at: now,
                after: Duration::from_secs(3),
                problem: String::new(),
            };
            let step = match &stored {
                Some(alert) => alert.next_step(look == 'x', now),
                None => (look == 'x').then_some(AlertStep::Enter(AlertPhase::Waiting)),
            };
            stored = match step {
                None => stored,
                Some(AlertStep::Tell) => Some(enter(AlertPhase::Told)),
                Some(AlertStep::Enter(phase)) => Some(enter(phase)),
                Some(AlertStep::Resolve | AlertStep::Forget) => None,
            };
            sent.extend(
                step.filter(|it| matches!(it, AlertStep::Tell | AlertStep::Resolve)).map(|it| (second, it)),
            );
        }
        sent
    }

    #[test]
    fn only_a_change_that_lasts_is_told() {
        assert_eq!(messages("xxx.xxx.xx......"), []);
        assert_eq!(messages("xxxxxxxx..x...x.........."), [(3, AlertStep::Tell), (18, AlertStep::Resolve)]);
        assert_eq!(messages("xxxx....xxxx").len(), 3);
    }
}
