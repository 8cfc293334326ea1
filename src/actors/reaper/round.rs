//! One round of the Reaper's work.

use crate::actors::messages::{ReleaseLock, TakeLock};
use crate::domain::cluster::Identity;
use crate::domain::gate::GateName;
use crate::domain::lease::{Lease, Uptime};
use crate::domain::{ids::Token, settings::Retention, time::Time};
use crate::locks::{LockError, Locks, Taken};
use crate::runner::presence::Proof;
use crate::store::{Chores, Expired, LockRequest, Quiet, Store};
use crate::telemetry::Metrics;
use actix::Recipient;
use std::{sync::Arc, time::Duration};

const LOOK_AROUND_EVERY: Duration = Duration::from_secs(3);
/// Pruning stops after this long, so that recovery never waits for it.
const PRUNE_FOR: Duration = Duration::from_millis(400);
const SOON: Duration = Duration::from_millis(100);

/// What the Reaper works with.
pub struct ReaperSetup {
    pub store: Store,
    pub locks: Locks,
    pub node: Arc<Identity>,
    pub retention: Retention,
    pub take_lock: Recipient<TakeLock>,
    pub release_lock: Recipient<ReleaseLock>,
    pub metrics: Arc<Metrics>,
}

/// What one round leaves for the next.
pub struct Round {
    setup: ReaperSetup,
    next_look_around: Uptime,
    next_prune: Uptime,
    to_prune: Vec<Expired>,
    has_idle_gates: bool,
    watches_types: bool,
}

impl Round {
    pub fn new(setup: ReaperSetup) -> Self {
        let now = Uptime::now();
        Self {
            setup,
            next_look_around: now,
            next_prune: now,
            to_prune: Vec::new(),
            has_idle_gates: false,
            watches_types: false,
        }
    }

    /// Returns the pause before the next round.
    pub async fn run(&mut self) -> Result<Duration, LockError> {
        let (chores, began) = (self.setup.store.chores().await?, Uptime::now());
        if !chores.has_expired_leases && self.to_prune.is_empty() && self.next_prune.has_passed() {
            let shortest = self.setup.retention.succeeded.min(self.setup.retention.failed);
            (self.to_prune, self.has_idle_gates) =
                (self.setup.store.expired_history(self.setup.retention).await?, true);
            self.next_prune =
                Uptime::now() + (shortest / 4).clamp(Duration::from_secs(1), Duration::from_secs(30));
        }
        let has_work = chores.has_expired_leases || chores.has_late_jobs || self.has_pruning();
        let is_done = !has_work || self.work_under_lock(&chores).await?;
        self.setup.metrics.reaper.backlog.set(self.to_prune.len());
        let looks_around = self.next_look_around.has_passed();
        if looks_around {
            self.next_look_around = Uptime::now() + LOOK_AROUND_EVERY;
            self.recover_dead_neighbours().await?;
        }
        if looks_around || self.watches_types {
            self.raise_alerts(chores.now).await?;
        }
        // Leases end on whole seconds.
        let to_next_second = Time::from_seconds(chores.now.seconds() + 1).since(chores.now + began.elapsed());
        Ok(if is_done { to_next_second } else { to_next_second.min(SOON) })
    }

    fn has_pruning(&self) -> bool {
        !self.to_prune.is_empty() || self.has_idle_gates
    }

    /// Returns whether all is done.
    async fn work_under_lock(&mut self, chores: &Chores) -> Result<bool, LockError> {
        let (lock, holder) = (GateName::reaper(), self.setup.node.name.clone());
        let request = LockRequest {
            lock,
            token: Token::random(),
            node: self.setup.node.id,
            holder,
            lease: Lease::SHORTEST,
        };
        let holding = request.holding();
        let Some(Taken::Held(_)) = self.setup.take_lock.send(TakeLock(request)).await.ok().transpose()?
        else {
            return Ok(false);
        };
        let worked = self.work(chores).await;
        self.setup
            .release_lock
            .send(ReleaseLock { holding, linger: Duration::ZERO })
            .await
            .ok()
            .transpose()?;
        worked.map(|()| !self.has_pruning())
    }

    async fn work(&mut self, chores: &Chores) -> Result<(), LockError> {
        while chores.has_expired_leases
            && let count @ 1.. = self.setup.store.recover_expired().await?
        {
            self.setup.metrics.reaper.jobs_recovered.add(count);
            tracing::warn!(count, "recovered jobs whose lease ran out");
        }
        while chores.has_late_jobs && self.setup.store.skip_late_jobs().await? > 0 {}
        let until = Uptime::now() + PRUNE_FOR;
        while self.has_pruning() && !until.has_passed() {
            self.has_idle_gates = self.has_idle_gates && self.setup.store.prune_gates().await?;
            if let Some(expired) = self.to_prune.last_mut() {
                let (count, has_more) = self.setup.store.prune(expired).await?;
                self.setup.metrics.reaper.jobs_pruned.add(count);
                self.to_prune.pop_if(|_| !has_more);
            }
        }
        Ok(())
    }

    /// For a node on this machine that died along with its sentinel, as under systemd.
    async fn recover_dead_neighbours(&self) -> Result<(), LockError> {
        for (node, proof) in self.setup.store.presences().await? {
            if let Some(proof) = serde_json::from_str::<Proof>(&proof).ok().filter(Proof::shows_death) {
                let count = self.setup.locks.recover(node).await?;
                proof.discard();
                self.setup.metrics.reaper.jobs_recovered.add(count);
                if count > 0 {
                    tracing::warn!(count, "recovered the jobs of a node that died on this machine");
                }
            }
        }
        Ok(())
    }

    async fn raise_alerts(&mut self, now: Time) -> Result<(), LockError> {
        let watched = self.setup.store.quiet_types().await?;
        self.watches_types = !watched.is_empty();
        for quiet in watched {
            let is_due = !quiet.is_alerted && quiet.is_overdue(now);
            if self.is_ours_to_raise(&quiet, is_due, now).await?
                && self.setup.store.alert_overdue(&quiet).await?
            {
                self.setup.metrics.reaper.overdue_alerts.add(1);
                tracing::warn!(r#type = quiet.job_type, last_success = %quiet.since, "a job type is overdue");
            }
        }
        Ok(())
    }

    /// Where hosts share only Redis, a success on any of them counts, and one of them alerts.
    async fn is_ours_to_raise(&self, quiet: &Quiet, is_due: bool, now: Time) -> Result<bool, LockError> {
        let Some(redis) = self.setup.locks.redis.as_ref().filter(|_| self.setup.locks.is_redis_alone())
        else {
            return Ok(is_due);
        };
        // Coarse, so that the same success always maps to the same time on Redis's clock.
        let skew = (redis.now().await?.0 - now.0 + 15_000).div_euclid(30_000) * 30_000;
        let latest = redis.merge_success(&quiet.job_type, Time(quiet.since.0 + skew)).await?;
        if latest.0 - skew > quiet.since.0 {
            self.setup.store.note_success(&quiet.job_type, Time(latest.0 - skew)).await?;
            return Ok(false);
        }
        let me = format!("{}:{}", self.setup.node.host, self.setup.store.id());
        Ok(is_due && redis.win_alert(&me, &quiet.job_type, latest).await?)
    }
}
