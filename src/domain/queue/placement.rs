//! The stage and place in which a pending job waits.

use super::head::Head;
use super::rank::{Rank, place};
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
    /// Whether `start_within` applies to the job.
    pub has_start_by: bool,
    pub parked_at: Option<GateName>,
}

impl<'a> Placement<'a> {
    pub fn of_new(job: &'a NewJob, now: Time) -> Self {
        Self {
            job_type: &job.job_type.name,
            priority: job.priority,
            ready_at: job.when.resolve(now),
            lock: job.lock.clone(),
            has_start_by: job.tick.as_ref().is_some_and(|tick| tick.start_by.is_some()),
            parked_at: None,
        }
    }

    pub fn stage(&self, now: Time) -> Stage {
        if self.parked_at.is_some() {
            Stage::Parked
        } else if self.ready_at > now {
            Stage::Delayed
        } else if self.lock.is_some() || self.has_start_by {
            Stage::Gated
        } else {
            Stage::Ready
        }
    }

    pub fn place(&self, now: Time) -> i64 {
        match self.stage(now) {
            Stage::Delayed => self.ready_at.0,
            _ => place(self.priority, self.ready_at),
        }
    }

    /// What to tell the nodes of job `id`. They need not hear of a parked job, which its gate will unpark.
    pub fn head(&self, id: JobId, now: Time) -> Option<Head> {
        let stage = self.stage(now);
        let rank = Rank { place: self.place(now), id };
        (stage != Stage::Parked).then(|| Head { rank, job_type: self.job_type.to_owned(), stage })
    }
}

/// A batch of jobs on their way into the queue.
pub struct PlacedBatch<'a> {
    pub placements: Vec<Placement<'a>>,
    /// The gates at which jobs of the batch are parked. Each must be made due, to unpark its first job.
    pub gates_to_make_due: BTreeSet<GateName>,
}

/// If many due jobs wait for one gate, parks them all untried. Trying each would delay the jobs behind them.
/// Each job comes with the gate at which it would wait. Parking needs the gate's row, so none is parked at `held`.
pub fn park_backlogs<'a>(
    jobs: Vec<(Placement<'a>, Option<GateName>)>,
    held: &BTreeSet<GateName>,
    now: Time,
) -> PlacedBatch<'a> {
    let mut due_counts = HashMap::<&GateName, usize>::new();
    for (placement, gate) in &jobs {
        if let Some(gate) = gate.as_ref().filter(|_| placement.ready_at <= now) {
            *due_counts.entry(gate).or_default() += 1;
        }
    }
    due_counts.retain(|gate, count| *count > MOST_TRIED_AT_ONE_GATE && !held.contains(gate));
    let gates_to_make_due: BTreeSet<GateName> = due_counts.into_keys().cloned().collect();
    let placements = jobs.into_iter().map(|(placement, gate)| Placement {
        parked_at: gate.filter(|gate| placement.ready_at <= now && gates_to_make_due.contains(gate)),
        ..placement
    });
    PlacedBatch { placements: placements.collect(), gates_to_make_due }
}

/// [`park_backlogs`] for new jobs.
pub fn place_new_jobs<'a>(
    jobs: impl Iterator<Item = &'a NewJob>,
    held: &BTreeSet<GateName>,
    now: Time,
) -> PlacedBatch<'a> {
    let with_gate = |job: &'a NewJob| {
        (Placement::of_new(job, now), job.job_type.gate_to_park_at(job.lock.clone(), job.limit.clone()))
    };
    park_backlogs(jobs.map(with_gate).collect(), held, now)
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
                parked_at: None,
            };
            (placement, lock)
        };
        let mut jobs = vec![job("many", Time(11)), job("few", Time(11))];
        jobs.extend((0..17).map(|_| job("many", now)));
        jobs.extend((0..16).map(|_| job("few", now)));

        let batch = park_backlogs(jobs, &BTreeSet::new(), now);
        let stages: Vec<Stage> = batch.placements.iter().map(|placement| placement.stage(now)).collect();
        assert_eq!(stages, [&[Stage::Delayed; 2][..], &[Stage::Parked; 17], &[Stage::Gated; 16]].concat());
        assert_eq!(batch.gates_to_make_due, [GateName::Lock("many".into())].into());
    }
}
