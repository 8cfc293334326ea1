//! The state of the whole cluster, with what is wrong first.

use super::{error::Result, operations::Ops};
use crate::domain::cluster::{Cluster, Node};
use crate::domain::job::state::{Stage, State};
use crate::domain::schedule::spec::ScheduleSpec;
use crate::domain::time::{Time, earliest, zone_name};
use crate::domain::words::{counted, word_enum};
use crate::store::{HeldLock, Tally};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Status {
    /// By the database's clock.
    pub now: Time,
    /// Empty if all is well.
    pub problems: Vec<Problem>,
    pub schedules: Vec<ScheduleStatus>,
    pub types: Vec<TypeStatus>,
    pub nodes: Vec<Node>,
    pub locks: Vec<HeldLock>,
    pub disagreements: Vec<Disagreement>,
}

word_enum! {
    ProblemKind { NoNode = "no_node", Failing = "failing", Overdue = "overdue", Disagreement = "disagreement" }
}

#[derive(Serialize, ToSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    #[serde(rename = "type")]
    pub job_type: Option<String>,
    pub detail: String,
}

/// The definition that is in force.
#[derive(Serialize, ToSchema)]
pub struct ScheduleStatus {
    #[serde(rename = "type")]
    pub job_type: String,
    pub schedule: String,
    pub timezone: String,
    pub description: String,
    pub enabled: bool,
    pub paused: bool,
    pub per_host: bool,
    pub next_tick: Option<Time>,
    /// The state of the job that ended last.
    pub last_result: Option<State>,
    pub last_finished_at: Option<Time>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct TypeStatus {
    #[serde(rename = "type")]
    pub job_type: String,
    pub paused: bool,
    pub counts: Counts,
    /// The pending jobs whose time has come.
    pub due: i64,
    pub oldest_due_at: Option<Time>,
    #[serde(skip)]
    pub first_finish: Option<Time>,
    #[serde(skip)]
    finishes: BTreeSet<(Time, State)>,
}

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct Counts {
    pub pending: i64,
    pub running: i64,
    pub succeeded: i64,
    pub failed: i64,
    pub cancelled: i64,
    pub skipped: i64,
}

/// Live nodes hold different schedules for one type.
#[derive(Serialize, ToSchema)]
pub struct Disagreement {
    #[serde(rename = "type")]
    pub job_type: String,
    /// The one in force is first.
    pub definitions: Vec<HeldDefinition>,
}

#[derive(Serialize, ToSchema)]
pub struct HeldDefinition {
    pub definition: String,
    pub nodes: Vec<String>,
}

impl Counts {
    /// In the order of [`State::ALL`].
    pub fn by_state(mut self) -> impl Iterator<Item = (State, i64)> {
        State::ALL.iter().map(move |state| (*state, *self.of(*state)))
    }

    fn of(&mut self, state: State) -> &mut i64 {
        match state {
            State::Pending => &mut self.pending,
            State::Running => &mut self.running,
            State::Succeeded => &mut self.succeeded,
            State::Failed => &mut self.failed,
            State::Cancelled => &mut self.cancelled,
            State::Skipped => &mut self.skipped,
        }
    }
}

impl TypeStatus {
    fn add(&mut self, tally: &Tally) {
        let state = State::of(tally.stage);
        *self.counts.of(state) += tally.count;
        if state.is_final() {
            self.finishes.insert((tally.latest, state));
            self.first_finish = earliest(self.first_finish, Some(tally.earliest));
        } else if matches!(tally.stage, Stage::New | Stage::Ready | Stage::Gated | Stage::Parked) {
            self.due += tally.count;
            // An inserted row has no time until it is admitted.
            self.oldest_due_at =
                earliest(self.oldest_due_at, (tally.stage != Stage::New).then_some(tally.earliest));
        }
    }

    fn problem(&self, cluster: &Cluster, is_scheduled: bool, now: Time) -> Option<(ProblemKind, String)> {
        let name = &self.job_type;
        let last_run =
            self.finishes.iter().rev().find(|(_, state)| matches!(state, State::Succeeded | State::Failed));
        if (self.due > 0 || is_scheduled) && !cluster.nodes.is_empty() && !cluster.runs(name, None) {
            Some((
                ProblemKind::NoNode,
                format!("no live node runs {name}, with {} due", counted(self.due, "job")),
            ))
        } else if let Some((at, State::Failed)) = last_run {
            Some((ProblemKind::Failing, format!("the last job of {name} failed {}", at.relative_to(now))))
        } else {
            None
        }
    }
}

impl Ops {
    pub async fn status(&self) -> Result<Status> {
        let (tallies, store) = (self.tallies().await?, &self.store);
        let (cluster, paused, locks) =
            (store.cluster().await?, store.paused().await?, store.held_locks().await?);
        let (watched_types, now) = (store.watched_types().await?, store.now().await?);
        let names = self.config.types.keys().chain(cluster.nodes.iter().flat_map(|node| node.types.keys()));
        let mut types: BTreeMap<&String, TypeStatus> = names
            .chain(tallies.iter().map(|tally| &tally.job_type.0))
            .map(|name| {
                (
                    name,
                    TypeStatus {
                        job_type: name.clone(),
                        paused: paused.contains(name),
                        ..Default::default()
                    },
                )
            })
            .collect();
        for tally in &tallies {
            types.entry(&tally.job_type.0).and_modify(|it| it.add(tally));
        }
        let (mut schedules, mut disagreements, mut problems) = (Vec::new(), Vec::new(), Vec::new());
        let mut complain = |kind, job_type: Option<&String>, detail| {
            problems.push(Problem { kind, job_type: job_type.cloned(), detail });
        };
        if cluster.nodes.is_empty() {
            complain(ProblemKind::NoNode, None, "no node is running".to_owned());
        }
        for (name, status) in &types {
            let held = held_specs(&cluster, name);
            let schedule = self.schedule_status(status, held.first().map(|(spec, _)| *spec), now);
            if let Some((kind, detail)) =
                status.problem(&cluster, schedule.as_ref().is_some_and(|it| it.enabled), now)
            {
                complain(kind, Some(name), detail);
            }
            schedules.extend(schedule);
            if let [(in_force, _), _, ..] = &*held {
                complain(
                    ProblemKind::Disagreement,
                    Some(name),
                    format!("nodes disagree on {name}; in force: {in_force}"),
                );
                let definitions =
                    held.into_iter().map(|(it, nodes)| HeldDefinition { definition: it.to_string(), nodes });
                disagreements
                    .push(Disagreement { job_type: (*name).clone(), definitions: definitions.collect() });
            }
        }
        for watched in watched_types.iter().filter(|it| it.is_overdue(now) && types.contains_key(&it.name)) {
            complain(ProblemKind::Overdue, Some(&watched.name), watched.overdue_summary(now));
        }
        problems.sort_by_key(|problem| problem.kind);
        let types = types.into_values().collect();
        Ok(Status { now, problems, schedules, types, nodes: cluster.nodes, locks, disagreements })
    }

    /// By the version in force, or this config's where no live node holds the type.
    fn schedule_status(
        &self,
        of: &TypeStatus,
        in_force: Option<&ScheduleSpec>,
        now: Time,
    ) -> Option<ScheduleStatus> {
        let configured = self.config.schedules.get(&of.job_type);
        let spec = in_force.cloned().or(configured.map(|schedule| schedule.spec()))?;
        // A spec that is off has no expression, but the config's may still be shown.
        let timetable = spec.timetable().or_else(|| Some(configured?.timetable.clone()))?;
        Some(ScheduleStatus {
            job_type: of.job_type.clone(),
            schedule: timetable.expression().to_owned(),
            timezone: zone_name(timetable.zone()).to_owned(),
            description: timetable.describe(),
            enabled: !spec.is_off(),
            paused: of.paused,
            per_host: spec.is_per_host(),
            next_tick: timetable.next(now).filter(|_| !spec.is_off()),
            last_result: of.finishes.last().map(|(_, state)| *state),
            last_finished_at: of.finishes.last().map(|(at, _)| *at),
        })
    }
}

/// The specs that live nodes hold for a type's schedule, newest first, each with the names of those nodes.
fn held_specs<'a>(cluster: &'a Cluster, job_type: &'a str) -> Vec<(&'a ScheduleSpec, Vec<String>)> {
    let mut holders: Vec<_> = cluster.firing_nodes(job_type).collect();
    holders.sort_by_cached_key(|(_, version)| std::cmp::Reverse(version.recency()));
    let mut held: Vec<(&ScheduleSpec, Vec<String>)> = Vec::new();
    for (node, version) in holders {
        match held.iter_mut().find(|(spec, _)| **spec == version.spec) {
            Some((_, nodes)) => nodes.push(node.name.clone()),
            None => held.push((&version.spec, vec![node.name.clone()])),
        }
    }
    held
}
