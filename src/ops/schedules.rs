//! The schedules that are in force, and what live nodes disagree on.

use super::survey::{Shares, Survey};
use crate::domain::cluster::{LoadedType, Node, Phase, scoped_name};
use crate::domain::job::state::State;
use crate::domain::schedule::{spec::ScheduleSpec, timetable::Timetable};
use crate::domain::time::{Time, zone_name};
use crate::domain::words::word_enum;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use utoipa::ToSchema;

/// A cursor is taken to be ahead of the clock only by more than this, which covers the error in reading the clock.
const CLOCK_SLACK: Duration = Duration::from_secs(3);

/// The definition that is in force.
#[derive(Serialize, ToSchema)]
pub struct ScheduleStatus {
    #[serde(rename = "type")]
    pub job_type: String,
    /// Set if hosts have different schedules under `per_host`. Each host then has an entry.
    pub host: Option<String>,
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
    #[serde(skip)]
    pub timetable: Timetable,
    /// Whether `next_tick` is later than the clock alone would make it, because the clock was set back.
    #[serde(skip)]
    pub is_held_back: bool,
}

/// Live nodes hold different definitions of one type.
#[derive(Serialize, ToSchema)]
pub struct Disagreement {
    #[serde(rename = "type")]
    pub job_type: String,
    /// Set if it is between the nodes of one host, under `per_host`.
    pub host: Option<String>,
    /// `schedule`, `action` for the command or URL, or `zone_data`.
    pub about: Subject,
    /// Of schedules, the one in force is first. Of the others, each node goes by its own.
    pub definitions: Vec<HeldDefinition>,
}

word_enum! { Subject { Schedule = "schedule", Action = "action", ZoneData = "zone_data" } }

#[derive(Serialize, ToSchema)]
pub struct HeldDefinition {
    pub definition: String,
    pub nodes: Vec<String>,
}

/// The schedules that are enabled, by type and by the host if they differ by host.
pub type Enabled<'a> = HashMap<(&'a str, Option<&'a str>), &'a ScheduleStatus>;

/// Nodes that must agree on a type, each with what it has loaded. The newest schedule is first.
type Peers<'a> = Vec<(&'a Node, &'a LoadedType)>;

impl Survey {
    pub fn schedules(&self, shares: &Shares) -> (Vec<ScheduleStatus>, Vec<Disagreement>) {
        let (mut schedules, mut disagreements) = (Vec::new(), Vec::new());
        for name in self.type_names() {
            let groups = self.peer_groups(name);
            let in_force: Vec<(Option<&str>, &ScheduleSpec)> = groups
                .iter()
                .filter_map(|(host, peers)| {
                    Some((*host, &peers.iter().find(|it| fires(it))?.1.schedule.spec))
                })
                .collect();
            if in_force.windows(2).all(|pair| pair[0].1 == pair[1].1) {
                schedules.extend(self.schedule(name, None, in_force.first().map(|(_, spec)| *spec), shares));
            } else {
                schedules.extend(
                    in_force.iter().filter_map(|(host, spec)| self.schedule(name, *host, Some(spec), shares)),
                );
            }
            for (host, peers) in &groups {
                disagreements.extend(disagreements_among(name, *host, peers));
            }
        }
        (schedules, disagreements)
    }

    /// Under `per_host` each host's nodes are a group, since each host goes by its own config. Otherwise all are one.
    fn peer_groups<'a>(&'a self, job_type: &str) -> BTreeMap<Option<&'a str>, Peers<'a>> {
        let working = self.cluster.nodes.iter().filter(|node| node.phase != Phase::Draining);
        let mut all: Peers = working.filter_map(|node| Some((node, node.types.get(job_type)?))).collect();
        all.sort_by_cached_key(|(_, loaded)| std::cmp::Reverse(loaded.schedule.recency()));
        let is_per_host =
            all.iter().filter(|it| fires(it)).all(|(_, loaded)| loaded.schedule.spec.is_per_host())
                && all.iter().any(|(_, loaded)| loaded.schedule.spec.is_per_host());
        let mut groups = BTreeMap::<_, Peers>::new();
        for (node, loaded) in all {
            groups.entry(is_per_host.then_some(node.host.as_str())).or_default().push((node, loaded));
        }
        groups
    }

    /// By the version in force, or this config's where no live node holds the type.
    fn schedule(
        &self,
        job_type: &str,
        host: Option<&str>,
        in_force: Option<&ScheduleSpec>,
        shares: &Shares,
    ) -> Option<ScheduleStatus> {
        let configured = self.config.schedules.get(job_type);
        let spec = in_force.cloned().or(configured.map(|schedule| schedule.spec()))?;
        // A spec that is off has no expression, but the config's may still be shown.
        let timetable = spec.timetable().or_else(|| Some(configured?.timetable.clone()))?;
        let of_type = shares.range((job_type, None)..).take_while(|((name, _), _)| *name == job_type);
        let tallies =
            of_type.filter(|(_, share)| host.is_none() || share.host == host).flat_map(|(_, it)| &it.tallies);
        let last = tallies
            .map(|tally| (tally.latest, State::of(tally.stage)))
            .filter(|(_, state)| state.is_final())
            .max();
        let held_back_until = self.held_back_until(job_type, host, &spec, &timetable);
        Some(ScheduleStatus {
            job_type: job_type.to_owned(),
            host: host.map(str::to_owned),
            schedule: timetable.expression().to_owned(),
            timezone: zone_name(timetable.zone()).to_owned(),
            description: timetable.describe(),
            enabled: !spec.is_off(),
            paused: self.paused.contains(job_type),
            per_host: spec.is_per_host(),
            next_tick: held_back_until.or_else(|| timetable.next(self.now)).filter(|_| !spec.is_off()),
            last_result: last.map(|(_, state)| state),
            last_finished_at: last.map(|(at, _)| at),
            is_held_back: held_back_until.is_some() && !spec.is_off(),
            timetable,
        })
    }

    /// The next tick of a schedule whose cursor has passed ticks that are still to come by the clock.
    fn held_back_until(
        &self,
        job_type: &str,
        host: Option<&str>,
        spec: &ScheduleSpec,
        timetable: &Timetable,
    ) -> Option<Time> {
        let now = self.tick_clock()?;
        let hosts = self.cluster.firing_nodes(job_type).map(|(node, _)| Some(node.host.as_str()));
        let hosts: Vec<_> = match spec.is_per_host() {
            true => hosts.filter(|it| host.is_none() || *it == host).collect(),
            false => vec![None],
        };
        let cursors = hosts.into_iter().filter_map(|host| self.cursors.get(&scoped_name(job_type, host)));
        let furthest =
            cursors.map(|cursor| cursor.handled_until).max().filter(|at| *at > now + CLOCK_SLACK)?;
        timetable.next(furthest).filter(|next| Some(*next) != timetable.next(now))
    }
}

fn fires((node, loaded): &(&Node, &LoadedType)) -> bool {
    node.phase == Phase::Active && loaded.fires
}

fn disagreements_among(job_type: &str, host: Option<&str>, peers: &Peers) -> Vec<Disagreement> {
    let firing = || peers.iter().filter(|peer| fires(peer));
    let schedules = definitions(firing(), |loaded| Some(&loaded.schedule.spec), |spec, _| spec.to_string());
    let running = peers.iter().filter(|(_, loaded)| loaded.runs);
    let actions = definitions(
        running,
        |loaded| Some(loaded.rules.as_ref()?.action),
        |_, n| format!("command or URL {n}"),
    );
    // Different zones have different data anyway.
    let in_one_zone = firing().filter(|_| schedules.len() == 1);
    let zones =
        definitions(in_one_zone, |loaded| loaded.rules.as_ref()?.zone, |_, n| format!("zone data {n}"));
    let all = [(Subject::Schedule, schedules), (Subject::Action, actions), (Subject::ZoneData, zones)];
    let disagreement = |(about, definitions)| Disagreement {
        job_type: job_type.to_owned(),
        host: host.map(str::to_owned),
        about,
        definitions,
    };
    all.into_iter().filter(|(_, definitions)| definitions.len() > 1).map(disagreement).collect()
}

/// The distinct values that `of` gives, in the order of their first nodes. `describe` also gets each one's number.
fn definitions<'a, T: PartialEq>(
    peers: impl Iterator<Item = &'a (&'a Node, &'a LoadedType)>,
    of: impl Fn(&'a LoadedType) -> Option<T>,
    describe: impl Fn(T, usize) -> String,
) -> Vec<HeldDefinition> {
    let mut held: Vec<(T, Vec<String>)> = Vec::new();
    for (node, value) in peers.filter_map(|(node, loaded)| Some((node, of(loaded)?))) {
        match held.iter_mut().find(|(other, _)| *other == value) {
            Some((_, nodes)) => nodes.push(node.name.clone()),
            None => held.push((value, vec![node.name.clone()])),
        }
    }
    let numbered = held.into_iter().zip(1..);
    numbered
        .map(|((value, nodes), number)| HeldDefinition { definition: describe(value, number), nodes })
        .collect()
}
