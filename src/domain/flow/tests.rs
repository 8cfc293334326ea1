use super::graph::find_flows;
use super::limits::{FlowRefusal, FlowSize};
use super::links::RunsWhen;
use super::settlement::{Settlement, Standing};
use super::step::{AwaitedCounts, Step};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::state::State;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use std::collections::BTreeMap;

/// Each line is a type, and then those that it comes after.
fn flows_of(graph: &str) -> Result<Vec<String>, String> {
    let lines: Vec<Vec<String>> =
        graph.split(',').map(|it| it.split_whitespace().map(Into::into).collect()).collect();
    let after: BTreeMap<&str, &[String]> = lines.iter().map(|words| (&*words[0], &words[1..])).collect();
    match find_flows(&after) {
        Ok(flows) => Ok(flows.iter().map(|flow| flow.join(" ")).collect()),
        Err(bad) => Err(format!("{}: {}", bad.job_type, bad.problem)),
    }
}

#[test]
fn each_declared_flow_lists_its_types_after_those_that_they_wait_for() {
    assert_eq!(flows_of("a c d, c z, d c, z, alone, x, y x").unwrap(), ["x y", "z c d a"]);
}

#[test]
fn a_second_root_and_a_cycle_are_named() {
    for (graph, problem) in [
        ("a, b, c a b", "c: it leads back to both a and b"),
        ("a, b, c a, d b, e c d", "e: it leads back to both a and b"),
        ("a a", "a: it forms a cycle: a waits for a"),
        ("root, a c, c root d, d c", "c: it forms a cycle: c waits for d waits for c"),
    ] {
        let found = flows_of(graph).unwrap_err();
        assert!(found.starts_with(problem), "{found}");
    }
    let wide = |steps: usize| String::from_iter((0..steps).map(|it| format!("s{it} root,"))) + "root";
    assert!(
        flows_of(&wide(999)).is_ok() && flows_of(&wide(1000)).unwrap_err().contains("limit of 1,000 types")
    );
}

#[test]
fn the_limits_are_exact() {
    let (flow, size) = (FlowId(1), |jobs, waits| FlowSize { jobs, waits });
    let nearly_full = size(99_999, 249_999);
    assert_eq!(nearly_full.grown(flow, size(1, 1), 10_000), Ok(size(100_000, 250_000)));
    assert_eq!(nearly_full.grown(flow, size(2, 1), 0), Err(FlowRefusal::TooManyJobs(flow)));
    assert_eq!(nearly_full.grown(flow, size(1, 2), 0), Err(FlowRefusal::TooManyWaits(flow)));
    assert_eq!(nearly_full.grown(flow, size(1, 1), 10_001), Err(FlowRefusal::TooDeep(flow)));
}

/// A flow in memory. A job's id is its position, and `awaited` has the positions that each waits for.
struct Model {
    awaited: Vec<Vec<usize>>,
    steps: Vec<Step>,
    standings: Vec<Standing>,
}

impl Model {
    /// Some waits go to higher ids, as those for a reply's jobs do.
    fn random(random: &mut StdRng) -> Self {
        let ranks: Vec<u8> = (0..12).map(|_| random.random()).collect();
        let awaited_by =
            |rank: &u8| Vec::from_iter((0..12).filter(|it| ranks[*it] < *rank && random.random_bool(0.3)));
        let awaited: Vec<Vec<usize>> = ranks.iter().map(awaited_by).collect();
        let step = |(position, awaited): (usize, &Vec<usize>)| Step {
            when: if random.random_bool(0.25) { RunsWhen::Ended } else { RunsWhen::Succeeded },
            awaited: AwaitedCounts { all: awaited.len() as i64, open: awaited.len() as i64, unsuccessful: 0 },
            ..Step::new(JobId(position as i64), FlowId(0), "a", State::Pending)
        };
        Self {
            steps: awaited.iter().enumerate().map(step).collect(),
            standings: vec![Standing::Waiting; 12],
            awaited,
        }
    }

    /// The rows of the `held` jobs cannot be locked.
    fn settle(&mut self, changed: &[usize], held: &[usize]) {
        let mut settlement = Settlement::of(changed.iter().map(|position| JobId(*position as i64)));
        while let needs = settlement.advance()
            && !needs.is_empty()
        {
            for position in needs.steps.iter().map(|id| id.0 as usize) {
                let standing =
                    if held.contains(&position) { Standing::Unknown } else { self.standings[position] };
                settlement.add_step(self.steps[position].clone(), standing, None);
            }
            for id in needs.waiters_of {
                let waiters = (0..12).filter(|waiter| self.awaited[*waiter].contains(&(id.0 as usize)));
                settlement.waiters.insert(id, waiters.map(|waiter| JobId(waiter as i64)).collect());
            }
        }
        for change in settlement.finish() {
            let position = change.step.job.0 as usize;
            if change.to != Standing::Unknown {
                self.standings[position] = change.to;
            }
            self.steps[position] = change.step;
        }
    }

    /// A skipped job hides none.
    fn awaits_an_open_job(&self, position: usize) -> bool {
        self.awaited[position].iter().any(|awaited| match self.standings[*awaited] {
            Standing::SkippedUpstream => self.awaits_an_open_job(*awaited),
            standing => !matches!(standing, Standing::Ended(_)),
        })
    }

    /// Where a job that has not started should stand, from the states of the others alone.
    fn expected(&self, position: usize) -> Standing {
        let awaited = || self.awaited[position].iter().map(|it| self.standings[*it]);
        let has_no_success = |it| matches!(it, Standing::SkippedUpstream | Standing::Ended(State::Failed));
        if self.steps[position].when == RunsWhen::Succeeded && awaited().any(has_no_success) {
            Standing::SkippedUpstream
        } else if self.awaits_an_open_job(position) {
            Standing::Waiting
        } else {
            Standing::Queued
        }
    }
}

#[test]
fn after_any_ends_retries_and_held_rows_each_job_stands_where_the_others_put_it() {
    let (mut random, mut revivals) = (StdRng::seed_from_u64(7), 0);
    for _ in 0..200 {
        let mut model = Model::random(&mut random);
        model.settle(&Vec::from_iter(0..12), &[]);
        for _ in 0..30 {
            let changed = [random.random_range(0..12), random.random_range(0..12)];
            let skipped_before =
                model.standings.iter().filter(|it| **it == Standing::SkippedUpstream).count();
            for position in changed {
                model.standings[position] = match model.standings[position] {
                    Standing::Queued => {
                        Standing::Ended(*[State::Succeeded, State::Failed].choose(&mut random).unwrap())
                    }
                    Standing::Ended(_) => Standing::Waiting,
                    other => other,
                };
            }
            model.settle(&changed, &[random.random_range(0..12)]);
            model.settle(&Vec::from_iter((0..12).filter(|it| model.steps[*it].is_unsettled)), &[]);
            for position in (0..12).filter(|it| !matches!(model.standings[*it], Standing::Ended(_))) {
                assert_eq!(model.standings[position], model.expected(position), "{:?}", model.steps);
            }
            let skipped = model.standings.iter().filter(|it| **it == Standing::SkippedUpstream).count();
            revivals += usize::from(skipped < skipped_before);
        }
    }
    assert!(revivals > 100, "{revivals}");
}
