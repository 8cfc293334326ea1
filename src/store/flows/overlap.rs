//! Finds whose turn it is in the lines that keep [runs](crate::domain::flow::run) apart.

use super::rows::{read_steps, step_of};
use crate::domain::flow::run::{Activity, OverlapScope, Run};
use crate::domain::flow::step::Step;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::state::State;
use crate::domain::queue::line::{Line, LineStates};
use crate::store::db::{error::Result, session::Session};
use entity::jobs::{Column, Entity as Jobs, Index};
use entity::steps;
use sea_orm::{
    ColumnTrait, DerivePartialModel, PartialModelTrait, QueryFilter, QueryOrder, QuerySelect, Select,
};
use std::collections::{BTreeMap, HashMap, HashSet};

/// The run that is at the front of a line, or comes to it now.
pub struct Turn {
    pub run: Run,
    /// Some or all of its jobs that are still behind.
    pub jobs: Vec<JobId>,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct BehindRow {
    id: JobId,
    root_id: JobId,
    overlap_scope: OverlapScope,
    flow_id: FlowId,
}

impl BehindRow {
    fn run(&self) -> Run {
        Run::new(self.root_id, self.overlap_scope, self.flow_id)
    }
}

/// A line with no turn has no jobs left. Each turn lists up to `most_jobs`.
pub async fn turns_in(db: &Session, lines: &LineStates, most_jobs: usize) -> Result<BTreeMap<Line, Turn>> {
    let open = open_runs(db, lines.values().filter_map(|state| state.front)).await?;
    let activity = |line: &Line| open.get(line).map(|(_, activity)| *activity);
    let mut fronts: HashMap<Line, Run> = open.iter().map(|(line, (run, _))| (line.clone(), *run)).collect();

    let may_move = lines.keys().filter(|line| activity(line) != Some(Activity::Busy));
    for next in db.fetch_union::<BehindRow>(may_move.map(|line| behind_in(db, line).limit(1))).await? {
        let line = Line::Runs(next.overlap_scope);
        if activity(&line).is_none_or(|front| front.gives_way_to(next.run())) {
            fronts.insert(line, next.run());
        }
    }

    let jobs_of = |(line, run): (&Line, &Run)| {
        behind_in(db, line).filter(Column::Place.eq(run.place())).limit(most_jobs as u64)
    };
    let behind: Vec<BehindRow> = db.fetch_union(fronts.iter().map(jobs_of)).await?;
    let mut turns: BTreeMap<Line, Turn> =
        fronts.into_iter().map(|(line, run)| (line, Turn { run, jobs: Vec::new() })).collect();
    for job in behind {
        turns.entry(Line::Runs(job.overlap_scope)).and_modify(|turn| turn.jobs.push(job.id));
    }
    Ok(turns)
}

/// The runs of these roots that have not ended, by their lines.
async fn open_runs(
    db: &Session,
    roots: impl Iterator<Item = JobId>,
) -> Result<HashMap<Line, (Run, Activity)>> {
    let nearest_to_start = |root: JobId| {
        let open = db
            .select_via(steps::Entity, steps::Index::ByRoot)
            .filter(steps::Column::RootId.eq(root))
            .filter(steps::Column::Status.eq(State::Pending.status()));
        steps::Model::select_cols(open.order_by_asc(steps::Column::AwaitedOpen).limit(1))
    };
    let nearest: Vec<Step> =
        db.fetch_union(roots.map(nearest_to_start)).await?.into_iter().map(step_of).collect();
    let idle = nearest.iter().filter(|step| step.awaited.open > 0).filter_map(|step| Some(step.run?.root));
    let waiting_roots: HashSet<JobId> = read_steps(db, idle)
        .await?
        .iter()
        .filter(|root| root.awaited.open > 0)
        .map(|root| root.job)
        .collect();
    let with_activity = |step: &Step| {
        let run = step.run?;
        let activity = match (step.awaited.open, waiting_roots.contains(&run.root)) {
            (0, _) => Activity::Busy,
            (_, false) => Activity::AwaitsNestedRun,
            (_, true) => Activity::AwaitsAnyJob,
        };
        Some((Line::Runs(run.scope), (run, activity)))
    };
    Ok(nearest.iter().filter_map(with_activity).collect())
}

fn behind_in(db: &Session, line: &Line) -> Select<Jobs> {
    let behind =
        db.select_via(Jobs, Index::ByParkedAt).filter(Column::ParkedAt.eq(line.stored().into_bytes()));
    BehindRow::select_cols(behind.order_by_asc(Column::Place).order_by_asc(Column::Id))
}
