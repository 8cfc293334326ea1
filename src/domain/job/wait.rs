//! Why a pending job has not started, in the words that users see.

use super::record::Job;
use super::slots::Slots;
use super::state::{Outcome, Reason, Stage};
use crate::domain::cluster::Cluster;
use crate::domain::flow::step::Step;
use crate::domain::gate::{name::GateName, state::Gate, state::Gates};
use crate::domain::queue::line::{Line, LineStates};
use crate::domain::{health::Health, ids::NodeId, time::Time, words::counted, words::on_host};
use std::collections::{HashMap, HashSet};

/// What keeps jobs from starting at one moment.
pub struct Obstacles {
    pub now: Time,
    pub cluster: Cluster,
    pub paused: HashSet<String>,
    pub slots: Slots,
    pub health: HashMap<NodeId, Health>,
    /// Those that the jobs in question are parked at, and their holds.
    pub gates: Gates,
    pub lines: LineStates,
}

/// Where a pending job waits, as far as its row tells.
pub enum Wait {
    Elsewhere,
    Parked(GateName),
    Behind(Line),
    /// Under a fair key it stays in the queue while one of these gates is closed.
    InLane([GateName; 2]),
}

impl Wait {
    /// `waits_at` is the name of a gate, a line or a lane, depending on the stage.
    pub fn of(job_type: &str, host: Option<&str>, stage: Stage, waits_at: Option<&GateName>) -> Self {
        match (stage, waits_at) {
            (Stage::Parked, Some(gate)) => Self::Parked(gate.clone()),
            (Stage::Behind, Some(line)) => {
                Line::from_stored(&line.stored()).map_or(Self::Elsewhere, Self::Behind)
            }
            (Stage::Gated, Some(_)) => {
                Self::InLane([GateName::overlap(job_type, host), GateName::limit(job_type, None)])
            }
            _ => Self::Elsewhere,
        }
    }

    pub fn gates(&self) -> Vec<GateName> {
        match self {
            Self::Parked(gate) => vec![gate.clone()],
            Self::InLane(gates) => gates.to_vec(),
            _ => Vec::new(),
        }
    }

    pub fn line(&self) -> Option<Line> {
        if let Self::Behind(line) = self { Some(line.clone()) } else { None }
    }

    /// A gate has an `unpark_at` only if a job has found it closed.
    pub fn closed_gate<'a>(&self, gates: &'a Gates) -> Option<&'a Gate> {
        match self {
            Self::Parked(gate) => gates.get(gate),
            _ => self.gates().iter().filter_map(|name| gates.get(name)).find(|gate| gate.unpark_at.is_some()),
        }
    }
}

pub struct WaitingJob {
    pub wait: Wait,
    /// The hold that would apply to it.
    pub hold: GateName,
    /// Set if it waits to start again.
    pub last_attempt: Option<LastAttempt>,
    /// Set if it waits in a flow.
    pub awaited: Option<AwaitedJobs>,
}

/// The jobs that one job still waits for.
pub struct AwaitedJobs {
    pub newest: Option<Step>,
    pub count: i64,
}

pub struct LastAttempt {
    pub outcome: Option<Outcome>,
    pub error: Option<String>,
}

impl Obstacles {
    /// Fills in the `reason` and `detail` of a pending job. Both stay empty if it is about to start.
    pub fn explain(&self, job: &mut Job, waiting: WaitingJob) {
        let name = &job.job_type;
        let hold = self.gates.get(&waiting.hold).filter(|hold| hold.is_held(self.now));
        if let Some(awaited) = &waiting.awaited {
            job.reason = Some(Reason::Waiting);
            job.detail = Some(what_is_awaited(awaited));
        } else if self.paused.contains(name) {
            job.reason = Some(Reason::Paused);
            job.detail = Some(format!("{name} is paused"));
        } else if let Wait::Behind(line) = &waiting.wait {
            job.reason = Some(match line {
                Line::Runs(_) => Reason::Overlap,
                Line::Unique(_) => Reason::Waiting,
                Line::Ordered(_) => Reason::Locked,
            });
            job.detail = Some(format!("it waits for {}", what_is_ahead(line, &self.lines)));
        } else if job.run_at > self.now {
            let Some(LastAttempt { outcome, error }) = waiting.last_attempt else { return };
            let is_snoozed = outcome == Some(Outcome::Snoozed);
            let what = if is_snoozed { "asked to wait" } else { "did not succeed" };
            let (next, error) = (job.run_at.relative_to(self.now), error.map(|error| format!(": {error}")));
            job.reason = is_snoozed.then_some(Reason::Snoozed);
            job.detail = Some(format!(
                "attempt {} {what}{}; the next starts {next}",
                job.attempts,
                error.unwrap_or_default()
            ));
        } else if !self.cluster.runs(name, job.host.as_deref()) {
            job.reason = Some(Reason::NoNode);
            job.detail = Some(format!("no live node{} runs {name}", on_host(job.host.as_deref())));
        } else if let Some(gate) = hold.or(waiting.wait.closed_gate(&self.gates)) {
            job.reason = Some(match gate.name {
                GateName::Hold(_) => Reason::Held,
                GateName::Overlap(_) => Reason::Overlap,
                GateName::Limit(_) => Reason::Limited,
                _ => Reason::Locked,
            });
            job.detail = Some(format!("it waits for {}", what_opens(gate, self.now)));
        } else if let Some(cause) =
            self.slots.why_none_free(&self.cluster, name, job.host.as_deref(), self.now)
        {
            job.detail = Some(format!("it waits for a slot: {cause}"));
        } else {
            job.detail = self.trouble_of_worker(name, job.host.as_deref());
        }
    }

    /// A worker's trouble names only one of its types, but holds up all of them.
    fn trouble_of_worker(&self, job_type: &str, host: Option<&str>) -> Option<String> {
        self.cluster.runners(job_type, host).find_map(|node| {
            let worker = node.worker_of(job_type)?;
            let is_its = |name: &str| node.worker_of(name) == Some(worker);
            let troubles = &self.health.get(&node.id)?.troubles;
            let trouble = troubles.iter().find(|trouble| trouble.job_type.as_deref().is_some_and(is_its))?;
            Some(format!("node {} {}", node.name, trouble.detail))
        })
    }
}

fn what_is_awaited(AwaitedJobs { newest, count }: &AwaitedJobs) -> String {
    let Some(Step { job, job_type, state, .. }) = newest else {
        return "the jobs that it waits for have ended, and a node will act on that in a moment".to_owned();
    };
    let before = if state.is_final() { "the jobs before " } else { "" };
    let others = if *count > 1 { format!(" and {}", counted(count - 1, "other")) } else { String::new() };
    format!("it waits for {before}job {job} ({job_type}){others}")
}

/// What a job that is behind in `line` waits for.
pub fn what_is_ahead(line: &Line, lines: &LineStates) -> String {
    let front = lines.get(line).and_then(|state| state.front);
    let job = front.map_or("an earlier job".to_owned(), |id| format!("job {id}"));
    match line {
        Line::Runs(_) => format!("the end of the flow of {job}"),
        Line::Unique(_) => format!("the end of {job}, which has the same unique key and has started"),
        Line::Ordered(key) => format!("the end of {job}, which is first in the order of lock {key:?}"),
    }
}

/// What a job that is parked at `gate` waits for.
pub fn what_opens(gate: &Gate, now: Time) -> String {
    let name = &gate.name;
    match gate.holder_at(now) {
        Some(holder) => format!("{name}, held by {}", holder.description),
        None if name.is_hold() => format!("the end of {name}, {}", gate.expires_at.relative_to(now)),
        None if name.is_lock() => {
            format!("{name}, behind an older job (or, if you use Redis, a holder there)")
        }
        None if gate.starts.is_some() => format!("room under {name} (rate_limit or max_running)"),
        None => format!("room under {name} (max_running)"),
    }
}
