//! The LockKeeper owns every lock and lease of this node: it takes, renews and releases them, and says
//! when one is lost.

mod watchdog;

use super::messages::{
    FreeRedisKeys, LeaseNews, ReleaseLock, StartRenewing, StopRenewing, TakeLock, TakeRedisKeys,
};
use super::support::{Alarm, Driven, end_process, in_background};
use crate::domain::gate::grant::{LockAnswer, RedisGrant};
use crate::domain::{gate::lease::Holding, ids::Token, uptime::Uptime};
use crate::locks::{BackendError, Locks};
use crate::store::NotRenewed;
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;
use watchdog::{Renewal, StoredIn, Watchdog};

const MOST_RENEWALS_IN_FLIGHT: usize = 16;
const LONGEST_RENEWAL: Duration = Duration::from_secs(10);
/// Keeps the actor from spinning while a renewal is due but too many are in flight.
const SHORTEST_SLEEP: Duration = Duration::from_millis(5);
/// How often Redis is tried while all is well, so that an outage is known before a job needs a lock.
const CHECK_REDIS_EVERY: Duration = Duration::from_secs(3);

pub struct LockKeeper {
    locks: Locks,
    holder: Recipient<LeaseNews>,
    metrics: Arc<Metrics>,
    watchdog: Watchdog,
    renewals_in_flight: usize,
    /// Redis keys that are still to be freed, each with the time at which it expires anyway.
    keys_to_free: Vec<(Holding, Uptime)>,
    is_freeing_keys: bool,
    /// `None` while a check is under way.
    next_redis_check: Option<Uptime>,
    database_outage: Outage,
    /// For the renewals that fail over a row of their own, while the others pass.
    row_outage: Outage,
    /// Any failure begins it. Only a check ends it, since Redis may serve some scripts and refuse others.
    redis_outage: Outage,
    /// Locks still work meanwhile, but a failover would go unnoticed.
    sentinel_outage: Outage,
    alarm: Alarm,
}

impl LockKeeper {
    pub fn new(locks: Locks, holder: Recipient<LeaseNews>, metrics: Arc<Metrics>) -> Self {
        Self {
            locks,
            holder,
            database_outage: Outage::new("renew leases", &metrics.troubles),
            row_outage: Outage::new("renew a lease", &metrics.troubles),
            redis_outage: Outage::new("hold locks in Redis", &metrics.troubles),
            sentinel_outage: Outage::new("ask Redis's Sentinels", &metrics.troubles),
            metrics,
            watchdog: Watchdog::default(),
            renewals_in_flight: 0,
            keys_to_free: Vec::new(),
            is_freeing_keys: false,
            next_redis_check: Some(Uptime::default()),
            alarm: Alarm::default(),
        }
    }

    fn start_renewing(&mut self, holdings: Vec<Holding>, since: Uptime, ctx: &mut Context<Self>) {
        if let Some(shortest) = holdings.iter().map(|holding| holding.lease).min() {
            self.advance_at(since + shortest.renew_after(), ctx);
        }
        for holding in holdings {
            let in_redis = self.locks.redis_for(&holding).is_some();
            self.watchdog.watch(holding, since, self.locks.store.is_some(), in_redis);
        }
        self.publish_state();
    }

    fn renew_if_due(&mut self, store: StoredIn, now: Uptime, ctx: &mut Context<Self>) {
        if self.renewals_in_flight >= MOST_RENEWALS_IN_FLIGHT {
            return;
        }
        let Some(renewal) = self.watchdog.begin_renewal(store, now) else { return };
        self.renewals_in_flight += 1;
        let locks = self.locks.clone();
        in_background(
            ctx,
            async move { (send(&locks, &renewal).await, renewal) },
            |keeper, (lost, renewal), ctx| {
                keeper.renewals_in_flight -= 1;
                keeper.metrics.lock_keeper.record(renewal.sent, lost.is_ok());
                match renewal.store {
                    StoredIn::Database => keeper.database_outage.note(&lost),
                    StoredIn::Redis => keeper.note_redis_call(&lost, ctx),
                }
                keeper.apply_renewal(renewal, lost.ok(), ctx);
                keeper.advance(ctx);
            },
        );
    }

    /// `answer` is `None` if the store gave none.
    fn apply_renewal(&mut self, renewal: Renewal, answer: Option<NotRenewed>, ctx: &mut Context<Self>) {
        let (now, mut to_free_again) = (Uptime::now(), Vec::new());
        for holding in &renewal.holdings {
            let token = holding.token;
            if !self.watchdog.has_copy(token, renewal.store) {
                // A Redis renewal makes a missing key anew. This key was freed while the renewal was under way,
                // so it may exist again and must be freed once more.
                if renewal.store == StoredIn::Redis && holding.job.is_some() {
                    to_free_again.push(holding.clone());
                }
                continue;
            }
            match &answer {
                Some(NotRenewed { lost, .. }) if lost.contains(&token) => self.lose(token),
                Some(NotRenewed { held_up, .. }) if held_up.contains(&token) => {
                    self.watchdog.held_up(token, now)
                }
                None => self.watchdog.failed(token, renewal.store, now),
                Some(_) => {
                    if let Some(deadline) = self.watchdog.renewed(token, &renewal, now) {
                        self.metrics.lock_keeper.locks_renewed.add(1);
                        self.holder.do_send(LeaseNews { token, deadline: Some(deadline) });
                    }
                }
            }
        }
        self.free_keys(to_free_again, ctx);
        // A busy row is often locked for a moment, so the first try that meets it is not worth a word.
        if renewal.is_repeat {
            self.report_held_up();
        }
    }

    fn report_held_up(&mut self) {
        if let Some(job) = self.watchdog.first_held_up_job() {
            let cause = "another transaction has locked a row of it, or the database refuses to change one";
            self.row_outage.failed(&format_args!("job {job} is stopped when its lease ends: {cause}"));
        }
    }

    fn lose(&mut self, token: Token) {
        if self.watchdog.forget(token) {
            self.metrics.lock_keeper.locks_lost.add(1);
            self.holder.do_send(LeaseNews { token, deadline: None });
        }
    }

    fn free_keys(&mut self, holdings: Vec<Holding>, ctx: &mut Context<Self>) {
        for holding in holdings {
            if self.locks.redis_for(&holding).is_some() {
                let expiry = Uptime::now() + holding.lease.length();
                self.keys_to_free.push((holding, expiry));
            }
        }
        self.free_keys_if_due(ctx);
    }

    fn note_redis_call<T>(&mut self, result: &Result<T, impl std::fmt::Display>, ctx: &mut Context<Self>) {
        if let Err(error) = result {
            self.redis_outage.failed(error);
            self.metrics.is_redis_up.store(false, Ordering::Relaxed);
            self.advance_at(self.redis_outage.retry_at(), ctx);
        }
    }

    fn check_redis_if_due(&mut self, ctx: &mut Context<Self>) {
        let (Some(redis), Some(planned)) = (self.locks.redis.clone(), self.next_redis_check) else { return };
        let due = if self.redis_outage.is_on() { self.redis_outage.retry_at() } else { planned };
        if !due.has_passed() {
            return self.advance_at(due, ctx);
        }
        self.next_redis_check = None;
        let node = self.locks.node;
        let checking = async move { (redis.follow_failover().await, redis.check(node).await) };
        in_background(ctx, checking, |keeper, (followed, checked), ctx| {
            keeper.sentinel_outage.note(&followed);
            keeper.next_redis_check = Some(Uptime::now() + CHECK_REDIS_EVERY);
            keeper.redis_outage.note(&checked);
            keeper.metrics.is_redis_up.store(checked.is_ok(), Ordering::Relaxed);
            keeper.advance(ctx);
        });
    }

    fn free_keys_if_due(&mut self, ctx: &mut Context<Self>) {
        let is_needed = !self.is_freeing_keys && !self.keys_to_free.is_empty();
        let Some(redis) = self.locks.redis.clone().filter(|_| is_needed) else { return };
        if !self.redis_outage.retry_at().has_passed() {
            return self.advance_at(self.redis_outage.retry_at(), ctx);
        }
        self.is_freeing_keys = true;
        let (node, began, keys) = (self.locks.node, Uptime::now(), std::mem::take(&mut self.keys_to_free));
        let holdings: Vec<Holding> = keys.iter().map(|(holding, _)| holding.clone()).collect();
        let freeing = async move { redis.release(node, &holdings, Duration::ZERO).await };
        in_background(ctx, freeing, move |keeper, freed, ctx| {
            keeper.is_freeing_keys = false;
            keeper.note_redis_call(&freed, ctx);
            keeper.metrics.lock_keeper.record(began, freed.is_ok());
            if freed.is_err() {
                keeper.keys_to_free.extend(keys.into_iter().filter(|(_, expiry)| !expiry.has_passed()));
            }
            keeper.free_keys_if_due(ctx);
        });
    }

    fn publish_state(&mut self) {
        // With no lease left, no renewal would ever end the outage.
        if self.watchdog.len() == 0 {
            self.database_outage.succeeded();
        }
        if self.row_outage.is_on() && self.watchdog.first_held_up_job().is_none() {
            self.row_outage.succeeded();
        }
        self.metrics.lock_keeper.locks_held.set(self.watchdog.len());
        self.metrics.lock_keeper.backlog.set(self.renewals_in_flight + self.keys_to_free.len());
    }
}

/// A repeat goes out on a new connection, since the old one may hang.
async fn send(locks: &Locks, renewal: &Renewal) -> Result<NotRenewed, BackendError> {
    let Renewal { holdings, is_repeat, .. } = renewal;
    match (renewal.store, &locks.store, &locks.redis) {
        (StoredIn::Database, Some(store), _) => {
            let shortest = holdings.iter().map(|holding| holding.lease.length()).min().unwrap_or_default();
            let store = store.with_timeout(LONGEST_RENEWAL.min(shortest / 2));
            let store = if *is_repeat { store.with_own_connections() } else { store };
            Ok(store.renew(holdings).await?)
        }
        (StoredIn::Redis, _, Some(redis)) => {
            let redis = if *is_repeat { redis.with_own_connection() } else { redis.clone() };
            Ok(NotRenewed {
                lost: redis.renew(locks.node, holdings).await?.into_iter().collect(),
                ..Default::default()
            })
        }
        _ => Ok(NotRenewed::default()),
    }
}

impl Actor for LockKeeper {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.advance(ctx);
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        end_process("LockKeeper");
    }
}

impl Driven for LockKeeper {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        let now = Uptime::now();
        for token in self.watchdog.expired(now) {
            self.lose(token);
        }
        self.renew_if_due(StoredIn::Database, now, ctx);
        self.renew_if_due(StoredIn::Redis, now, ctx);
        if let Some(due) = self.watchdog.next_due() {
            self.advance_at(due.max(now + SHORTEST_SLEEP), ctx);
        }
        self.free_keys_if_due(ctx);
        self.check_redis_if_due(ctx);
        self.publish_state();
    }
}

impl Handler<TakeRedisKeys> for LockKeeper {
    type Result = ResponseActFuture<Self, Vec<Option<RedisGrant>>>;

    fn handle(&mut self, TakeRedisKeys(mut holdings): TakeRedisKeys, _: &mut Context<Self>) -> Self::Result {
        let needs_redis: Vec<bool> =
            holdings.iter().map(|holding| self.locks.redis_for(holding).is_some()).collect();
        holdings.retain(|holding| self.locks.redis_for(holding).is_some());
        // While Redis is away it is not asked, so that jobs which need no lock do not wait for its timeouts.
        let redis = self.locks.redis.clone().filter(|_| !holdings.is_empty() && !self.redis_outage.is_on());
        let (node, draws_fences, began) =
            (self.locks.node, self.locks.redis_alone().is_some(), Uptime::now());
        let asking = async move { Some((redis?.acquire(node, &holdings, draws_fences).await, holdings)) };
        Box::pin(asking.into_actor(self).map(move |asked, keeper, ctx| {
            let mut grants = Vec::new().into_iter();
            if let Some((answer, holdings)) = asked {
                keeper.note_redis_call(&answer, ctx);
                keeper.metrics.lock_keeper.record(began, answer.is_ok());
                match answer {
                    Ok(answers) => grants = answers.into_iter(),
                    // The request may have taken the keys, though no reply came.
                    Err(_) => keeper.free_keys(holdings, ctx),
                }
            }
            let grant =
                |needs_redis| if needs_redis { grants.next() } else { Some(RedisGrant::Granted(None)) };
            needs_redis.into_iter().map(grant).collect()
        }))
    }
}

impl Handler<FreeRedisKeys> for LockKeeper {
    type Result = ();

    fn handle(&mut self, FreeRedisKeys(holdings): FreeRedisKeys, ctx: &mut Context<Self>) {
        for holding in &holdings {
            self.watchdog.forget_redis_copy(holding.token);
        }
        self.free_keys(holdings, ctx);
    }
}

impl Handler<StartRenewing> for LockKeeper {
    type Result = ();

    fn handle(&mut self, StartRenewing { holdings, since }: StartRenewing, ctx: &mut Context<Self>) {
        self.start_renewing(holdings, since, ctx);
    }
}

impl Handler<StopRenewing> for LockKeeper {
    type Result = ();

    fn handle(&mut self, StopRenewing(tokens): StopRenewing, _: &mut Context<Self>) {
        for token in tokens {
            self.watchdog.forget(token);
        }
        self.publish_state();
    }
}

impl Handler<TakeLock> for LockKeeper {
    type Result = ResponseActFuture<Self, Result<LockAnswer, BackendError>>;

    fn handle(&mut self, TakeLock(request): TakeLock, _: &mut Context<Self>) -> Self::Result {
        let (locks, holding, since) = (self.locks.clone(), request.holding(), Uptime::now());
        Box::pin(async move { locks.take(&request).await }.into_actor(self).map(
            move |answer, keeper, ctx| {
                keeper.metrics.lock_keeper.record(since, answer.is_ok());
                if let Ok(LockAnswer::Taken(_)) = answer {
                    keeper.start_renewing(vec![holding], since, ctx);
                }
                answer
            },
        ))
    }
}

impl Handler<ReleaseLock> for LockKeeper {
    type Result = ResponseFuture<Result<(), BackendError>>;

    fn handle(
        &mut self,
        ReleaseLock { holding, linger }: ReleaseLock,
        _: &mut Context<Self>,
    ) -> Self::Result {
        self.watchdog.forget(holding.token);
        self.publish_state();
        let locks = self.locks.clone();
        Box::pin(async move { locks.release(&holding, linger).await })
    }
}
