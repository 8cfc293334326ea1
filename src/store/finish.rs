//! Ends attempts and jobs, with all that follows in the same transaction: history, retry, locks and hooks.

use super::Result;
use super::rows::{Bulk, JobRow, NO_BYTES, NO_NUMBER, Waiting, ended, without_lease};
use super::session::{Row, Tx, row};
use super::sql::sql;
use crate::domain::attempt::{Ending, Report};
use crate::domain::frontier::Rank;
use crate::domain::job_type::Policy;
use crate::domain::retry::Next;
use crate::domain::state::{Outcome, Reason, Stage};
use crate::domain::words::{counted, printable};
use crate::domain::{ids::JobId, job::Job, output::Output, payload::Payload, time::Time};
use std::collections::{BTreeSet, HashMap};

/// The end of an attempt, whose job's row is locked and still carries its token.
pub struct Conclusion<'a> {
    pub row: JobRow,
    pub ending: &'a Ending,
    pub policy: &'a Policy,
    pub at: Time,
}

/// The end of a pending job, whose row is locked.
pub struct Verdict<'a> {
    row: &'a JobRow,
    stage: Stage,
    reason: Option<Reason>,
    detail: String,
}

impl<'a> Verdict<'a> {
    pub fn new(row: &'a JobRow, stage: Stage, reason: Option<Reason>, detail: String) -> Self {
        Self { row, stage, reason, detail }
    }

    pub fn too_late(row: &'a JobRow) -> Self {
        Self::new(
            row,
            Stage::Skipped,
            Some(Reason::Missed),
            "it did not start in time (start_within)".to_owned(),
        )
    }
}

impl Tx<'_> {
    /// A report whose token is no longer on its job changes nothing.
    pub(super) async fn finish(&self, reports: &[&Report]) -> Result<()> {
        let by_token: HashMap<i64, &Report> =
            reports.iter().map(|report| (report.token.0, *report)).collect();
        let rows = self.lock_jobs(reports.iter().map(|report| report.id)).await?;
        let conclusions = rows.into_iter().filter_map(|row| {
            let report = by_token.get(&row.token?)?;
            let at = (self.now - report.ended.elapsed()).max(Time(row.started_at.unwrap_or(0)));
            Some(Conclusion { row, ending: &report.ending, policy: &report.job_type.policy, at })
        });
        self.conclude(conclusions.collect()).await
    }

    pub(super) async fn conclude(&self, conclusions: Vec<Conclusion<'_>>) -> Result<()> {
        let unreported =
            conclusions.iter().filter(|it| it.ending.output.is_none() && it.row.output_bytes > 0);
        let saved = self.jobs(unreported.map(|it| JobId(it.row.id)), Bulk::PayloadAndOutput).await?;
        let saved: HashMap<i64, Output> =
            saved.into_iter().map(|row| (row.id, super::views::output_of(&row))).collect();
        let (mut history, mut changes, mut hooks, mut watched) =
            (Vec::<Row>::new(), Vec::new(), Vec::new(), BTreeSet::new());
        for Conclusion { row, ending, policy, at } in &conclusions {
            let (id, output) = (JobId(row.id), ending.output.as_ref().or(saved.get(&row.id)));
            let mut result = row![
                exit_code: ending.exit_code, http_status: ending.http_status, output: output.map(Output::kept),
                output_bytes: output.map_or(0, |output| output.total() as i64),
            ];
            let error = ending.error.as_deref().map(printable);
            if ending.outcome != Outcome::Succeeded {
                let attempt = row![
                    job_id: id, attempt: row.attempts, node: row.node.as_deref(), started_at: row.started_at,
                    finished_at: *at, outcome: ending.outcome.as_str(), error: error.as_deref(),
                ];
                history.push([attempt, std::mem::replace(&mut result, no_result())].concat());
            }
            let place = match policy.retry.next(
                row.attempts - row.attempts_forgiven,
                ending,
                row.cancel_requested != 0,
            ) {
                Next::Succeed => {
                    hooks.push((id, &policy.on_success));
                    watched.extend(policy.expect_success_within.map(|_| row.job_type.0.as_bytes()));
                    ended(Stage::Succeeded, *at, None, None)
                }
                Next::Fail => {
                    hooks.push((id, &policy.on_failure));
                    let detail =
                        format!("{}, after {}", error.unwrap_or_default(), counted(row.attempts, "attempt"));
                    ended(Stage::Failed, *at, None, Some(detail))
                }
                Next::Cancel => ended(Stage::Cancelled, *at, None, Some("cancelled while it ran".to_owned())),
                Next::RetryIn(wait) => {
                    let waiting = Waiting { has_deadline: false, ..Waiting::of(row) };
                    // Without a wait, it keeps its place in the queue and in line.
                    let ready_at = if wait.is_zero() { waiting.ready_at } else { *at + wait };
                    [self.queued(id, &Waiting { ready_at, ..waiting }), row![start_by: NO_NUMBER]].concat()
                }
            };
            changes.push((id, [place, without_lease(), result].concat()));
        }
        // Ids repeat after `TRUNCATE jobs`, and a result that could never be saved would stop the node.
        let columns: Vec<&str> = history.first().into_iter().flatten().map(|(name, _)| *name).collect();
        self.insert("job_attempts", history, &self.dialect.or_overwrite("job_id, attempt", &columns)).await?;
        self.update_jobs(changes).await?;
        self.enqueue_hooks(hooks).await?;
        let rows: Vec<JobRow> = conclusions.iter().map(|conclusion| conclusion.row.clone()).collect();
        self.leave_gates(&rows).await?;
        for name in watched {
            self.run(sql!("UPDATE @job_types SET quiet_since = ? WHERE name = ?", self.now, name)).await?;
        }
        Ok(())
    }

    pub(super) async fn end_pending(&self, verdicts: Vec<Verdict<'_>>) -> Result<()> {
        let failed: Vec<&JobRow> =
            verdicts.iter().filter(|it| it.stage == Stage::Failed).map(|it| it.row).collect();
        let changes = verdicts.into_iter().map(|Verdict { row, stage, reason, detail }| {
            let created = row![created_at: row.created_at.unwrap_or(self.now.0)];
            (JobId(row.id), [ended(stage, self.now, reason, Some(printable(&detail))), created].concat())
        });
        self.update_jobs(changes.collect()).await?;
        let policies = self.policies(failed.iter().map(|row| &*row.job_type.0)).await?;
        let hooks =
            failed.iter().filter_map(|row| Some((JobId(row.id), &policies.get(&row.job_type.0)?.on_failure)));
        self.enqueue_hooks(hooks.collect()).await
    }

    async fn enqueue_hooks(&self, mut hooks: Vec<(JobId, &Vec<String>)>) -> Result<()> {
        hooks.retain(|(_, types)| !types.is_empty());
        for (id, types) in hooks {
            let Some(job) = self.job_with_history(id).await? else { continue };
            let (event, summary) = (job.state.as_str(), job.summary());
            self.insert_hooks(types, &Job::hook_payload(Some(job), event, &summary)).await?;
        }
        Ok(())
    }

    /// As an application would, so that it works on a node that does not define the hooks' types.
    pub(super) async fn insert_hooks(&self, types: &[String], payload: &Payload) -> Result<()> {
        let rows = types
            .iter()
            .map(|name| row![type: name.as_str(), payload: payload.as_str(), created_at: self.now]);
        for (name, id) in types.iter().zip(self.insert_jobs(rows.collect()).await?) {
            self.offer(name, Stage::New, Rank { place: 0, id });
        }
        Ok(())
    }
}

pub fn no_result() -> Row {
    row![exit_code: NO_NUMBER, http_status: NO_NUMBER, output: NO_BYTES, output_bytes: 0i64]
}
