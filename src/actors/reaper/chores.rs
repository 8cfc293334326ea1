//! The Reaper's chores, and when each is due.

use crate::actors::messages::{ReleaseLock, TakeLock};
use crate::domain::gate::grant::{LockAnswer, LockRequest};
use crate::domain::gate::{lease::Lease, name::GateName};
use crate::domain::job::overdue::WatchedType;
use crate::domain::{cluster::Identity, ids::Token, settings::Retention, time::Time, uptime::Uptime};
use crate::locks::{BackendError, Locks};
use crate::redis::Redis;
use crate::runner::presence::Proof;
use crate::store::{ExpiredHistory, ReaperStore, RecoveryNeeds};
use crate::telemetry::Metrics;
use actix::Recipient;
use std::{sync::Arc, time::Duration};

/// How often to look for nodes that died on this machine, and for types that have come under watch.
const LOOK_AROUND_EVERY: Duration = Duration::from_secs(3);
/// Pruning stops after this long in one round, so that recovery never waits long for it.
const PRUNE_FOR: Duration = Duration::from_millis(400);
/// The pause between rounds while work remains.
const SOON: Duration = Duration::from_millis(100);
/// The gap between Redis's clock and this host's is rounded to this, so that the same success always maps to
/// the same time on Redis's clock.
const CLOCK_GAP_STEP_MS: i64 = 30_000;

/// What the Reaper works with.
pub struct ReaperSetup {
    pub store: ReaperStore,
    pub locks: Locks,
    pub node: Arc<Identity>,
    /// Tells this host's database from the others', where hosts share only Redis.
    pub store_name: String,
    pub retention: Retention,
    pub take_lock: Recipient<TakeLock>,
    pub release_lock: Recipient<ReleaseLock>,
    pub metrics: Arc<Metrics>,
}

pub struct Chores {
    setup: ReaperSetup,
    next_look_around: Uptime,
    next_prune: Uptime,
    history_to_prune: Vec<ExpiredHistory>,
    may_have_idle_gates: bool,
    has_watched_types: bool,
}

impl Chores {
    pub fn new(setup: ReaperSetup) -> Self {
        Self {
            setup,
            next_look_around: Uptime::default(),
            next_prune: Uptime::default(),
            history_to_prune: Vec::new(),
            may_have_idle_gates: false,
            has_watched_types: false,
        }
    }

    /// Does one round, and returns the pause before the next.
    pub async fn run_round(&mut self) -> Result<Duration, BackendError> {
        let needs = self.setup.store.recovery_needs().await?;
        let began = Uptime::now();
        if !needs.has_expired_leases && self.history_to_prune.is_empty() && self.next_prune.has_passed() {
            self.plan_pruning().await?;
        }
        let has_work = needs.has_expired_leases || needs.has_late_jobs || self.has_pruning();
        let is_done = !has_work || self.work_under_lock(&needs).await?;
        self.setup.metrics.reaper.backlog.set(self.history_to_prune.len());

        let looks_around = self.next_look_around.has_passed();
        if looks_around {
            self.next_look_around = Uptime::now() + LOOK_AROUND_EVERY;
            self.recover_dead_neighbours().await?;
        }
        if looks_around || self.has_watched_types {
            self.raise_alerts(needs.now).await?;
        }
        // Leases end on whole seconds, so that is when there may be one to recover.
        let to_next_second = Time::from_seconds(needs.now.seconds() + 1).since(needs.now + began.elapsed());
        Ok(if is_done { to_next_second } else { to_next_second.min(SOON) })
    }

    async fn plan_pruning(&mut self) -> Result<(), BackendError> {
        let retention = self.setup.retention;
        self.history_to_prune = self.setup.store.expired_history(retention).await?;
        self.may_have_idle_gates = true;
        let pause = retention.succeeded.min(retention.failed) / 4;
        self.next_prune = Uptime::now() + pause.clamp(Duration::from_secs(1), Duration::from_secs(30));
        Ok(())
    }

    fn has_pruning(&self) -> bool {
        !self.history_to_prune.is_empty() || self.may_have_idle_gates
    }

    /// Returns whether all is done. It is not if another node's Reaper has the lock.
    async fn work_under_lock(&mut self, needs: &RecoveryNeeds) -> Result<bool, BackendError> {
        let request = LockRequest {
            lock: GateName::Reaper,
            token: Token::random(),
            node: self.setup.node.id,
            holder: self.setup.node.name.clone(),
            lease: Lease::SHORTEST,
        };
        let release = ReleaseLock { holding: request.holding(), linger: Duration::ZERO };
        // A send fails only if the LockKeeper has stopped, which ends the process.
        let Some(LockAnswer::Taken(_)) =
            self.setup.take_lock.send(TakeLock(request)).await.ok().transpose()?
        else {
            return Ok(false);
        };
        let worked = self.recover_and_prune(needs).await;
        self.setup.release_lock.send(release).await.ok().transpose()?;
        worked.map(|()| !self.has_pruning())
    }

    async fn recover_and_prune(&mut self, needs: &RecoveryNeeds) -> Result<(), BackendError> {
        let (store, metrics) = (&self.setup.store, &self.setup.metrics.reaper);
        while needs.has_expired_leases
            && let count @ 1.. = store.recover_expired().await?
        {
            metrics.jobs_recovered.add(count);
            tracing::warn!(count, "recovered jobs whose lease ran out");
        }
        while needs.has_late_jobs && store.skip_late_jobs().await? > 0 {}

        let until = Uptime::now() + PRUNE_FOR;
        while self.has_pruning() && !until.has_passed() {
            if self.may_have_idle_gates {
                store.prune_dead_nodes().await?;
                self.may_have_idle_gates = store.prune_gates().await?;
            }
            if let Some(history) = self.history_to_prune.last_mut() {
                metrics.jobs_pruned.add(store.prune(history).await?);
                self.history_to_prune.pop_if(|history| history.is_pruned());
            }
        }
        Ok(())
    }

    /// Recovers the nodes on this machine that died along with their sentinels, as they do under systemd.
    async fn recover_dead_neighbours(&self) -> Result<(), BackendError> {
        for node in self.setup.store.presences().await? {
            if let Some(proof) = serde_json::from_str::<Proof>(&node.presence).ok().filter(Proof::shows_death)
            {
                let count = self.setup.locks.recover(node.id).await?;
                proof.discard();
                self.setup.metrics.reaper.jobs_recovered.add(count);
                if count > 0 {
                    tracing::warn!(count, "recovered the jobs of a node that died on this machine");
                }
            }
        }
        Ok(())
    }

    async fn raise_alerts(&mut self, now: Time) -> Result<(), BackendError> {
        let watched_types = self.setup.store.watched_types().await?;
        self.has_watched_types = !watched_types.is_empty();
        for watched in watched_types {
            let mut must_alert = !watched.is_alerted && watched.is_overdue(now);
            if let Some(redis) = self.setup.locks.redis_alone() {
                must_alert = self.agree_with_other_hosts(redis, &watched, must_alert, now).await?;
            }
            if must_alert && self.setup.store.alert_overdue(&watched).await? {
                self.setup.metrics.reaper.overdue_alerts.add(1);
                tracing::warn!(r#type = watched.name, last_success = %watched.last_success, "a job type is overdue");
            }
        }
        Ok(())
    }

    /// Where hosts share only Redis, a success on any of them counts, and only one of them alerts.
    /// Returns whether this host is to.
    async fn agree_with_other_hosts(
        &self,
        redis: &Redis,
        watched: &WatchedType,
        is_overdue_here: bool,
        now: Time,
    ) -> Result<bool, BackendError> {
        let gap = redis.now().await?.0 - now.0;
        let gap = (gap + CLOCK_GAP_STEP_MS / 2).div_euclid(CLOCK_GAP_STEP_MS) * CLOCK_GAP_STEP_MS;
        let latest = redis.merge_success(&watched.name, Time(watched.last_success.0 + gap)).await?;
        let latest_here = Time(latest.0 - gap);
        if latest_here > watched.last_success {
            self.setup.store.note_success_elsewhere(&watched.name, latest_here).await?;
            return Ok(false);
        }
        Ok(is_overdue_here && redis.win_alert(&self.setup.store_name, &watched.name, latest).await?)
    }
}
