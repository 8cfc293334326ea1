//! Retries and cancels jobs.

use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::job::filter::{Chosen, Filter};
use crate::domain::job::{record::Job, refusal::Refusal, refusal::RefusalCause, state::State};
use crate::domain::{audit::AuditAction, ids::FlowId, ids::JobId, time::Time};
use crate::store::{Changed, StoreError};
use serde::Serialize;
use std::{collections::BTreeSet, time::Duration};
use utoipa::ToSchema;

const BULK_BATCH: usize = 500;
/// For each state that the action applies to.
const SEARCH_FOR_A_CHANGE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobAction {
    Retry,
    /// Also starts the jobs that await a retry.
    #[serde(skip)]
    RetryNow,
    Cancel,
}

/// The jobs that a retry or cancel is for.
pub struct Targets {
    pub ids: Vec<JobId>,
    chosen: Chosen,
    pub cut_short_before: Option<JobId>,
    /// Set for the cancel of a flow, to which replies may add jobs meanwhile.
    look_again_with: Option<Filter>,
}

impl Targets {
    pub fn named(ids: Vec<JobId>) -> Self {
        Self { ids, chosen: Chosen::ById, cut_short_before: None, look_again_with: None }
    }

    /// One job, if it is still as a person saw it. It is meant even if a newer one has its unique key.
    pub fn as_shown(id: JobId, state: State, finished_at: Option<Time>) -> Self {
        let shown_at = Some(finished_at.unwrap_or_default());
        Self {
            chosen: Chosen::ByFilter { states: vec![state], replacing_types: Vec::new(), shown_at },
            ..Self::named(vec![id])
        }
    }
}

/// What a retry or cancel of many jobs has done.
#[derive(Serialize, ToSchema)]
pub struct ChangeReport {
    pub count: usize,
    /// The same as `count`, under the action's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    retried: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cancelled: Option<usize>,
    pub ids: Vec<JobId>,
    #[schema(value_type = Vec<std::collections::HashMap<String, serde_json::Value>>)]
    pub refused: Vec<Refusal>,
    pub dry_run: bool,
    /// Set if the search ran out of time. Pass it as `before` to go on.
    pub cut_short_before: Option<JobId>,
}

impl JobAction {
    pub fn retry(now: bool) -> Self {
        if now { Self::RetryNow } else { Self::Retry }
    }

    pub fn past_tense(self) -> &'static str {
        if self == Self::Cancel { "cancelled" } else { "retried" }
    }

    /// The states that a filter means when it names none, or an error if it names one that cannot apply.
    pub fn states(self, asked: Option<State>) -> Result<Vec<State>> {
        match (self, asked) {
            (Self::Retry, None) => Ok(vec![State::Failed]),
            (Self::RetryNow, None) => Ok(vec![State::Failed, State::Pending]),
            (Self::RetryNow, Some(State::Pending)) => Ok(vec![State::Pending]),
            (Self::Cancel, None) => Ok(vec![State::Pending, State::Running]),
            (_, Some(state)) if state.is_final() != (self == Self::Cancel) => Ok(vec![state]),
            (Self::Retry, Some(State::Pending)) => Err(OpsError::Invalid(
                "pending jobs cannot be retried; a retry with `now` starts those that await their next attempt".to_owned(),
            )),
            (_, Some(state)) => Err(OpsError::Invalid(format!("{state} jobs cannot be {}", self.past_tense()))),
        }
    }

    fn filters(self, filter: &Filter) -> Result<impl Iterator<Item = Filter>> {
        let in_state = move |state| Filter {
            state: Some(state),
            awaits_retry: self == Self::RetryNow && state == State::Pending,
            ..filter.clone()
        };
        Ok(self.states(filter.state)?.into_iter().map(in_state))
    }
}

impl Ops {
    /// The jobs that a filter means for an action, oldest first. With a limit, the newest ones.
    pub async fn targets(
        &self,
        action: JobAction,
        filter: &Filter,
        limit: Option<usize>,
        dry_run: bool,
    ) -> Result<Targets> {
        // An inserted row has no keys until it is admitted, and a cancel by key must not miss it.
        if let Some(key) = filter.key.as_ref().filter(|_| action == JobAction::Cancel && !dry_run) {
            let types = key.types.iter().filter_map(|name| self.config.types.get(name).cloned());
            match self.store.admit_earlier_rows(&Vec::from_iter(types), |_| true).await {
                // A row that is stuck is no reason to leave the other jobs running.
                Err(StoreError::EarlierRowWaits(_)) => {}
                admitted => admitted?,
            }
        }
        let may_grow = action == JobAction::Cancel && filter.flow.is_some() && limit.is_none();
        let look_again_with = may_grow.then(|| filter.clone());
        let (mut ids, mut cut_short_before, limit) = (Vec::new(), None, limit.unwrap_or(u32::MAX as usize));
        for filter in action.filters(filter)? {
            let found = self.patient().matching(&filter, limit, SEARCH_FOR_A_CHANGE).await?;
            ids.extend(found.items);
            cut_short_before = cut_short_before.max(found.cut_short_before);
        }
        ids.retain(|id| Some(*id) >= cut_short_before);
        ids.sort_unstable();
        ids.dedup();
        let chosen = Chosen::ByFilter {
            states: action.states(filter.state)?,
            replacing_types: self.replacing_types(),
            shown_at: None,
        };
        Ok(Targets {
            ids: ids.split_off(ids.len().saturating_sub(limit)),
            chosen,
            cut_short_before,
            look_again_with,
        })
    }

    /// The jobs that a person was shown at `shown_at`, if they are still in one of `states`. With `rest_of`, the jobs
    /// that they have added to that flow since are meant too.
    pub async fn shown_targets(
        &self,
        ids: Vec<JobId>,
        states: Vec<State>,
        shown_at: Time,
        rest_of: Option<FlowId>,
    ) -> Result<Targets> {
        self.require_own_ids(&ids).await?;
        let in_flow =
            |flow| Filter { flow: Some(flow), scope: self.operator.scope.clone(), ..Filter::default() };
        Ok(Targets {
            ids,
            chosen: Chosen::ByFilter {
                states,
                replacing_types: self.replacing_types(),
                shown_at: Some(shown_at),
            },
            cut_short_before: None,
            look_again_with: rest_of.map(in_flow),
        })
    }

    fn replacing_types(&self) -> Vec<String> {
        self.config.types.values().filter(|it| it.replaces()).map(|it| it.name.clone()).collect()
    }

    /// `progress` gets the number handled so far.
    pub async fn apply(
        &self,
        action: JobAction,
        targets: &Targets,
        dry_run: bool,
        progress: impl Fn(usize),
    ) -> Result<ChangeReport> {
        let mut all = Changed::default();
        let applying = async {
            self.apply_in_batches(action, &targets.ids, &targets.chosen, dry_run, progress, &mut all).await?;
            match &targets.look_again_with {
                _ if dry_run => Ok(()),
                Some(filter) => self.cancel_newcomers(filter, targets, &mut all).await,
                None => self.retry_unblocked(action, targets, &mut all).await,
            }
        };
        let applied = applying.await;
        // The batches before a failure are done, and so belong in the audit trail.
        if !dry_run {
            let recorded = if action == JobAction::Cancel { AuditAction::Cancel } else { AuditAction::Retry };
            self.record_jobs(recorded, &all.done).await;
        }
        applied?;
        self.counted.forget();
        self.caches.forget_states();
        let (count, is_cancel) = (all.done.len(), action == JobAction::Cancel);
        Ok(ChangeReport {
            count,
            retried: (!is_cancel).then_some(count),
            cancelled: is_cancel.then_some(count),
            ids: all.done,
            refused: all.refused,
            dry_run,
            cut_short_before: targets.cut_short_before,
        })
    }

    /// A job that has been told to stop enqueues nothing, so this comes to an end.
    async fn cancel_newcomers(&self, filter: &Filter, targets: &Targets, all: &mut Changed) -> Result<()> {
        let mut seen = BTreeSet::from_iter(targets.ids.iter().copied());
        loop {
            let mut ids = self.targets(JobAction::Cancel, filter, None, false).await?.ids;
            ids.retain(|id| seen.insert(*id));
            if ids.is_empty() {
                return Ok(());
            }
            self.apply_in_batches(JobAction::Cancel, &ids, &targets.chosen, false, |_| (), all).await?;
        }
    }

    /// A job may wait for one with a higher id, which only a later batch has retried.
    async fn retry_unblocked(&self, action: JobAction, targets: &Targets, all: &mut Changed) -> Result<()> {
        let mut done_before = 0;
        while all.done.len() > done_before {
            done_before = all.done.len();
            let blocked = all.refused.extract_if(.., |it| matches!(it.cause, RefusalCause::BlockedBy(_)));
            let ids: Vec<JobId> = blocked.map(|refusal| refusal.id).collect();
            self.apply_in_batches(action, &ids, &targets.chosen, false, |_| (), all).await?;
        }
        Ok(())
    }

    /// In short transactions, so that nodes keep working.
    async fn apply_in_batches(
        &self,
        action: JobAction,
        ids: &[JobId],
        chosen: &Chosen,
        dry_run: bool,
        progress: impl Fn(usize),
        all: &mut Changed,
    ) -> Result<()> {
        for (index, batch) in ids.chunks(BULK_BATCH).enumerate() {
            all.add(match action {
                JobAction::Cancel => self.store.cancel(batch, chosen, dry_run).await?,
                retry => self.store.retry(batch, chosen, retry == JobAction::RetryNow, dry_run).await?,
            });
            progress(index * BULK_BATCH + batch.len());
        }
        Ok(())
    }

    pub async fn apply_to_one(&self, action: JobAction, id: JobId) -> Result<Job> {
        self.require_own_ids(&[id]).await?;
        match self.apply(action, &Targets::named(vec![id]), false, |_| ()).await?.refused.pop() {
            Some(refusal) => Err(OpsError::Refused(refusal.to_string())),
            None => self.job(id).await,
        }
    }
}
