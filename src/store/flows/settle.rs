//! Releases, skips and revives the jobs that wait for others. [`Settlement`] decides; this gives it the rows that it
//! asks for, and writes the result.

use super::awaited::{Kind, newest_awaited};
use super::rows::{LockedFlows, steps_of, update_steps, waiters_of};
use crate::domain::flow::settlement::{Change, Needs, Settlement, Standing};
use crate::domain::flow::step::Step;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::end::{Blocker, JobEnd};
use crate::domain::job::state::{Reason, Stage, State};
use crate::domain::queue::line::{Line, Lines, add_lines};
use crate::domain::queue::placement::Placement;
use crate::store::db::{error::Result, transaction::Tx};
use crate::store::jobs::ended::end_columns;
use crate::store::jobs::keys::expire_and_find_unique_owners;
use crate::store::jobs::queue::{Move, move_jobs};
use crate::store::jobs::rows::{IdRow, JobRow, existing_jobs, lock_or_skip_jobs, update_jobs};
use entity::jobs::{self, Column, Entity as Jobs};
use entity::steps;
use sea_orm::{ActiveValue::Set, ColumnTrait, QueryFilter, QueryOrder, QuerySelect};
use std::collections::{BTreeSet, HashMap};

/// These keep a transaction short. The jobs beyond them are left to the Reaper.
pub const MOST_MOVED: usize = 4096;
const MOST_ROUNDS: usize = 64;
/// A change that is still spreading after this many rounds may be going down a long chain.
const READ_AHEAD_FROM_ROUND: usize = 6;
const MOST_READ_AHEAD: u64 = 1024;

/// A job whose state, or whose counts, may no longer fit its step.
pub struct ToSettle {
    pub job: JobId,
    pub flow: FlowId,
    /// Set if this transaction has just ended it, which saves a read.
    pub ended_as: Option<State>,
}

impl ToSettle {
    pub fn of_step(step: &Step) -> Self {
        Self { job: step.job, flow: step.flow, ended_as: None }
    }

    /// `None` for a job in no flow.
    pub fn of_row(row: &JobRow, ended_as: Option<State>) -> Option<Self> {
        Some(Self { job: row.id, flow: row.flow_id?, ended_as })
    }
}

struct Settling<'a> {
    tx: &'a Tx,
    flows: LockedFlows,
    settlement: Settlement,
    ended: HashMap<JobId, State>,
    /// The jobs that it has locked.
    rows: HashMap<JobId, JobRow>,
    round: usize,
}

/// Returns the lines that the caller must advance.
pub async fn settle(tx: &Tx, changed: Vec<ToSettle>) -> Result<Lines> {
    // The box keeps this large future out of those of jobs that are in no flow.
    if changed.is_empty() { Ok(Lines::new()) } else { Box::pin(settle_some(tx, changed)).await }
}

async fn settle_some(tx: &Tx, changed: Vec<ToSettle>) -> Result<Lines> {
    let mut settling = Settling {
        tx,
        flows: LockedFlows::default(),
        settlement: Settlement::of(changed.iter().map(|it| it.job)),
        ended: changed.iter().filter_map(|it| Some((it.job, it.ended_as?))).collect(),
        rows: HashMap::new(),
        round: 0,
    };
    settling.flows.lock(tx, changed.iter().map(|it| it.flow)).await?;
    while let needs = settling.settlement.advance()
        && !needs.is_empty()
    {
        settling.round += 1;
        settling.supply(needs).await?;
    }
    settling.write().await
}

impl Settling<'_> {
    async fn supply(&mut self, mut needs: Needs) -> Result<()> {
        if let Some(first) = needs.waiters_of.first().and_then(|id| self.settlement.step(*id)) {
            let ahead = self.steps_ahead_of(first).await?;
            needs.steps.extend(ahead.iter().filter(|id| self.settlement.step(**id).is_none()));
            needs.waiters_of.extend(ahead);
        }
        self.settlement.waiters.extend(waiters_of(self.tx, &needs.waiters_of).await?);
        let steps = self.flows.steps(self.tx, &needs.steps).await?;
        self.add_with_jobs(steps).await?;
        for id in needs.steps {
            self.settlement.leave_out_unless_given(id);
        }
        Ok(())
    }

    /// A chain goes on at higher ids. Reading those early saves two rounds for each of its jobs.
    async fn steps_ahead_of(&self, step: &Step) -> Result<Vec<JobId>> {
        let Some(rounds) = self.round.checked_sub(READ_AHEAD_FROM_ROUND) else { return Ok(Vec::new()) };
        let count = 4u64.saturating_pow(rounds as u32).min(MOST_READ_AHEAD);
        let ahead = steps_of(self.tx, step.flow).filter(steps::Column::JobId.gt(step.job));
        self.tx.column(ahead.order_by_asc(steps::Column::JobId).limit(count), steps::Column::JobId).await
    }

    async fn add_with_jobs(&mut self, steps: Vec<Step>) -> Result<()> {
        let tx = self.tx;
        let room = if self.round > MOST_ROUNDS { 0 } else { MOST_MOVED - self.rows.len() };
        let wanted: Vec<JobId> =
            steps.iter().map(|step| step.job).filter(|id| !self.ended.contains_key(id)).take(room).collect();
        let rows = lock_or_skip_jobs(tx, wanted.iter().copied()).await?;
        let skipped = skipped_upstream(tx, &rows).await?;
        let keys =
            rows.iter().filter(|row| skipped.contains(&row.id)).filter_map(|row| row.unique_key.as_deref());
        self.settlement.key_owners.extend(expire_and_find_unique_owners(tx, keys).await?);
        self.rows.extend(rows.into_iter().map(|row| (row.id, row)));
        let missed: BTreeSet<JobId> = wanted.into_iter().filter(|id| !self.rows.contains_key(id)).collect();
        let held = existing_jobs(tx, missed.iter().copied()).await?;

        for step in steps {
            let row = self.rows.get(&step.job);
            let standing = match (self.ended.get(&step.job), row) {
                (Some(state), _) => Standing::Ended(*state),
                // Ids repeat after `TRUNCATE jobs`.
                (_, Some(row)) if row.flow_id != Some(step.flow) => Standing::Deleted,
                (_, Some(row)) if skipped.contains(&row.id) => Standing::SkippedUpstream,
                (_, Some(row)) => standing_of(row),
                _ if missed.contains(&step.job) && !held.contains(&step.job) => Standing::Deleted,
                _ => Standing::Unknown,
            };
            self.settlement.add_step(step, standing, row.and_then(|row| row.unique_key.clone()));
        }
        Ok(())
    }

    async fn write(self) -> Result<Lines> {
        let Self { tx, flows: locked, settlement, rows, .. } = self;
        let (changes, mut flows) = (settlement.finish(), locked.as_stored());
        for Change { step_before, step, .. } in &changes {
            flows.entry(step.flow).and_modify(|flow| {
                flow.count(step_before.state, -1);
                flow.count(step.state, 1);
            });
        }
        locked.save(tx, &flows).await?;
        update_steps(tx, changes.iter().filter(|it| it.step != it.step_before).map(|it| &it.step)).await?;
        move_changed_jobs(tx, &changes, &rows).await
    }
}

fn standing_of(row: &JobRow) -> Standing {
    match row.state() {
        _ if row.stage == Stage::Waiting => Standing::Waiting,
        State::Pending if row.attempt_count().spent() == 0 => Standing::Queued,
        State::Pending | State::Running => Standing::Started,
        ended => Standing::Ended(ended),
    }
}

async fn skipped_upstream(tx: &Tx, rows: &[JobRow]) -> Result<BTreeSet<JobId>> {
    let skipped = rows.iter().filter(|row| row.stage == Stage::Skipped).map(|row| row.id);
    let query = tx.select_via_primary_key(Jobs).filter(Column::Reason.eq(Reason::Upstream.as_str()));
    Ok(tx.rows_among::<IdRow, _>(query, Column::Id, skipped).await?.iter().map(|row| row.id).collect())
}

async fn move_changed_jobs(tx: &Tx, changes: &[Change], rows: &HashMap<JobId, JobRow>) -> Result<Lines> {
    let to_write = || changes.iter().filter(|it| it.to != it.from || it.needs_new_cause());
    let skipped = to_write().filter(|it| it.to == Standing::SkippedUpstream).map(|it| it.step.job);
    let mut blockers = blockers_of(tx, skipped).await?;
    let (mut moves, mut ends, mut lines) = (Vec::new(), Vec::new(), Lines::new());
    add_lines(&mut lines, changes.iter().filter_map(|it| Some(Line::Runs(it.step.run?.scope))));
    for (change, row) in to_write().filter_map(|it| Some((it, rows.get(&it.step.job)?))) {
        let also = if change.from == Standing::SkippedUpstream { revived(row) } else { Default::default() };
        let end = |end: JobEnd| (row.id, end_columns(&end, tx.now, Default::default()));
        match change.to {
            Standing::Waiting => moves.push(Move { id: row.id, to: row.placement().waiting(), also }),
            Standing::Queued => moves.push(release(tx, row, &change.step, also)),
            Standing::DuplicateOf(owner) => ends.push(end(JobEnd::DuplicateOf(owner))),
            _ => ends.push(end(JobEnd::Upstream(blockers.remove(&row.id)))),
        }
        add_lines(&mut lines, row.lines());
    }
    update_jobs(tx, ends).await?;
    move_jobs(tx, moves).await.map(|()| lines)
}

/// A job that has waited is due from now, so `expire_after` does not count the wait.
fn release<'a>(tx: &Tx, row: &'a JobRow, step: &Step, also: jobs::ActiveModel) -> Move<'a> {
    let placement = row.placement();
    let ready_at = if step.awaited.all > 0 { placement.ready_at.max(tx.now) } else { placement.ready_at };
    let start_by = step.start_within.filter(|_| row.attempts == 0).map(|within| (ready_at + within).0);
    let behind_in = row.unique_line().filter(|_| placement.run.is_none());
    let to = Placement { ready_at, has_start_by: start_by.is_some(), behind_in, ..placement };
    Move {
        id: row.id,
        to: to.joining_line(tx.now),
        also: jobs::ActiveModel { start_by: Set(start_by), ..also },
    }
}

fn revived(row: &JobRow) -> jobs::ActiveModel {
    jobs::ActiveModel {
        finished_at: Set(None),
        reason: Set(None),
        detail: Set(None),
        unique_slot: Set(row.unique_key.clone()),
        ..Default::default()
    }
}

/// For each job, one that it waits for and that did not succeed.
async fn blockers_of(tx: &Tx, jobs: impl Iterator<Item = JobId>) -> Result<HashMap<JobId, Blocker>> {
    let steps = newest_awaited(tx, &Vec::from_iter(jobs), Kind::Unsuccessful).await?;
    let existing = existing_jobs(tx, steps.values().map(|step| step.job)).await?;
    let blocker = |Step { job, job_type, state, .. }| Blocker {
        id: job,
        job_type,
        state: existing.contains(&job).then_some(state),
    };
    Ok(steps.into_iter().map(|(job, step)| (job, blocker(step))).collect())
}
