//! The stage and place in which a pending job waits.

use super::fair::FairKey;
use super::head::Head;
use super::line::{Line, Lines, add_lines};
use super::rank::{Rank, place};
use crate::domain::flow::run::Run;
use crate::domain::gate::name::GateName;
use crate::domain::ids::JobId;
use crate::domain::job::{new_job::NewJob, state::Stage};
use crate::domain::time::Time;
use std::collections::{BTreeSet, HashMap};

/// If one batch has more due jobs than this for one gate, they are all parked without being tried.
const MOST_TRIED_AT_ONE_GATE: usize = 16;

/// What decides a pending job's stage, and its place in that stage.
#[derive(Debug)]
pub struct Placement<'a> {
    pub job_type: &'a str,
    pub priority: i64,
    pub ready_at: Time,
    pub lock: Option<GateName>,
    /// Whether `start_within` or `expire_after` applies to the job.
    pub has_start_by: bool,
    pub fair_key: Option<FairKey>,
    pub is_ordered: bool,
    pub parked_at: Option<GateName>,
    /// The line in which the job waits for another.
    pub behind_in: Option<Line>,
    /// Whether it waits for other jobs of a flow. It takes its place in a line only afterwards, even in `behind_in`.
    pub is_waiting: bool,
    /// Its run, unless it has passed the line of that already.
    pub run: Option<Run>,
}

impl<'a> Placement<'a> {
    pub fn of_new(job: &'a NewJob, now: Time) -> Self {
        Self {
            job_type: &job.job_type.name,
            priority: job.priority,
            ready_at: job.when.resolve(now),
            lock: job.lock.clone(),
            has_start_by: job.start_within().is_some(),
            fair_key: job.fair_key,
            is_ordered: job.is_ordered(),
            parked_at: None,
            behind_in: None,
            is_waiting: job.begins_waiting(),
            // A new job need not pass the line of a run: its parent's is at the front already, and a root begins waiting.
            run: None,
        }
    }

    pub fn waiting(self) -> Self {
        Self { is_waiting: true, behind_in: None, ..self }
    }

    /// A job joins the line of its run, or else that of its lock key, once it is due and waits for nothing else.
    pub fn joining_line(self, now: Time) -> Self {
        if self.is_waiting {
            return self;
        }
        let ordered = || self.lock.as_ref().filter(|_| self.is_ordered).and_then(Line::of_lock);
        let line =
            self.run.map(|run| Line::Runs(run.scope)).or_else(ordered).filter(|_| self.ready_at <= now);
        Self { behind_in: self.behind_in.or(line), ..self }
    }

    pub fn stage(&self, now: Time) -> Stage {
        if self.is_waiting {
            Stage::Waiting
        } else if self.behind_in.is_some() {
            Stage::Behind
        } else if self.parked_at.is_some() {
            Stage::Parked
        } else if self.ready_at > now {
            Stage::Delayed
        } else if self.lock.is_some() || self.has_start_by || self.fair_key.is_some() {
            Stage::Gated
        } else {
            Stage::Ready
        }
    }

    pub fn place(&self, now: Time) -> i64 {
        match self.stage(now) {
            Stage::Behind if matches!(self.behind_in, Some(Line::Runs(_))) => self.run.map_or(0, Run::place),
            Stage::Waiting | Stage::Behind => 0,
            Stage::Delayed => self.ready_at.0,
            _ => place(self.priority, self.ready_at),
        }
    }

    /// The stored name of the line, gate or lane in which the job waits.
    pub fn waits_at(&self, now: Time) -> Option<String> {
        match self.stage(now) {
            Stage::Behind => self.behind_in.as_ref().map(Line::stored),
            Stage::Parked => self.parked_at.as_ref().map(GateName::stored),
            Stage::Gated => self.fair_key.map(|key| key.lane(self.job_type, self.priority)),
            _ => None,
        }
    }

    /// What to tell the nodes of job `id`. They need not hear of one that its gate, line or flow will queue.
    pub fn head(&self, id: JobId, now: Time) -> Option<Head> {
        let stage = self.stage(now);
        let rank = Rank { place: self.place(now), id };
        (!matches!(stage, Stage::Parked | Stage::Behind | Stage::Waiting)).then(|| Head {
            rank,
            job_type: self.job_type.to_owned(),
            stage,
        })
    }
}

/// A batch of jobs on their way into the queue.
pub struct PlacedBatch<'a> {
    pub placements: Vec<Placement<'a>>,
    pub last_steps: LastSteps,
}

/// What a transaction that has queued jobs must do before it commits. Each step locks rows that others wait for.
#[derive(Default)]
pub struct LastSteps {
    /// The gates at which it has parked jobs. Each must be made due, to unpark its first job.
    pub gates_to_make_due: BTreeSet<GateName>,
    pub lines_to_advance: Lines,
}

impl LastSteps {
    pub fn add(&mut self, other: Self) {
        self.gates_to_make_due.extend(other.gates_to_make_due);
        for (line, started) in other.lines_to_advance {
            let known = self.lines_to_advance.entry(line).or_default();
            *known = known.or(started);
        }
    }
}

/// Puts ordered jobs in their lines. If many other due jobs wait for one gate, it parks them all untried, since trying
/// each would delay the jobs behind them. Each job comes with the gate at which it would wait. Parking needs the gate's
/// row, so none is parked at `held`.
pub fn place_batch<'a>(
    jobs: impl Iterator<Item = (Placement<'a>, Option<GateName>)>,
    held: &BTreeSet<GateName>,
    now: Time,
) -> PlacedBatch<'a> {
    let with_gate_if_queued = |(placement, gate): (Placement<'a>, Option<GateName>)| {
        let placement = placement.joining_line(now);
        let is_queued = matches!(placement.stage(now), Stage::Ready | Stage::Gated);
        (placement, gate.filter(|_| is_queued))
    };
    let jobs: Vec<_> = jobs.map(with_gate_if_queued).collect();
    let mut due_counts = HashMap::<&GateName, usize>::new();
    for gate in jobs.iter().filter_map(|(_, gate)| gate.as_ref()) {
        *due_counts.entry(gate).or_default() += 1;
    }
    due_counts.retain(|gate, count| *count > MOST_TRIED_AT_ONE_GATE && !held.contains(gate));
    let gates_to_make_due: BTreeSet<GateName> = due_counts.into_keys().cloned().collect();
    let mut lines_to_advance = Lines::new();
    add_lines(&mut lines_to_advance, jobs.iter().filter_map(|(placement, _)| placement.behind_in.clone()));
    let placements = jobs.into_iter().map(|(placement, gate)| Placement {
        parked_at: gate.filter(|gate| gates_to_make_due.contains(gate)),
        ..placement
    });
    PlacedBatch {
        placements: placements.collect(),
        last_steps: LastSteps { gates_to_make_due, lines_to_advance },
    }
}

/// [`place_batch`] for new jobs. A job whose unique key has one of the `busy` lines waits in that.
pub fn place_new_jobs<'a>(
    jobs: impl Iterator<Item = &'a NewJob>,
    busy: &Lines,
    held: &BTreeSet<GateName>,
    now: Time,
) -> PlacedBatch<'a> {
    let with_gate = |job: &'a NewJob| {
        let behind_in = job.unique_line().filter(|line| busy.contains_key(line));
        (Placement { behind_in, ..Placement::of_new(job, now) }, job.gate_to_park_at())
    };
    let mut placed = place_batch(jobs.map(with_gate), held, now);
    placed.last_steps.add(LastSteps { lines_to_advance: busy.clone(), ..LastSteps::default() });
    placed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_due_jobs_in_a_backlog_for_one_gate_are_parked() {
        let now = Time(10);
        let job = |key: &str, ready_at| {
            let lock = Some(GateName::Lock(key.into()));
            let placement = Placement {
                job_type: "a",
                priority: 0,
                ready_at,
                lock: lock.clone(),
                has_start_by: false,
                fair_key: None,
                is_ordered: false,
                parked_at: None,
                behind_in: None,
                is_waiting: false,
                run: None,
            };
            (placement, lock)
        };
        let mut jobs = vec![job("many", Time(11)), job("few", Time(11))];
        jobs.extend((0..17).map(|_| job("many", now)));
        jobs.extend((0..16).map(|_| job("few", now)));

        let batch = place_batch(jobs.into_iter(), &BTreeSet::new(), now);
        let stages: Vec<Stage> = batch.placements.iter().map(|placement| placement.stage(now)).collect();
        assert_eq!(stages, [&[Stage::Delayed; 2][..], &[Stage::Parked; 17], &[Stage::Gated; 16]].concat());
        assert_eq!(batch.last_steps.gates_to_make_due, [GateName::Lock("many".into())].into());
    }
}
