//! All that follows the end of an attempt, in one transaction: history, a retry or the end of the job, the release of
//! its gates, and the jobs that its reply asks for.

use super::end::{EndingJob, end_jobs_and_advance};
use super::queue::{Move, move_jobs};
use super::rows::JobRow;
use super::snooze::{Snoozes, read_snoozes, trim_history};
use crate::domain::job::retry::RetryDecision;
use crate::domain::job::{end::JobEnd, new_job::NewJob, policy::Policy, reply::Retry};
use crate::domain::job::{output::Output, result::AttemptResult, state::Outcome, usage::UsageByAttempt};
use crate::domain::queue::{line::Lines, line::add_lines, placement::Placement};
use crate::domain::{ids::JobId, time::Time, words::printable};
use crate::store::db::{batch::insert_all, error::Result, transaction::Tx};
use crate::store::flows::children::{MadeChildren, make_children};
use crate::store::gates::{holds::begin_holds, release::leave_gates};
use entity::jobs::{self, Column, Entity as Jobs};
use entity::{Flag, attempts};
use sea_orm::sea_query::OnConflict;
use sea_orm::{ActiveValue::Set, DerivePartialModel, Iterable};
use std::collections::HashMap;

/// An attempt that is over. Its job's row is locked, and still carries its token.
#[derive(Clone, Copy)]
pub struct LockedAttempt<'a> {
    pub row: &'a JobRow,
    pub result: &'a AttemptResult,
    /// The jobs that the reply of a success asks for.
    pub children: &'a [NewJob],
    pub policy: &'a Policy,
    pub finished_at: Time,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct SavedOutput {
    id: JobId,
    output: Option<Vec<u8>>,
    output_bytes: i64,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct SavedUsage {
    id: JobId,
    attempt_usage: Option<String>,
}

/// Keeps each attempt in the history, retries or ends its job, and frees its gates. An attempt that never started
/// is given back instead.
pub async fn end_attempts(tx: &Tx, attempts: Vec<LockedAttempt<'_>>) -> Result<()> {
    let saved_outputs = read_saved_outputs(tx, &attempts).await?;
    let snoozes =
        read_snoozes(tx, attempts.iter().filter(|it| it.result.snooze.is_some()).map(|it| it.row.id)).await?;
    let (parents, others): (Vec<LockedAttempt>, Vec<_>) =
        attempts.iter().partition(|it| !it.children.is_empty());
    let mut next =
        Consequences { earlier_usage: read_earlier_usage(tx, &attempts).await?, ..Default::default() };
    for attempt in others {
        next.add(attempt, attempt.result, saved_outputs.get(&attempt.row.id), snoozes.get(&attempt.row.id));
    }
    insert_all(tx, next.history.drain(..), overwrite_history()).await?;
    trim_history(tx, &snoozes).await?;
    move_jobs(tx, next.retries.drain(..)).await?;
    // An end may lock its type's row. Nodes of every release lock the gates' rows first, or they would deadlock.
    leave_gates(tx, attempts.iter().map(|attempt| attempt.row)).await?;
    let holds =
        attempts.iter().filter_map(|it| Some((it.result.snooze.as_ref()?.hold.as_ref()?, it.finished_at)));
    begin_holds(tx, holds.collect()).await?;
    let mut lines = if parents.is_empty() {
        Lines::new()
    } else {
        Box::pin(end_parents(tx, &parents, &mut next)).await?
    };
    // An earlier job may have joined a line during the attempt, and then goes before the retry.
    add_lines(&mut lines, attempts.iter().flat_map(|attempt| attempt.row.lines()));
    end_jobs_and_advance(tx, next.endings, lines).await
}

/// A job whose children are not made does not succeed. A cancel counts even if it came too late to stop the attempt, or
/// a job that enqueues itself could outrun every cancel.
async fn end_parents<'a>(
    tx: &Tx,
    parents: &[LockedAttempt<'a>],
    next: &mut Consequences<'a>,
) -> Result<Lines> {
    let is_cancelled = |parent: &LockedAttempt| parent.row.cancel_requested == Flag::Yes;
    let replies = parents.iter().filter(|it| !is_cancelled(it)).map(|it| (it.row, it.children));
    let MadeChildren { refused, lines_to_advance } = make_children(tx, &Vec::from_iter(replies)).await?;
    for parent in parents {
        let result = match (parent.result.clone(), refused.get(&parent.row.id)) {
            (ran, Some(refusal)) => {
                ran.overruled(Outcome::Failed, format!("its reply enqueues too much: {refusal}"))
            }
            (ran, None) if is_cancelled(parent) => ran.overruled(
                Outcome::Cancelled,
                "cancelled by an operator, so its reply enqueued nothing".to_owned(),
            ),
            (ran, None) => ran,
        };
        // A flow that is full stays full, so a retry would be of no use.
        next.add(*parent, &AttemptResult { retry: Some(Retry::Never), ..result }, None, None);
    }
    insert_all(tx, next.history.drain(..), overwrite_history()).await?;
    Ok(lines_to_advance)
}

/// What is to be written for some attempts.
#[derive(Default)]
struct Consequences<'a> {
    earlier_usage: HashMap<JobId, UsageByAttempt>,
    history: Vec<attempts::ActiveModel>,
    retries: Vec<Move<'a>>,
    endings: Vec<EndingJob<'a>>,
}

impl<'a> Consequences<'a> {
    /// `result` stands in for the attempt's own. `earlier_snoozes` is set if it is a snooze.
    fn add(
        &mut self,
        attempt: LockedAttempt<'a>,
        result: &AttemptResult,
        saved_output: Option<&Output>,
        earlier_snoozes: Option<&Snoozes>,
    ) {
        let (
            LockedAttempt { row, policy, finished_at, .. },
            Self { earlier_usage, history, retries, endings },
        ) = (attempt, self);
        if !result.has_started {
            let also = jobs::ActiveModel { attempts: Set(row.attempts - 1), ..without_lease() };
            if row.cancel_requested == Flag::Yes {
                endings.push(EndingJob {
                    row,
                    end: JobEnd::CancelledWhileWaiting,
                    at: finished_at,
                    policy: None,
                    also,
                });
            } else {
                retries.push(Move { also, ..Move::back(row) });
            }
            return;
        }
        let output = result.output.as_ref().or(saved_output);
        // A success stays on the job's own row, so that most jobs need only one row.
        let mut also = if result.outcome == Outcome::Succeeded {
            success_columns(result, output)
        } else {
            history.push(history_row(&LockedAttempt { result, ..attempt }, output));
            jobs::ActiveModel { progress: Set(result.progress.stored()), ..without_attempt() }
        };
        if let Some(usage) = result.usage {
            let earlier = earlier_usage.remove(&row.id).unwrap_or_default();
            also.attempt_usage = Set(earlier.stored_with(row.attempts, usage));
        }
        let snoozed_for = earlier_snoozes.map(|it| it.lasted_until(finished_at)).unwrap_or_default();
        match policy.retry.decide(result, row.attempt_count(), snoozed_for, row.cancel_requested == Flag::Yes)
        {
            RetryDecision::End(end) => {
                endings.push(EndingJob { row, end, at: finished_at, policy: Some(policy), also })
            }
            RetryDecision::RetryIn(wait) => {
                // `start_within` and `expire_after` limit only the first start.
                let mut to = Placement { has_start_by: false, ..row.placement() };
                // With no wait, a failed job keeps its rank in the queue and its turn at its lock. One that snoozes
                // makes way for the others.
                if !wait.is_zero() || earlier_snoozes.is_some() {
                    to.ready_at = finished_at + wait;
                }
                match earlier_snoozes {
                    Some(earlier) => also = earlier.with_one_more(row, finished_at, also),
                    None => also.progress = Set(None),
                }
                retries.push(Move {
                    id: row.id,
                    to,
                    also: jobs::ActiveModel { start_by: Set(None), ..also },
                });
            }
        }
    }
}

/// Ids repeat after `TRUNCATE jobs`. The old history must give way, or an attempt could never be saved.
pub fn overwrite_history() -> OnConflict {
    let mut overwrite = OnConflict::columns([attempts::Column::JobId, attempts::Column::Attempt]);
    overwrite.update_columns(attempts::Column::iter());
    overwrite
}

/// The rules go too, or they would be taken for those of a later attempt that an older node starts.
fn without_lease() -> jobs::ActiveModel {
    jobs::ActiveModel {
        token: Set(None),
        locked_until: Set(None),
        node_id: Set(None),
        started_under: Set(None),
        ..Default::default()
    }
}

/// Clears a job's row of its last attempt, once that is in the history.
pub fn without_attempt() -> jobs::ActiveModel {
    jobs::ActiveModel {
        exit_code: Set(None),
        http_status: Set(None),
        output: Set(None),
        output_bytes: Set(0),
        ..without_lease()
    }
}

pub fn success_columns(result: &AttemptResult, output: Option<&Output>) -> jobs::ActiveModel {
    jobs::ActiveModel {
        exit_code: Set(result.exit_code),
        http_status: Set(result.http_status),
        output: Set(output.map(Output::kept).filter(|kept| !kept.is_empty()).map(<[u8]>::to_vec)),
        output_bytes: Set(output.map_or(0, |output| output.total() as i64)),
        progress: Set(result.progress.stored()),
        result: Set(result.value.clone()),
        ..without_lease()
    }
}

fn history_row(attempt: &LockedAttempt, output: Option<&Output>) -> attempts::ActiveModel {
    let LockedAttempt { row, result, finished_at, .. } = attempt;
    attempts::ActiveModel {
        job_id: Set(row.id.0),
        attempt: Set(row.attempts),
        node: Set(row.node.clone()),
        started_at: Set(row.started_at.map(|at| at.0)),
        finished_at: Set(Some(finished_at.0)),
        outcome: Set(Some(result.outcome.to_string())),
        exit_code: Set(result.exit_code),
        http_status: Set(result.http_status),
        error: Set(result.error.as_deref().map(printable)),
        output: Set(output.map(|output| output.kept().to_vec())),
        output_bytes: Set(output.map_or(0, |output| output.total() as i64)),
    }
}

async fn read_earlier_usage(
    tx: &Tx,
    attempts: &[LockedAttempt<'_>],
) -> Result<HashMap<JobId, UsageByAttempt>> {
    let ids =
        attempts.iter().filter(|it| it.result.usage.is_some() && it.row.attempts > 1).map(|it| it.row.id);
    let rows: Vec<SavedUsage> = tx.rows_among(tx.select_via_primary_key(Jobs), Column::Id, ids).await?;
    Ok(rows.iter().map(|row| (row.id, UsageByAttempt::from_stored(row.attempt_usage.as_deref()))).collect())
}

/// For the attempts whose result has no output, what was saved while they ran.
async fn read_saved_outputs(tx: &Tx, attempts: &[LockedAttempt<'_>]) -> Result<HashMap<JobId, Output>> {
    let ids = attempts
        .iter()
        .filter(|it| it.result.output.is_none() && it.row.output_bytes > 0)
        .map(|it| it.row.id);
    let rows: Vec<SavedOutput> = tx.rows_among(tx.select_via_primary_key(Jobs), Column::Id, ids).await?;
    let output = |row: SavedOutput| {
        (row.id, Output::from_parts(row.output.unwrap_or_default(), row.output_bytes as u64))
    };
    Ok(rows.into_iter().map(output).collect())
}
