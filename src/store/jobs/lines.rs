//! Advances lines. [`crate::domain::queue::line`] has the model and its invariants.

use super::queue::{Move, move_jobs};
use super::rows::{JobRow, lock_or_skip_jobs, read_jobs};
use crate::domain::job::state::Stage;
use crate::domain::queue::line::{Front, Line, LineState, LineStates, LineStep, Lines, add_lines};
use crate::domain::queue::placement::{LastSteps, Placement};
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::batch::{delete_each, insert_all, update_each};
use crate::store::db::{error::Result, session::Session, transaction::Tx, values::BinaryText};
use crate::store::flows::{overlap::turns_in, settle::MOST_MOVED};
use crate::store::gates::parking::make_gates_due;
use crate::store::parts::ReaperStore;
use entity::lines::{self, Column, Entity as LineRows};
use entity::{Flag, jobs};
use sea_orm::{
    ActiveValue::Set, ColumnTrait, DerivePartialModel, FromQueryResult, QueryFilter, QueryOrder, QuerySelect,
};
use std::collections::HashMap;

const REPAIRED_AT_ONCE: usize = 512;

#[derive(DerivePartialModel)]
#[sea_orm(entity = "LineRows")]
struct LineRow {
    name: BinaryText,
    front_id: Option<JobId>,
    moved_at: Time,
}

#[derive(FromQueryResult)]
struct FirstBehind {
    gate: BinaryText,
    id: JobId,
}

impl LineRow {
    fn state(&self) -> Option<(Line, LineState)> {
        Some((Line::from_stored(&self.name.0)?, LineState { front: self.front_id, moved_at: self.moved_at }))
    }
}

impl ReaperStore {
    /// Advances those lines of one page whose front has gone. Returns the name after which the next page begins.
    pub async fn repair_lines(&self, after: &str) -> Result<Option<String>> {
        let find = async |db: &Session| {
            let page = db.select_via_primary_key(LineRows).filter(Column::Name.gt(after.as_bytes()));
            let rows: Vec<LineRow> =
                db.rows(page.order_by_asc(Column::Name).limit(REPAIRED_AT_ONCE as u64)).await?;
            let (of_runs, of_jobs): (LineStates, LineStates) =
                rows.iter().filter_map(LineRow::state).partition(|(line, _)| matches!(line, Line::Runs(_)));
            let jobs = by_id(read_jobs(db, of_jobs.values().filter_map(|state| state.front)).await?);
            let turns = turns_in(db, &of_runs, 1).await?;
            let is_stuck = |(line, state): &(Line, LineState)| match turns.get(line) {
                Some(turn) => !turn.jobs.is_empty(),
                None => front(line, state.front, &jobs).is_none(),
            };
            let mut stuck = Lines::new();
            add_lines(&mut stuck, of_runs.into_iter().chain(of_jobs).filter(is_stuck).map(|(line, _)| line));
            Ok((stuck, rows.get(REPAIRED_AT_ONCE - 1).map(|last| last.name.0.clone())))
        };
        let (stuck, next_page) = self.db.read(find).await?;
        if !stuck.is_empty() {
            self.db.write_setting_aside(async |tx| advance_lines(tx, stuck.clone()).await).await?;
        }
        Ok(next_page)
    }
}

/// Every transaction locks the rows of gates before those of lines.
pub async fn take_last_steps(tx: &Tx, steps: LastSteps) -> Result<()> {
    make_gates_due(tx, steps.gates_to_make_due).await?;
    advance_lines(tx, steps.lines_to_advance).await
}

/// Brings the next job to the front of each line that needs one.
pub async fn advance_lines(tx: &Tx, lines: Lines) -> Result<()> {
    let (of_runs, mut lines): (Lines, Lines) =
        lines.into_iter().partition(|(line, _)| matches!(line, Line::Runs(_)));
    if !of_runs.is_empty() {
        add_lines(&mut lines, Box::pin(advance_runs(tx, &of_runs)).await?);
    }
    let (unique, mut ordered): (Lines, Lines) =
        lines.into_iter().partition(|(line, _)| matches!(line, Line::Unique(_)));
    let joined = advance(tx, &unique).await?;
    add_lines(&mut ordered, joined);
    advance(tx, &ordered).await.map(drop)
}

/// Those of these lines that have jobs, read without a lock.
pub async fn read_lines(db: &Session, lines: impl Iterator<Item = Line>) -> Result<LineStates> {
    let rows: Vec<LineRow> = db
        .rows_among(db.select_via_primary_key(LineRows), Column::Name, lines.map(|line| name(&line)))
        .await?;
    Ok(rows.iter().filter_map(LineRow::state).collect())
}

/// Lets the jobs of the run at the front of each line pass. Returns the further lines that those have joined.
async fn advance_runs(tx: &Tx, lines: &Lines) -> Result<Vec<Line>> {
    let stored = create_and_lock_lines(tx, lines).await?;
    let turns = turns_in(tx, &stored, MOST_MOVED).await?;
    let mut rows = lock_or_skip_jobs(tx, turns.values().flat_map(|turn| turn.jobs.iter().copied())).await?;
    rows.retain(|row| matches!(row.behind_in(), Some(Line::Runs(_))));
    let moves: Vec<Move> =
        rows.iter().map(|row| Move::new(row.id, past_line_of_runs(row, row.unique_line(), tx.now))).collect();
    let joined = moves.iter().filter_map(|it| it.to.behind_in.clone()).collect();
    move_jobs(tx, moves).await?;
    let moved = turns
        .iter()
        .filter(|(line, turn)| stored.get(line).is_some_and(|it| it.front != Some(turn.run.root)));
    update_each(tx, Column::Name, moved.map(|(line, turn)| (name(line), columns(tx, Some(turn.run.root)))))
        .await?;
    delete_each(tx, LineRows, Column::Name, lines.keys().filter(|line| !turns.contains_key(line)).map(name))
        .await?;
    Ok(joined)
}

/// Where a job goes that need not pass the line of its run again.
fn past_line_of_runs(row: &JobRow, behind_in: Option<Line>, now: Time) -> Placement<'_> {
    Placement { run: None, behind_in, ..row.placement() }.joining_line(now)
}

/// Returns the further lines that the released jobs have joined.
async fn advance(tx: &Tx, lines: &Lines) -> Result<Vec<Line>> {
    if lines.is_empty() {
        return Ok(Vec::new());
    }
    let stored = create_and_lock_lines(tx, lines).await?;
    let possible_fronts =
        stored.values().filter_map(|state| state.front).chain(lines.values().flatten().copied());
    let jobs = by_id(read_jobs(tx, possible_fronts).await?);
    let first_behind = first_behind(tx, lines).await?;

    let (mut fronts, mut releases, mut closed) = (HashMap::new(), Vec::new(), Vec::new());
    for (line, started) in lines {
        let stored_front = stored.get(line).and_then(|state| state.front);
        let front = front(line, stored_front, &jobs).or_else(|| front(line, *started, &jobs));
        match line.next_step(front, first_behind.get(line).copied()) {
            LineStep::Wait => {}
            LineStep::Release { next, sent_back } => releases.push((line, next, sent_back)),
            LineStep::Close => {
                closed.push(name(line));
                continue;
            }
        }
        fronts.insert(line, front.map(|front| front.id));
    }

    // A job whose row is locked is left as it is. Whoever holds it will advance its line, or else the Reaper will.
    let to_lock = releases.iter().flat_map(|(_, next, sent_back)| sent_back.iter().chain([next]).copied());
    let locked = by_id(lock_or_skip_jobs(tx, to_lock).await?);
    let (mut moves, mut joined) = (Vec::new(), Vec::new());
    for (line, next, sent_back) in releases {
        let Some(next) = locked.get(&next).filter(|row| row.behind_in().as_ref() == Some(line)) else {
            continue;
        };
        if let Some(id) = sent_back {
            let Some(row) =
                locked.get(&id).filter(|row| row.stage < Stage::Running && is_in_front(row, line))
            else {
                continue;
            };
            moves.push(Move::new(id, Placement { behind_in: Some(line.clone()), ..row.placement() }));
        }
        let to = match line {
            Line::Ordered(_) => next.placement(),
            _ => past_line_of_runs(next, None, tx.now),
        };
        joined.extend(to.behind_in.clone());
        // Its success must advance the line again.
        let also = jobs::ActiveModel { has_follow_up: Set(Flag::Yes), ..Default::default() };
        moves.push(Move { id: next.id, to, also });
        fronts.insert(line, Some(next.id));
    }
    move_jobs(tx, moves).await?;
    fronts.retain(|line, front| stored.get(line).is_some_and(|state| state.front != *front));
    update_each(tx, Column::Name, fronts.into_iter().map(|(line, front)| (name(line), columns(tx, front))))
        .await?;
    delete_each(tx, LineRows, Column::Name, closed).await?;
    Ok(joined)
}

async fn create_and_lock_lines(tx: &Tx, lines: &Lines) -> Result<LineStates> {
    let rows = lines.keys().map(|line| lines::ActiveModel { name: Set(name(line)), ..columns(tx, None) });
    insert_all(tx, rows, tx.dialect.lock_existing(Column::Name)).await?;
    read_lines(tx, lines.keys().cloned()).await
}

/// The job with the lowest id that waits in each line.
async fn first_behind(tx: &Tx, lines: &Lines) -> Result<HashMap<Line, JobId>> {
    use jobs::Column::{Id, ParkedAt, Place};
    let first_in = |line: &Line| {
        let waiting = tx.select_via(jobs::Entity, jobs::Index::ByParkedAt).filter(ParkedAt.eq(name(line)));
        waiting.columns([ParkedAt, Id]).order_by_asc(Place).order_by_asc(Id).limit(1)
    };
    let firsts: Vec<FirstBehind> = tx.fetch_union(lines.keys().map(first_in)).await?;
    Ok(firsts.into_iter().filter_map(|job| Some((Line::from_stored(&job.gate.0)?, job.id))).collect())
}

fn front(line: &Line, id: Option<JobId>, jobs: &HashMap<JobId, JobRow>) -> Option<Front> {
    let row = jobs.get(&id?).filter(|row| is_in_front(row, line))?;
    Some(Front { id: row.id, is_running: row.stage == Stage::Running })
}

/// For the job that was last at the front. A replacement may have given it another lock key or a later time, and
/// its flow may have taken it back.
fn is_in_front(row: &JobRow, line: &Line) -> bool {
    let has_left = match line {
        _ if row.stage == Stage::Waiting => true,
        Line::Runs(_) => true,
        Line::Unique(_) => row.behind_in().is_some_and(|its| its == *line || matches!(its, Line::Runs(_))),
        Line::Ordered(_) => row.stage == Stage::Behind || (row.stage == Stage::Delayed && row.attempts == 0),
    };
    !row.state().is_final() && !has_left && row.lines().any(|its| its == *line)
}

fn columns(tx: &Tx, front: Option<JobId>) -> lines::ActiveModel {
    lines::ActiveModel { front_id: Set(front.map(|id| id.0)), moved_at: Set(tx.now.0), ..Default::default() }
}

fn name(line: &Line) -> Vec<u8> {
    line.stored().into_bytes()
}

fn by_id(rows: Vec<JobRow>) -> HashMap<JobId, JobRow> {
    rows.into_iter().map(|row| (row.id, row)).collect()
}
