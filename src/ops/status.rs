//! The state of the whole cluster, with what is wrong first.

use super::{Ops, Result};
use crate::domain::cluster::{Cluster, Definition, Node};
use crate::domain::state::{Stage, State};
use crate::domain::time::{Time, brief, zone_name};
use crate::domain::words::{counted, word_enum};
use crate::store::{HeldLock, Quiet, Tally};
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
        let state = tally.stage.state();
        *self.counts.of(state) += tally.count;
        if state.is_final() {
            self.finishes.insert((tally.latest, state));
            self.first_finish = self.first_finish.into_iter().chain([tally.earliest]).min();
        } else if state == State::Pending && tally.stage != Stage::Delayed {
            self.due += tally.count;
            // An inserted row has no time until it is admitted.
            self.oldest_due_at = self
                .oldest_due_at
                .into_iter()
                .chain((tally.stage != Stage::New).then_some(tally.earliest))
                .min();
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
        let (quiet, now) = (store.quiet_types().await?, store.now().await?);
        let names =
            self.config.types.keys().chain(cluster.nodes.iter().flat_map(|node| node.manifest.keys()));
        let mut types: BTreeMap<&String, TypeStatus> = names
            .chain(tallies.iter().map(|tally| &tally.job_type))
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
            types.entry(&tally.job_type).and_modify(|it| it.add(tally));
        }
        let (mut schedules, mut disagreements, mut problems) = (Vec::new(), Vec::new(), Vec::new());
        let mut complain = |kind, job_type: Option<&String>, detail| {
            problems.push(Problem { kind, job_type: job_type.cloned(), detail });
        };
        if cluster.nodes.is_empty() {
            complain(ProblemKind::NoNode, None, "no node is running".to_owned());
        }
        for (name, status) in &types {
            let held = held_definitions(&cluster, name);
            let schedule = self.schedule_status(status, held.first().map(|(definition, _)| *definition), now);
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
        for Quiet { job_type, since, .. } in
            quiet.iter().filter(|it| it.is_overdue(now) && types.contains_key(&it.job_type))
        {
            let detail = format!("{job_type} is overdue: no success for {}", brief(now.since(*since)));
            complain(ProblemKind::Overdue, Some(job_type), detail);
        }
        problems.sort_by_key(|problem| problem.kind);
        let types = types.into_values().collect();
        Ok(Status { now, problems, schedules, types, nodes: cluster.nodes, locks, disagreements })
    }

    /// By the definition in force, or this config's where no live node holds the type.
    fn schedule_status(
        &self,
        of: &TypeStatus,
        in_force: Option<&Definition>,
        now: Time,
    ) -> Option<ScheduleStatus> {
        let configured = self.config.types.get(&of.job_type);
        let definition = in_force.cloned().or(configured.map(|job_type| Definition::of(job_type)))?;
        let schedule =
            definition.schedule().or_else(|| Some(configured?.timing.as_ref()?.schedule.clone()))?;
        Some(ScheduleStatus {
            job_type: of.job_type.clone(),
            schedule: schedule.expression().to_owned(),
            timezone: zone_name(schedule.zone()).to_owned(),
            description: schedule.describe(),
            enabled: !definition.is_off(),
            paused: of.paused,
            per_host: definition.is_per_host(),
            next_tick: schedule.next(now).filter(|_| !definition.is_off()),
            last_result: of.finishes.last().map(|(_, state)| *state),
            last_finished_at: of.finishes.last().map(|(at, _)| *at),
        })
    }
}

/// Newest first, each with the nodes that hold it.
fn held_definitions<'a>(cluster: &'a Cluster, job_type: &'a str) -> Vec<(&'a Definition, Vec<String>)> {
    let mut holders: Vec<_> = cluster.holders(job_type).collect();
    holders.sort_by_key(|(_, edition)| std::cmp::Reverse((edition.loaded_at, &edition.definition)));
    let mut held: Vec<(&Definition, Vec<String>)> = Vec::new();
    for (node, edition) in holders {
        match held.iter_mut().find(|(definition, _)| **definition == edition.definition) {
            Some((_, nodes)) => nodes.push(node.name.clone()),
            None => held.push((&edition.definition, vec![node.name.clone()])),
        }
    }
    held
}
