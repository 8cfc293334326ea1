//! Retries and cancels jobs for an operator.

use super::end::{EndingJob, end_jobs};
use super::end_attempt::{overwrite_history, without_attempt};
use super::keys::{expire_and_find_unique_owners, newest_with_unique_keys};
use super::lines::advance_lines;
use super::queue::{Move, move_jobs, readmit};
use super::rows::{JobRow, lock_jobs, update_jobs};
use crate::domain::ids::JobId;
use crate::domain::job::refusal::{Refusal, RefusalCause};
use crate::domain::job::state::{Outcome, Stage, State};
use crate::domain::job::{end::JobEnd, filter::Chosen};
use crate::domain::queue::{line::Line, line::Lines, line::add_lines, placement::Placement};
use crate::store::db::{dialect::literal, error::Result, session::MOST_LISTED, transaction::Tx};
use crate::store::flows::awaited::{Kind, all_awaited, newest_awaited};
use crate::store::flows::rows::read_steps;
use crate::store::flows::settle::{ToSettle, settle};
use crate::store::parts::OpsStore;
use entity::jobs::{self, Column, Entity as Jobs};
use entity::{Flag, attempts};
use migration::FORMAT_WITH_REPLIES;
use sea_orm::{
    ActiveValue::NotSet, ActiveValue::Set, ColumnTrait, DbErr, QueryFilter, QuerySelect, QueryTrait,
};
use std::collections::{BTreeMap, BTreeSet, HashMap};

type ByUniqueKey = HashMap<Vec<u8>, JobId>;

#[derive(Debug, Default)]
pub struct Changed {
    pub done: Vec<JobId>,
    pub refused: Vec<Refusal>,
}

impl Changed {
    pub fn add(&mut self, more: Self) {
        self.done.extend(more.done);
        self.refused.extend(more.refused);
    }
}

impl OpsStore {
    /// Queues ended jobs again, each with `max_attempts` more starts. With `now`, it also makes due those that await a
    /// retry. Ids that do not exist are left out.
    pub async fn retry(&self, ids: &[JobId], chosen: &Chosen, now: bool, dry_run: bool) -> Result<Changed> {
        self.db
            .write(async |tx| {
                let rows = lock_chosen(tx, ids, chosen).await?;
                let replaceable = rows.iter().filter(|row| chosen.wants_only_newest(&row.job_type));
                let newest =
                    newest_with_unique_keys(tx, replaceable.filter_map(|row| row.unique_key.as_deref()))
                        .await?;
                let unique_keys = rows.iter().filter_map(|row| row.unique_key.as_deref());
                let mut key_owners = expire_and_find_unique_owners(tx, unique_keys).await?;
                let (mut accepted, mut hurried, mut refused) = (Vec::new(), Vec::new(), Vec::new());
                for row in &rows {
                    if now && awaits_retry(row) {
                        hurried.push(row);
                        continue;
                    }
                    if let Some(cause) = why_not_retry(row, &key_owners, &newest) {
                        refused.push(Refusal { id: row.id, cause });
                        continue;
                    }
                    if let Some(key) = &row.unique_key {
                        key_owners.insert(key.clone(), row.id);
                    }
                    accepted.push(row);
                }
                refused.extend(take_out_blocked(tx, &mut accepted).await?);
                if !dry_run {
                    let mut moves = requeue_ended(tx, &accepted).await?;
                    moves.extend(hurried.iter().map(|row| Move::new(row.id, due_now(tx, row, None))));
                    let mut lines = Lines::new();
                    add_lines(&mut lines, moves.iter().filter_map(|it| it.to.behind_in.clone()));
                    move_jobs(tx, moves).await?;
                    let in_flows = accepted.iter().filter_map(|row| ToSettle::of_row(row, None));
                    add_lines(&mut lines, settle(tx, in_flows.collect()).await?.into_keys());
                    advance_lines(tx, lines).await?;
                }
                let mut done: Vec<JobId> = accepted.iter().chain(&hurried).map(|row| row.id).collect();
                done.sort_unstable();
                Ok(Changed { done, refused })
            })
            .await
    }

    /// Ends pending jobs, and asks the nodes of running ones to stop them. Ids that do not exist are left out.
    pub async fn cancel(&self, ids: &[JobId], chosen: &Chosen, dry_run: bool) -> Result<Changed> {
        self.db
            .write(async |tx| {
                let rows = lock_chosen(tx, ids, chosen).await?;
                let (mut changed, mut endings, mut requests) = (Changed::default(), Vec::new(), Vec::new());
                for row in &rows {
                    match row.state() {
                        State::Pending => {
                            endings.push(EndingJob::waiting(row, JobEnd::CancelledWhileWaiting, tx.now))
                        }
                        State::Running => {
                            let request =
                                jobs::ActiveModel { cancel_requested: Set(Flag::Yes), ..Default::default() };
                            requests.push((row.id, request));
                        }
                        state => {
                            changed
                                .refused
                                .push(Refusal { id: row.id, cause: RefusalCause::AlreadyEnded(state) });
                            continue;
                        }
                    }
                    changed.done.push(row.id);
                }
                if !dry_run {
                    update_jobs(tx, requests).await?;
                    end_jobs(tx, endings).await?;
                }
                Ok(changed)
            })
            .await
    }
}

async fn lock_chosen(tx: &Tx, ids: &[JobId], chosen: &Chosen) -> Result<Vec<JobRow>> {
    let mut rows = lock_jobs(tx, ids.iter().copied()).await?;
    rows.retain(|row| chosen.still_means(row.state(), row.finished_at));
    Ok(rows)
}

fn awaits_retry(row: &JobRow) -> bool {
    row.stage == Stage::Delayed && row.attempts > 0
}

fn due_now<'a>(tx: &Tx, row: &'a JobRow, behind_in: Option<Line>) -> Placement<'a> {
    Placement { ready_at: tx.now, behind_in, ..row.placement() }.joining_line(tx.now)
}

fn why_not_retry(row: &JobRow, key_owners: &ByUniqueKey, newest: &ByUniqueKey) -> Option<RefusalCause> {
    let with_its_key = |jobs: &ByUniqueKey| jobs.get(row.unique_key.as_ref()?).copied();
    if awaits_retry(row) {
        Some(RefusalCause::AwaitsRetry)
    } else if !row.state().is_final() {
        Some(RefusalCause::NotEnded(row.state()))
    } else if let Some(newer) = with_its_key(newest).filter(|newest| *newest > row.id) {
        Some(RefusalCause::OutdatedBy(newer))
    } else if let Some(owner) = with_its_key(key_owners) {
        Some(RefusalCause::UniqueKeyHeldBy(owner))
    } else if row.tick.is_some() && row.ready_at.is_none() {
        Some(RefusalCause::SkipRecord)
    } else {
        None
    }
}

/// Refuses the jobs that would only be skipped again, since one that they wait for is not being retried.
async fn take_out_blocked(tx: &Tx, accepted: &mut Vec<&JobRow>) -> Result<Vec<Refusal>> {
    let steps = read_steps(tx, accepted.iter().filter(|row| row.flow_id.is_some()).map(|row| row.id)).await?;
    let blocked: Vec<JobId> = steps.iter().filter(|step| step.is_blocked()).map(|step| step.job).collect();
    let newest = BTreeMap::from_iter(newest_awaited(tx, &blocked, Kind::Unsuccessful).await?);
    let with_several = steps.iter().filter(|step| step.awaited.unsuccessful > 1);
    let with_several: BTreeSet<JobId> = with_several.map(|step| step.job).collect();
    let (mut retried, mut refused) = (BTreeSet::from_iter(accepted.iter().map(|row| row.id)), Vec::new());
    for (id, newest) in newest {
        let must_read_all = retried.contains(&newest.job) && with_several.contains(&id);
        let awaited = if must_read_all { all_awaited(tx, id).await? } else { vec![newest] };
        if let Some(blocker) =
            awaited.iter().find(|it| it.state.is_unsuccessful() && !retried.contains(&it.job))
        {
            refused.push(Refusal { id, cause: RefusalCause::BlockedBy(blocker.job) });
            retried.remove(&id);
        }
    }
    accepted.retain(|row| retried.contains(&row.id));
    Ok(refused)
}

/// Returns the moves that are left to make.
async fn requeue_ended<'a>(tx: &Tx, rows: &[&'a JobRow]) -> Result<Vec<Move<'a>>> {
    let succeeded: Vec<JobId> =
        rows.iter().filter(|row| row.stage == Stage::Succeeded).map(|row| row.id).collect();
    for ids in succeeded.chunks(MOST_LISTED) {
        copy_successes_to_history(tx, ids).await?;
    }
    let (mut moves, mut never_admitted) = (Vec::new(), Vec::new());
    for &row in rows {
        let mut also = jobs::ActiveModel {
            attempts_forgiven: Set(row.attempts),
            cancel_requested: Set(Flag::No),
            finished_at: Set(None),
            reason: Set(None),
            detail: Set(None),
            unique_slot: Set(row.unique_key.clone()),
            // A command may run on tables that do not have this column yet.
            started_under: NotSet,
            ..without_attempt()
        };
        if tx.has_format(FORMAT_WITH_REPLIES) {
            also.snoozes = Set(None);
            also.snoozed_since = Set(None);
            also.progress = Set(None);
            also.result = Set(None);
        }
        match row.ready_at {
            // Its flow decides whether it must wait.
            Some(_) if row.flow_id.is_some() => {
                moves.push(Move { id: row.id, to: due_now(tx, row, None).waiting(), also })
            }
            Some(_) => moves.push(Move { id: row.id, to: due_now(tx, row, row.unique_line()), also }),
            None => never_admitted.push((row, also)),
        }
    }
    readmit(tx, never_admitted).await.map(|()| moves)
}

/// A success is kept on the job's own row, where the next attempt would overwrite it.
async fn copy_successes_to_history(tx: &Tx, ids: &[JobId]) -> Result<()> {
    let (targets, sources): (Vec<_>, Vec<_>) = [
        (attempts::Column::JobId, Column::Id.into_expr()),
        (attempts::Column::Attempt, Column::Attempts.into_expr()),
        (attempts::Column::Node, Column::Node.into_expr()),
        (attempts::Column::StartedAt, Column::StartedAt.into_expr()),
        (attempts::Column::FinishedAt, Column::FinishedAt.into_expr()),
        (attempts::Column::Outcome, literal(Outcome::Succeeded.as_str())),
        (attempts::Column::ExitCode, Column::ExitCode.into_expr()),
        (attempts::Column::HttpStatus, Column::HttpStatus.into_expr()),
        (attempts::Column::Output, Column::Output.into_expr()),
        (attempts::Column::OutputBytes, Column::OutputBytes.into_expr()),
    ]
    .into_iter()
    .unzip();
    let successes =
        tx.select_via_primary_key(Jobs).filter(tx.is_among(Column::Id, ids.iter().copied())).exprs(sources);
    let mut insert = tx.insert(attempts::Entity);
    insert
        .columns(targets)
        .select_from(successes.into_query())
        .map_err(|unlike| DbErr::Custom(unlike.to_string()))?;
    tx.execute(insert.on_conflict(overwrite_history())).await.map(drop)
}
