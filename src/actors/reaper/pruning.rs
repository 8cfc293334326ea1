//! Prunes in passes. A pass is a list of steps, which may take many rounds. A step that fails is dropped until the
//! next pass, and the others go on.

use super::setup::ReaperSetup;
use crate::domain::retention::{Retentions, TypeRetention};
use crate::domain::uptime::Uptime;
use crate::locks::BackendError;
use crate::store::{ExpiredFlows, ExpiredHistory, Leftovers, PrunedBatch};
use crate::telemetry::Outage;
use std::{collections::HashSet, collections::VecDeque, time::Duration};

/// Pruning stops after this long in one round, so that recovery never waits long for it.
const PRUNE_FOR: Duration = Duration::from_millis(400);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Looking for leftovers reads every type and cursor, so it is done less often.
const LONGEST_PAUSE_FOR_LEFTOVERS: Duration = Duration::from_secs(600);
/// The pause after a pass that failed is short, so that the problem goes soon after its cause has.
const LONGEST_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// But rows that cannot be deleted are found by halving batches. The pause is at least this many times as long as that took.
const PAUSE_FOR_SIFTING: u32 = 10;
/// The same holds for reading past jobs that stay, as those of a flow that is kept do.
const PAUSE_FOR_READING_IN_VAIN: u32 = 20;

enum Step {
    DeadNodes,
    IdleGates,
    Leftovers,
    AbsorbedKeys,
    Audit,
    FindHistory,
    History(ExpiredHistory),
    Flows(ExpiredFlows),
}

pub struct Pruning {
    steps: VecDeque<Step>,
    began: Uptime,
    has_failed: bool,
    spent_sifting: Duration,
    spent_in_vain: Duration,
    next_pass: Uptime,
    next_leftovers: Uptime,
    forgotten_types: HashSet<String>,
    /// Of any type, as of the last pass. It sets the pace.
    shortest_retention: Duration,
    /// Ends only with a pass in which nothing failed.
    outage: Outage,
}

impl Pruning {
    pub fn new(setup: &ReaperSetup) -> Self {
        Self {
            steps: VecDeque::new(),
            began: Uptime::default(),
            has_failed: false,
            spent_sifting: Duration::ZERO,
            spent_in_vain: Duration::ZERO,
            next_pass: Uptime::default(),
            next_leftovers: Uptime::default(),
            forgotten_types: HashSet::new(),
            shortest_retention: shortest(&own_retentions(setup)),
            outage: Outage::new("prune history", &setup.metrics.troubles),
        }
    }

    pub fn steps_left(&self) -> usize {
        self.steps.len()
    }

    pub fn begin_pass_if_due(&mut self) {
        if !self.steps.is_empty() || !self.next_pass.has_passed() {
            return;
        }
        self.steps.extend([Step::DeadNodes, Step::IdleGates]);
        if self.next_leftovers.has_passed() {
            self.steps.extend([Step::Leftovers, Step::AbsorbedKeys, Step::Audit]);
        }
        self.steps.push_back(Step::FindHistory);
        (self.began, self.has_failed, self.spent_sifting) = (Uptime::now(), false, Duration::ZERO);
        self.spent_in_vain = Duration::ZERO;
    }

    /// Does one round's share of the pass. Returns the last failure.
    pub async fn go_on(&mut self, setup: &ReaperSetup) -> Result<(), BackendError> {
        let (until, mut last_failure) = (Uptime::now() + PRUNE_FOR, Ok(()));
        while !until.has_passed()
            && let Some(mut step) = self.steps.pop_front()
        {
            match self.take(&mut step, setup).await {
                // Steps take turns, so that a long one does not hold up the others.
                Ok(has_more) => self.steps.extend(has_more.then_some(step)),
                Err(error) => {
                    self.fail(&error);
                    last_failure = Err(error);
                }
            }
            if self.steps.is_empty() {
                self.end_pass();
            }
        }
        last_failure
    }

    /// Does one batch of a step, and returns whether there may be more.
    async fn take(&mut self, step: &mut Step, setup: &ReaperSetup) -> Result<bool, BackendError> {
        let store = &setup.store;
        match step {
            Step::DeadNodes => store.prune_dead_nodes().await?,
            Step::IdleGates => return Ok(store.prune_gates().await?),
            Step::AbsorbedKeys => return Ok(store.prune_absorbed_keys().await?),
            Step::Audit => {
                let kept_for = setup.config.borrow().audit_retention;
                return Ok(store.prune_audit(kept_for).await?);
            }
            Step::Leftovers => self.prune_leftovers(setup).await?,
            Step::FindHistory => {
                let forgotten = std::mem::take(&mut self.forgotten_types);
                let mut retentions = own_retentions(setup);
                for (job_type, stored) in store.stored_retentions().await? {
                    retentions.add(&job_type, stored);
                }
                self.shortest_retention = shortest(&retentions);
                let expired = store.expired_history(&retentions, &forgotten).await?;
                self.steps.extend(expired.into_iter().map(Step::History));
                self.steps.extend(store.expired_flows(&retentions, &forgotten).await?.map(Step::Flows));
            }
            Step::History(history) => {
                let (began, batch) = (Uptime::now(), store.prune(history).await?);
                self.note_batch(batch, began, &history.job_type, setup);
                return Ok(!history.is_pruned());
            }
            Step::Flows(flows) => {
                let (began, batch) = (Uptime::now(), store.prune_flows(flows).await?);
                self.note_batch(batch, began, "with its flow", setup);
                return Ok(!flows.is_pruned());
            }
        }
        Ok(false)
    }

    /// `remark` follows the id of a job that could not be deleted.
    fn note_batch(&mut self, batch: PrunedBatch, began: Uptime, remark: &str, setup: &ReaperSetup) {
        setup.metrics.reaper.jobs_pruned.add(batch.deleted);
        if let Some((job, cause)) = batch.refused {
            self.spent_sifting += began.elapsed();
            self.fail(&format_args!("job {job} ({remark}): {cause}"));
        } else if batch.deleted == 0 {
            self.spent_in_vain += began.elapsed();
        }
    }

    async fn prune_leftovers(&mut self, setup: &ReaperSetup) -> Result<(), BackendError> {
        let retention = setup.config.borrow().retention;
        let Some(leftovers) = setup.store.prune_leftovers(setup.node.id, retention).await? else {
            return Ok(());
        };
        let Leftovers { forgotten_types, cursors, kept_for } = leftovers;
        self.forgotten_types = forgotten_types;
        if let Some(redis) = setup.locks.redis_alone() {
            redis.prune_leftovers(&cursors, self.forgotten_types.iter(), kept_for).await?;
        }
        self.next_leftovers = Uptime::now() + self.pause(LONGEST_PAUSE_FOR_LEFTOVERS);
        Ok(())
    }

    fn fail(&mut self, cause: &dyn std::fmt::Display) {
        self.has_failed = true;
        self.outage.failed(cause);
    }

    fn end_pass(&mut self) {
        if self.has_failed {
            let pause = self.pause(LONGEST_PAUSE_AFTER_FAILURE).max(self.spent_sifting * PAUSE_FOR_SIFTING);
            self.next_pass = Uptime::now() + pause;
        } else {
            self.outage.succeeded();
            self.next_pass =
                self.began + self.pause(LONGEST_PAUSE).max(self.spent_in_vain * PAUSE_FOR_READING_IN_VAIN);
        }
    }

    fn pause(&self, longest: Duration) -> Duration {
        (self.shortest_retention / 4).clamp(SHORTEST_PAUSE, longest)
    }
}

/// By this node's config.
fn own_retentions(setup: &ReaperSetup) -> Retentions {
    let config = setup.config.borrow();
    let mut retentions = Retentions::from(config.retention);
    for (name, job_type) in config.types.iter() {
        // The usual times are spelled out, so that a shorter one which another node has stored cannot beat them.
        let TypeRetention { succeeded, failed } = job_type.policy.retention;
        let usual = config.retention;
        retentions.add(
            name,
            TypeRetention {
                succeeded: succeeded.or(Some(usual.succeeded)),
                failed: failed.or(Some(usual.failed)),
            },
        );
    }
    retentions
}

fn shortest(retentions: &Retentions) -> Duration {
    retentions.shortest().succeeded.min(retentions.shortest().failed)
}
