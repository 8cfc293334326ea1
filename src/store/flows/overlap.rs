//! Finds whose turn it is in the lines that keep the runs of a declared flow apart.

use crate::domain::ids::JobId;
use crate::domain::job::state::{Stage, State};
use crate::domain::queue::line::{Line, LineStates};
use crate::store::db::{error::Result, session::Session, values::BinaryText};
use crate::store::jobs::rows::{IdRow, read_jobs};
use entity::jobs::{Column, Entity as Jobs, Index};
use entity::steps;
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, Select};
use std::collections::{BTreeMap, HashMap, HashSet};

/// The run that is at the front of a line, or comes to it now.
pub struct Turn {
    pub root: JobId,
    /// Its jobs that are still behind.
    pub jobs: Vec<JobId>,
}

#[derive(FromQueryResult)]
struct BehindRow {
    gate: BinaryText,
    /// The job's root.
    place: JobId,
    id: JobId,
}

/// A line with no turn has no jobs left.
pub async fn turns_in(db: &Session, lines: &LineStates) -> Result<BTreeMap<Line, Turn>> {
    let open = open_runs(db, lines.values().filter_map(|state| state.front)).await?;
    let with_front =
        |(line, front): (&Line, Option<JobId>)| Some((line.clone(), front.filter(|it| open.contains(it))?));
    let mut fronts: HashMap<Line, JobId> =
        lines.iter().map(|(line, state)| (line, state.front)).filter_map(with_front).collect();

    let first_in = |line| behind_in(db, line).order_by_asc(Column::Place).order_by_asc(Column::Id).limit(1);
    let firsts: Vec<BehindRow> =
        db.fetch_union(lines.keys().filter(|it| !fronts.contains_key(it)).map(first_in)).await?;
    fronts.extend(firsts.iter().filter_map(|job| Some((Line::from_stored(&job.gate.0)?, job.place))));

    let of_front = fronts.iter().map(|(line, root)| behind_in(db, line).filter(Column::Place.eq(*root)));
    let behind: Vec<BehindRow> = db.fetch_union(of_front).await?;
    let mut turns: BTreeMap<Line, Turn> =
        fronts.into_iter().map(|(line, root)| (line, Turn { root, jobs: Vec::new() })).collect();
    for (line, job) in behind.iter().filter_map(|job| Some((Line::from_stored(&job.gate.0)?, job.id))) {
        turns.entry(line).and_modify(|turn| turn.jobs.push(job));
    }
    Ok(turns)
}

/// The roots among these whose runs have not ended. A root that waits again, because a job outside its run was
/// retried, does not count: that job may be behind it.
async fn open_runs(db: &Session, roots: impl Iterator<Item = JobId>) -> Result<HashSet<JobId>> {
    let one_open_step = |root: JobId| {
        db.select_via(steps::Entity, steps::Index::ByRoot)
            .filter(steps::Column::RootId.eq(root))
            .filter(steps::Column::Status.eq(State::Pending.status()))
            .column_as(steps::Column::RootId, "id")
            .order_by_asc(steps::Column::RootId)
            .limit(1)
    };
    let open: Vec<IdRow> = db.fetch_union(roots.map(one_open_step)).await?;
    let mut open: HashSet<JobId> = open.iter().map(|row| row.id).collect();
    for root in read_jobs(db, open.clone()).await?.iter().filter(|root| root.stage == Stage::Waiting) {
        open.remove(&root.id);
    }
    Ok(open)
}

fn behind_in(db: &Session, line: &Line) -> Select<Jobs> {
    db.select_via(Jobs, Index::ByParkedAt).filter(Column::ParkedAt.eq(line.stored().into_bytes())).columns([
        Column::ParkedAt,
        Column::Place,
        Column::Id,
    ])
}
