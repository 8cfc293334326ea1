//! The state of the whole cluster, with what is wrong first.

use super::problems::{self, Problem};
use super::schedules::{Disagreement, ScheduleStatus};
use super::{error::Result, handle::Ops, survey::Survey};
use crate::domain::cluster::Node;
use crate::domain::job::slots::RunningJob;
use crate::domain::job::state::{Counts, Stage, State};
use crate::domain::pause::PauseInForce;
use crate::domain::time::{Time, earliest};
use crate::store::{HeldLock, HoldInForce, SilentNode, Tally};
use serde::Serialize;
use std::{collections::BTreeMap, time::Duration};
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
    pub holds: Vec<HoldInForce>,
    pub pauses: Vec<PauseInForce>,
    pub disagreements: Vec<Disagreement>,
    /// How long the history took to count.
    #[serde(skip)]
    pub counting_took: Duration,
    /// A long history is not counted for each request.
    #[serde(skip)]
    pub counted_at: Time,
    #[serde(skip)]
    pub silent_nodes: Vec<SilentNode>,
    #[serde(skip)]
    pub running: Vec<RunningJob>,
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
    /// Null if no success is stored.
    pub last_success_at: Option<Time>,
    #[serde(skip)]
    pub first_finish: Option<Time>,
}

impl TypeStatus {
    fn add(&mut self, tally: &Tally) {
        let state = State::of(tally.stage);
        *self.counts.of(state) += tally.count;
        if state.is_final() {
            self.last_success_at =
                self.last_success_at.max((state == State::Succeeded).then_some(tally.latest));
            self.first_finish = earliest(self.first_finish, Some(tally.earliest));
        } else if tally.stage.may_be_due() {
            self.due += tally.count;
            // An inserted row has no time until it is admitted.
            self.oldest_due_at =
                earliest(self.oldest_due_at, (tally.stage != Stage::New).then_some(tally.earliest));
        }
    }
}

impl Ops {
    pub async fn status(&self) -> Result<Status> {
        self.require_all_types()?;
        let survey = Survey::take(&self.store, self.patient(), &self.config, &self.counted).await?;
        let shares = survey.shares();
        let (schedules, disagreements) = survey.schedules(&shares);
        let problems =
            problems::find(&self.store, self.own_node.as_ref(), &survey, &shares, &schedules, &disagreements)
                .await?;
        let types = type_statuses(&survey);
        let Survey { now, cluster, locks, holds, counted, silent, slots, .. } = survey;
        let pauses = self.store.pauses().await?;
        Ok(Status {
            now,
            problems,
            schedules,
            types,
            nodes: cluster.nodes,
            locks,
            holds,
            pauses,
            disagreements,
            counting_took: counted.took,
            counted_at: counted.at,
            silent_nodes: silent,
            running: slots.running,
        })
    }
}

fn type_statuses(survey: &Survey) -> Vec<TypeStatus> {
    let empty = |name: &str| TypeStatus {
        job_type: name.to_owned(),
        paused: survey.paused.contains(name),
        ..Default::default()
    };
    let mut types: BTreeMap<&str, TypeStatus> =
        survey.type_names().into_iter().map(|name| (name, empty(name))).collect();
    for tally in &survey.counted.tallies {
        types.entry(&tally.job_type).and_modify(|it| it.add(tally));
    }
    types.into_values().collect()
}
