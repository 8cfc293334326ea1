//! Works out the steps and waits that new jobs add to their flows.

use super::limits::{FlowRefusal, FlowSize};
use super::links::{Awaited, Origin};
use super::run::Run;
use super::step::{Flows, Step};
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::{new_job::NewJob, state::State};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// A job that has just got its id, and is to be in a flow.
pub struct Joiner<'a> {
    pub id: JobId,
    pub job: &'a NewJob,
    pub after: Vec<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NewWait {
    pub awaited: JobId,
    pub waiter: JobId,
}

/// A stored job that is in no flow yet.
pub struct LoneJob {
    pub job_type: String,
    pub state: State,
}

/// Is given all that the new jobs touch, and then holds the result.
#[derive(Default)]
pub struct Linking {
    pub flows: Flows,
    pub steps: BTreeMap<JobId, Step>,
    pub lone_jobs: HashMap<JobId, LoneJob>,
    /// Of the awaited jobs, and of their children in turn.
    pub children: HashMap<JobId, Vec<JobId>>,
    /// Of the jobs whose replies made new ones.
    pub waiters: HashMap<JobId, Vec<JobId>>,
    pub new_waits: Vec<NewWait>,
}

impl<'a> Joiner<'a> {
    /// `earlier` gives the id of the job that stands so many places before it, if that is to be waited for.
    pub fn new(id: JobId, job: &'a NewJob, earlier: impl Fn(usize) -> Option<JobId>) -> Self {
        let id_of = |awaited: &Awaited| match *awaited {
            Awaited::Stored(id) => Some(id),
            Awaited::Earlier(places) => earlier(places),
        };
        Self { id, job, after: job.after().iter().filter_map(id_of).collect() }
    }
}

impl Linking {
    /// A job must be added after those of the new jobs that it names.
    pub fn add(&mut self, Joiner { id, job, after }: &Joiner) -> Result<(), FlowRefusal> {
        let mut step = self.first_step(*id, job, after.first().copied())?;
        step.run = job.overlap_scope().map(|scope| Run::new(*id, scope, step.flow)).or(step.run);
        step.when = job.runs_when();
        step.start_within = job.start_within();
        for awaited in self.with_descendants(after, step.flow)? {
            step.awaited += self.step(awaited)?.as_awaited();
            self.new_waits.push(NewWait { awaited, waiter: *id });
        }
        let inherited =
            step.parent.and_then(|parent| self.waiters.get(&parent)).map_or(&[][..], Vec::as_slice);
        let waits = step.awaited.all + inherited.len() as i64;
        for waiter in inherited {
            self.steps.entry(*waiter).and_modify(|it| it.awaited += step.as_awaited());
            self.new_waits.push(NewWait { awaited: *id, waiter: *waiter });
        }
        self.put(step, waits)
    }

    /// The step of a new job, with what follows from where the job comes from.
    fn first_step(&mut self, id: JobId, job: &NewJob, first: Option<JobId>) -> Result<Step, FlowRefusal> {
        let new = |flow| Step::new(id, flow, &job.job_type.name, State::Pending);
        match (job.origin(), first) {
            (Origin::Reply(parent), _) => {
                // A parent's children are made in the commit of its success.
                self.lone_jobs.entry(parent.id).and_modify(|lone| lone.state = State::Succeeded);
                let parent = self.joined(parent.id, parent.flow)?;
                parent.has_children = true;
                Ok(Step {
                    parent: Some(parent.job),
                    depth: parent.depth + 1,
                    run: parent.run,
                    ..new(parent.flow)
                })
            }
            (Origin::Config { root }, _) => {
                let root = self.step(root)?;
                Ok(Step { parent: root.parent, depth: root.depth, run: root.run, ..new(root.flow) })
            }
            (Origin::Producer, Some(first)) => Ok(new(self.joined(first, FlowId::of(first))?.flow)),
            // An inserted row may be waited for, and so be in a flow, before it is admitted as a root.
            (Origin::Producer, None) => {
                Ok(self.steps.get(&id).cloned().unwrap_or_else(|| new(FlowId::of(id))))
            }
        }
    }

    /// The step of a stored job, which joins `flow` unless it is in one.
    fn joined(&mut self, id: JobId, flow: FlowId) -> Result<&mut Step, FlowRefusal> {
        if let Some(LoneJob { job_type, state }) = self.lone_jobs.remove(&id) {
            self.put(Step::new(id, flow, &job_type, state), 0)?;
        }
        self.steps.get_mut(&id).ok_or(FlowRefusal::UnknownJob(id))
    }

    /// To wait for a job is also to wait for the jobs that it has already enqueued.
    fn with_descendants(&mut self, after: &[JobId], flow: FlowId) -> Result<BTreeSet<JobId>, FlowRefusal> {
        let (mut all, mut next) = (BTreeSet::new(), after.to_vec());
        while let Some(id) = next.pop() {
            if all.insert(self.joined(id, flow)?.job) {
                next.extend(self.children.get(&id).into_iter().flatten());
            }
        }
        Ok(all)
    }

    fn put(&mut self, step: Step, waits: i64) -> Result<(), FlowRefusal> {
        let jobs = i64::from(!self.steps.contains_key(&step.job));
        let flow = self.flows.entry(step.flow).or_default();
        flow.size = flow.size.grown(step.flow, FlowSize { jobs, waits }, step.depth)?;
        flow.count(step.state, jobs);
        self.steps.insert(step.job, step);
        Ok(())
    }

    fn step(&self, id: JobId) -> Result<&Step, FlowRefusal> {
        self.steps.get(&id).ok_or(FlowRefusal::UnknownJob(id))
    }
}

/// The most that the jobs of one reply add to their flow, if their parent has this many waiters.
pub fn most_growth(children: &[NewJob], waiters: i64) -> FlowSize {
    let mut size = FlowSize::default();
    for child in children {
        let declared = &child.job_type.flow.steps;
        size.jobs += 1 + declared.len() as i64;
        size.waits += (child.after().len() + declared.iter().map(|it| it.after.len()).sum::<usize>()) as i64;
    }
    FlowSize { waits: size.waits + size.jobs * waiters, ..size }
}
