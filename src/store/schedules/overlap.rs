//! `overlap = "skip"`: a tick is skipped while an earlier job of its schedule runs or waits to start. A scheduled
//! job that only awaits a retry gives way to the tick instead.
//!
//! Under `jitter` a tick's job starts later, when a running job may be done. So that case is left to its claim,
//! and for a declared flow to its line.

use super::ticks::DueTicks;
use crate::domain::job::end::JobEnd;
use crate::domain::job::job_type::Overlap;
use crate::domain::job::state::{Stage, State};
use crate::domain::schedule::catch_up::TickSpan;
use crate::domain::schedule::cursor::{Cursor, TickAction};
use crate::domain::schedule::skip::SkipReason;
use crate::domain::{ids::JobId, queue::line::Line, time::Time};
use crate::store::db::{dialect::literal, error::Result, transaction::Tx, values::BinaryText};
use crate::store::flows::overlap::turns_in;
use crate::store::jobs::end::{EndingJob, end_jobs};
use crate::store::jobs::{lines::read_lines, rows::OPEN_STAGES, rows::lock_or_skip_given_jobs};
use entity::jobs::{Column, Entity as Jobs, Index};
use entity::{Flag, Text};
use sea_orm::sea_query::Func;
use sea_orm::{ColumnTrait, Condition, DerivePartialModel, QueryFilter, QuerySelect};
use std::collections::{BTreeSet, HashMap};

const PAGE: usize = 2048;

/// The jobs that must not overlap each other.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Scope {
    job_type: String,
    /// Set under `per_host`.
    host: Option<String>,
    /// Set for a run-time schedule.
    key: Option<String>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct OpenJob {
    id: JobId,
    job_type: Text,
    host: Option<String>,
    schedule_key: Option<BinaryText>,
    stage: Stage,
    node: Option<String>,
    tick: Option<Time>,
    is_backfill: Option<Flag>,
    attempts: i64,
    attempts_forgiven: i64,
    snoozes: Option<i64>,
}

#[derive(Default)]
struct EarlierJobs {
    /// The scopes in which no job is known to hold up new ticks, and whether each has jitter.
    undecided: HashMap<Scope, bool>,
    /// For each scope in which a job holds up new ticks, why.
    blocked: HashMap<Scope, SkipReason>,
    awaiting_retry: Vec<(Scope, JobId)>,
}

impl Scope {
    fn of(cursor: &Cursor) -> Self {
        Self { job_type: cursor.type_name.clone(), host: cursor.host.clone(), key: cursor.key.clone() }
    }
}

impl EarlierJobs {
    fn note(&mut self, job: OpenJob) {
        let scope =
            Scope { job_type: job.job_type.0, host: job.host, key: job.schedule_key.map(|key| key.0) };
        let Some(&has_jitter) = self.undecided.get(&scope) else { return };
        // A job that has snoozed is in the middle of its work.
        let awaits_retry = job.attempts > job.attempts_forgiven && job.snoozes.is_none();
        let reason = match job.stage {
            Stage::Running if has_jitter => return,
            Stage::Delayed if job.attempts == 0 && has_jitter => return,
            Stage::Running => SkipReason::StillRunning { job: job.id, node: job.node.unwrap_or_default() },
            _ if awaits_retry && job.tick.is_some() && job.is_backfill.is_none() => {
                return self.awaiting_retry.push((scope, job.id));
            }
            _ => SkipReason::StillWaiting(job.id),
        };
        self.undecided.remove(&scope);
        self.blocked.insert(scope, reason);
    }
}

/// Turns the runs that would overlap into skips, and ends the jobs that give way to the other runs. `are_quiet` says that
/// the cursors' types are known to have no open jobs.
pub async fn skip_overlapping_ticks(tx: &Tx, cursors: &mut [DueTicks<'_>], are_quiet: bool) -> Result<()> {
    let (mut due, mut earlier) = (Vec::new(), EarlierJobs::default());
    for ticks in cursors.iter_mut().filter(|it| it.actions.iter().any(|it| matches!(it, TickAction::Run(_))))
    {
        let Some(schedule) = ticks.cursor.schedule.as_ref().filter(|it| it.job_type.overlap == Overlap::Skip)
        else {
            continue;
        };
        earlier.undecided.insert(Scope::of(ticks.cursor), schedule.job_type.jitter.is_some());
        due.push(ticks);
    }
    // A type may have a job for each of many keys, so a run-time schedule goes by the one that it made last.
    let open = tx.select_via_primary_key(Jobs).filter(Column::Status.lte(entity::Status::Running));
    for job in tx
        .rows_among(open.filter(can_still_start(tx)), Column::Id, due.iter().filter_map(|it| it.last_job))
        .await?
    {
        earlier.note(job);
    }
    earlier.undecided.retain(|scope, _| scope.key.is_none() && !are_quiet);
    find_earlier_jobs(tx, &mut earlier).await?;
    find_open_runs(tx, due.iter().map(|ticks| ticks.cursor), &mut earlier).await?;

    for DueTicks { cursor, actions, .. } in due {
        let has_jitter = cursor.schedule.as_ref().is_some_and(|schedule| schedule.job_type.jitter.is_some());
        if cursor.won.as_ref().is_some_and(|won| won.is_running) && !has_jitter {
            earlier.blocked.entry(Scope::of(cursor)).or_insert(SkipReason::RunningOnAnotherHost);
        }
        let Some(reason) = earlier.blocked.get(&Scope::of(cursor)) else { continue };
        for action in actions {
            if let TickAction::Run(tick) = *action {
                *action = TickAction::Skip(TickSpan::single(tick), reason.clone());
            }
        }
    }
    let giving_way = earlier.awaiting_retry.iter().filter(|(scope, _)| !earlier.blocked.contains_key(scope));
    // A job whose row is locked stays. The overlap lock still keeps it apart from the tick's job.
    let rows = lock_or_skip_given_jobs(tx, giving_way.map(|(_, id)| *id)).await?;
    let still_pending = rows.iter().filter(|row| row.state() == State::Pending);
    end_jobs(tx, still_pending.map(|row| EndingJob::waiting(row, JobEnd::GaveWayToTick, tx.now)).collect())
        .await
}

async fn find_earlier_jobs(tx: &Tx, earlier: &mut EarlierJobs) -> Result<()> {
    // One type's backlog can fill a page, so each further page leaves out the scopes that are known to be blocked.
    while !earlier.undecided.is_empty() {
        let page = open_jobs(tx, Vec::from_iter(earlier.undecided.keys())).await?;
        let (is_full, undecided_before) = (page.len() == PAGE, earlier.undecided.len());
        for job in page {
            earlier.note(job);
        }
        if !is_full || earlier.undecided.len() == undecided_before {
            break;
        }
    }
    Ok(())
}

/// A flow holds up ticks until its last job has ended, unless its root is about to give way.
async fn find_open_runs(
    tx: &Tx,
    cursors: impl Iterator<Item = &Cursor>,
    earlier: &mut EarlierJobs,
) -> Result<()> {
    let line_of = |cursor: &Cursor| {
        let job_type = &cursor.schedule.as_ref().filter(|it| it.job_type.jitter.is_none())?.job_type;
        let scope = job_type.overlap_scope(cursor.key.as_deref(), cursor.host.as_deref())?;
        Some((Line::Runs(scope), Scope::of(cursor)))
    };
    let scopes: HashMap<Line, Scope> = cursors.filter_map(line_of).collect();
    let turns = turns_in(tx, &read_lines(tx, scopes.keys().cloned()).await?, 1).await?;
    for (scope, root) in
        scopes.into_iter().filter_map(|(line, scope)| Some((scope, turns.get(&line)?.run.root)))
    {
        if !earlier.awaiting_retry.iter().any(|(_, id)| *id == root) {
            earlier.blocked.entry(scope).or_insert(SkipReason::FlowStillOpen(root));
        }
    }
    Ok(())
}

/// One page of the jobs that run, are due, or are scheduled and await a retry.
async fn open_jobs(tx: &Tx, scopes: Vec<&Scope>) -> Result<Vec<OpenJob>> {
    let hosts: BTreeSet<&str> = scopes.iter().map(|scope| scope.host.as_deref().unwrap_or("")).collect();
    let host_or_empty = Func::coalesce([Column::Host.into_expr(), literal("")]);
    let is_scheduled_retry = Condition::all()
        .add(Column::Tick.is_not_null())
        .add(Column::IsBackfill.is_null())
        .add(Column::Attempts.gt(0i64));
    let query = tx
        .select_via(Jobs, Index::ByStage)
        .filter(Column::Stage.is_in(OPEN_STAGES))
        .filter(tx.is_among(Column::JobType, scopes.iter().map(|scope| &scope.job_type)))
        .filter(tx.dialect.is_among(host_or_empty.into(), hosts))
        .filter(Column::ScheduleKey.is_null())
        .filter(Condition::any().add(Column::Stage.ne(Stage::Delayed)).add(is_scheduled_retry))
        .filter(can_still_start(tx));
    tx.rows(query.limit(PAGE as u64)).await
}

fn can_still_start(tx: &Tx) -> Condition {
    Condition::any()
        .add(Column::Attempts.gt(0i64))
        .add(Column::StartBy.is_null())
        .add(Column::StartBy.gte(tx.now))
}
