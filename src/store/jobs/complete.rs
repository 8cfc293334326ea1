//! Saves the results of attempts, with all that follows in the same transaction: history, a retry or the end
//! of the job, the release of its gates, and the jobs that its reply asks for.

use super::end::{EndingJob, end_jobs_and_advance, succeed_directly};
use super::queue::{Move, move_jobs};
use super::rows::{JobRow, lock_jobs};
use super::snooze::{Snoozes, read_snoozes, trim_history};
use crate::domain::ids::{JobId, Token};
use crate::domain::job::attempt::FinishedAttempt;
use crate::domain::job::retry::RetryDecision;
use crate::domain::job::{end::JobEnd, job_type::Policy, new_job::NewJob, reply::Retry};
use crate::domain::job::{output::Output, result::AttemptResult, state::Outcome};
use crate::domain::queue::{line::Lines, line::add_lines, placement::Placement};
use crate::domain::{time::Time, words::printable};
use crate::store::db::batch::{fitting, insert_all, update_statement};
use crate::store::db::{error::Result, session::Session, transaction::Tx};
use crate::store::flows::children::{MadeChildren, make_children};
use crate::store::gates::{holds::begin_holds, release::leave_gates};
use entity::jobs::{self, Column, Entity as Jobs};
use entity::{Flag, attempts};
use sea_orm::sea_query::OnConflict;
use sea_orm::{ActiveValue::Set, DerivePartialModel, Iterable, QueryFilter, UpdateMany};
use std::collections::HashMap;

/// The results that one commit saves.
pub struct Completion<'a> {
    /// Successes that will most likely need nothing but an update of their own rows, in the order of their ids.
    direct: Vec<&'a FinishedAttempt>,
    others: Vec<&'a FinishedAttempt>,
}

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

impl<'a> Completion<'a> {
    pub fn new(finished: impl IntoIterator<Item = &'a FinishedAttempt>) -> Self {
        let (mut direct, others): (Vec<_>, Vec<_>) =
            finished.into_iter().partition(|FinishedAttempt { job, result, children, .. }| {
                let is_plain_success = result.outcome == Outcome::Succeeded && result.output.is_some();
                is_plain_success && !job.has_follow_up && children.is_empty()
            });
        direct.sort_by_key(|attempt| attempt.job.id);
        Self { direct, others }
    }

    /// A result whose token is no longer on its job changes nothing.
    pub async fn save(&self, tx: &Tx) -> Result<()> {
        let mut saved = 0;
        for update in self.direct_updates(tx) {
            saved += tx.run(update?).await?;
        }
        // If a direct update missed a row, all direct results go on to `end_attempts`. Those that were saved
        // no longer carry their tokens, and so are left out below.
        let left = if self.missed_some_rows(saved) { &self.direct[..] } else { &[] };
        let by_token: HashMap<Token, &FinishedAttempt> =
            self.others.iter().chain(left).map(|attempt| (attempt.job.token, *attempt)).collect();
        let rows = lock_jobs(tx, by_token.values().map(|attempt| attempt.job.id)).await?;
        let attempts = rows.iter().filter_map(|row| {
            let FinishedAttempt { job, result, children, finished, .. } = by_token.get(&row.token?)?;
            let finished_at = (tx.now - finished.elapsed()).max(row.started_at.unwrap_or_default());
            Some(LockedAttempt { row, result, children, policy: &job.job_type.policy, finished_at })
        });
        end_attempts(tx, attempts.collect()).await
    }

    pub fn is_all_direct(&self) -> bool {
        self.others.is_empty()
    }

    /// Whether [`Self::save`] is still needed after the direct updates have matched `saved` rows.
    pub fn missed_some_rows(&self, saved: usize) -> bool {
        saved < self.direct.len()
    }

    /// Statements that save successes without reading their rows first.
    pub fn direct_updates(&self, db: &Session) -> impl Iterator<Item = Result<UpdateMany<Jobs>>> {
        let mut rest = &self.direct[..];
        std::iter::from_fn(move || {
            let sizes = rest.iter().map(|attempt| attempt.result.stored_bytes());
            let batch = rest.split_off(..fitting(sizes))?;
            let still_ours = db.is_among(Column::Token, batch.iter().map(|attempt| attempt.job.token));
            Some(
                write_results(db, batch).map(|update| succeed_directly(db, update.filter(still_ours), batch)),
            )
        })
    }
}

/// One statement that writes each success to its job's row.
fn write_results(db: &Session, batch: &[&FinishedAttempt]) -> Result<UpdateMany<Jobs>> {
    let columns =
        |attempt: &FinishedAttempt| success_columns(&attempt.result, attempt.result.output.as_ref());
    match batch {
        // Successes are mostly alike, and a model for each costs a busy node a few percent of its speed.
        [first, others @ ..] if others.iter().all(|other| other.result == first.result) => {
            let ids = batch.iter().map(|attempt| attempt.job.id);
            Ok(db.update(Jobs).set(columns(first)).filter(db.is_among(Column::Id, ids)))
        }
        _ => update_statement(db, Column::Id, batch.iter().map(|attempt| (attempt.job.id, columns(attempt)))),
    }
}

/// Keeps each attempt in the history, retries or ends its job, and frees its gates. An attempt that never started
/// is given back instead.
pub async fn end_attempts(tx: &Tx, attempts: Vec<LockedAttempt<'_>>) -> Result<()> {
    let saved_outputs = read_saved_outputs(tx, &attempts).await?;
    let snoozes =
        read_snoozes(tx, attempts.iter().filter(|it| it.result.snooze.is_some()).map(|it| it.row.id)).await?;
    let (parents, others): (Vec<LockedAttempt>, Vec<_>) =
        attempts.iter().partition(|it| !it.children.is_empty());
    let mut next = Consequences::default();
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
        let (LockedAttempt { row, policy, finished_at, .. }, Self { history, retries, endings }) =
            (attempt, self);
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

fn success_columns(result: &AttemptResult, output: Option<&Output>) -> jobs::ActiveModel {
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
