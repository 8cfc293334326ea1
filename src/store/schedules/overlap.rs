//! `overlap = "skip"`: a tick is skipped while an earlier job of its type runs or waits to start. A scheduled
//! job that only awaits a retry gives way to the tick instead.

use crate::domain::ids::JobId;
use crate::domain::job::end::JobEnd;
use crate::domain::job::job_type::Overlap;
use crate::domain::job::state::{Stage, State};
use crate::domain::schedule::catch_up::TickSpan;
use crate::domain::schedule::cursor::{Cursor, TickAction};
use crate::domain::schedule::skip::SkipReason;
use crate::domain::time::Time;
use crate::store::db::{dialect::literal, error::Result, transaction::Tx};
use crate::store::jobs::end::{EndingJob, end_jobs};
use crate::store::jobs::rows::lock_or_skip_given_jobs;
use entity::Text;
use entity::jobs::{Column, Entity as Jobs, Index};
use sea_orm::sea_query::Func;
use sea_orm::{ColumnTrait, Condition, DerivePartialModel, QueryFilter, QuerySelect};
use std::collections::{BTreeSet, HashMap, HashSet};

const PAGE: usize = 2048;
const OPEN_STAGES: [Stage; 5] = [Stage::Delayed, Stage::Ready, Stage::Gated, Stage::Parked, Stage::Running];

/// The jobs that must not overlap each other.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Scope {
    job_type: String,
    /// Set under `per_host`.
    host: Option<String>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct OpenJob {
    id: JobId,
    job_type: Text,
    host: Option<String>,
    stage: Stage,
    node: Option<String>,
    tick: Option<Time>,
    attempts: i64,
    attempts_forgiven: i64,
    snoozes: Option<i64>,
}

#[derive(Default)]
struct EarlierJobs {
    /// For each scope in which a job holds up new ticks, why.
    blocked: HashMap<Scope, SkipReason>,
    awaiting_retry: Vec<(Scope, JobId)>,
}

impl Scope {
    fn of(cursor: &Cursor) -> Self {
        Self { job_type: cursor.type_name.clone(), host: cursor.host.clone() }
    }
}

impl OpenJob {
    /// `None` if it only awaits a retry. A job that has snoozed is in the middle of its work.
    fn holds_up_ticks(&self) -> Option<SkipReason> {
        if self.stage == Stage::Running {
            return Some(SkipReason::StillRunning {
                job: self.id,
                node: self.node.clone().unwrap_or_default(),
            });
        }
        let awaits_retry =
            self.tick.is_some() && self.attempts > self.attempts_forgiven && self.snoozes.is_none();
        (!awaits_retry).then_some(SkipReason::StillWaiting(self.id))
    }
}

/// Turns the runs that would overlap into skips, and ends the jobs that give way to the other runs.
pub async fn skip_overlapping_ticks(tx: &Tx, mut due: Vec<(&Cursor, &mut Vec<TickAction>)>) -> Result<()> {
    due.retain(|(cursor, actions)| {
        cursor.schedule.as_ref().is_some_and(|schedule| schedule.job_type.overlap == Overlap::Skip)
            && actions.iter().any(|action| matches!(action, TickAction::Run(_)))
    });
    let mut earlier =
        find_earlier_jobs(tx, due.iter().map(|(cursor, _)| Scope::of(cursor)).collect()).await?;
    for (cursor, actions) in due {
        if cursor.won.as_ref().is_some_and(|won| won.is_running) {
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

async fn find_earlier_jobs(tx: &Tx, mut undecided: HashSet<Scope>) -> Result<EarlierJobs> {
    let mut earlier = EarlierJobs::default();
    // One type's backlog can fill a page, so each further page leaves out the scopes that are known to be blocked.
    while !undecided.is_empty() {
        let page = open_jobs(tx, &undecided).await?;
        let (is_full, undecided_before) = (page.len() == PAGE, undecided.len());
        for job in page {
            let scope = Scope { job_type: job.job_type.0.clone(), host: job.host.clone() };
            if !undecided.contains(&scope) {
                continue;
            }
            match job.holds_up_ticks() {
                Some(reason) => {
                    undecided.remove(&scope);
                    earlier.blocked.insert(scope, reason);
                }
                None => earlier.awaiting_retry.push((scope, job.id)),
            }
        }
        if !is_full || undecided.len() == undecided_before {
            break;
        }
    }
    Ok(earlier)
}

/// One page of the jobs that run, are due, or are scheduled and await a retry.
async fn open_jobs(tx: &Tx, scopes: &HashSet<Scope>) -> Result<Vec<OpenJob>> {
    let hosts: BTreeSet<&str> = scopes.iter().map(|scope| scope.host.as_deref().unwrap_or("")).collect();
    let host_or_empty = Func::coalesce([Column::Host.into_expr(), literal("")]);
    let is_due_or_scheduled =
        Condition::any().add(Column::Stage.ne(Stage::Delayed)).add(Column::Tick.is_not_null());
    let can_still_start = Condition::any()
        .add(Column::Attempts.gt(0i64))
        .add(Column::StartBy.is_null())
        .add(Column::StartBy.gte(tx.now));
    let query = tx
        .select_via(Jobs, Index::ByStage)
        .filter(Column::Stage.is_in(OPEN_STAGES))
        .filter(tx.is_among(Column::JobType, scopes.iter().map(|scope| &scope.job_type)))
        .filter(tx.dialect.is_among(host_or_empty.into(), hosts))
        .filter(is_due_or_scheduled)
        .filter(can_still_start);
    tx.rows(query.limit(PAGE as u64)).await
}
