//! The LockKeeper owns every lock and lease of this node: it acquires, renews and releases them, and says
//! when one is lost.

mod watchdog;

use super::messages::{Acquire, Forget, FreeKeys, Keep, LeaseNews, ReleaseLock, TakeLock};
use super::support::{Alarm, Driven, end_process, in_background};
use crate::domain::gate::Grant;
use crate::domain::ids::{Fence, Token};
use crate::domain::lease::{Holding, Uptime};
use crate::locks::{LockError, Locks, Taken};
use crate::telemetry::{Metrics, Outage};
use actix::prelude::*;
use std::{collections::HashMap, sync::Arc, time::Duration};
use watchdog::Held;

pub struct LockKeeper {
    locks: Locks,
    holder: Recipient<LeaseNews>,
    metrics: Arc<Metrics>,
    held: HashMap<Token, Held>,
    /// Redis keys to free, each with the time at which it expires anyway.
    unfreed: Vec<(Holding, Uptime)>,
    is_mending: bool,
    renewals_in_flight: usize,
    database: Outage,
    redis: Outage,
    alarm: Alarm,
}

impl LockKeeper {
    pub fn new(locks: Locks, holder: Recipient<LeaseNews>, metrics: Arc<Metrics>) -> Self {
        Self {
            locks,
            holder,
            metrics,
            held: HashMap::new(),
            unfreed: Vec::new(),
            is_mending: false,
            renewals_in_flight: 0,
            database: Outage::new("renew leases"),
            redis: Outage::new("hold locks in Redis"),
            alarm: Alarm::default(),
        }
    }

    fn keep(&mut self, holdings: Vec<Holding>, since: Uptime, ctx: &mut Context<Self>) {
        if let Some(lease) = holdings.iter().map(|holding| holding.lease).min() {
            self.advance_at(since + lease.renew_after(), ctx);
        }
        self.held.extend(
            holdings.into_iter().map(|holding| (holding.token, Held::new(holding, since, &self.locks))),
        );
        self.publish_gauges();
    }

    fn free_keys(&mut self, holdings: Vec<Holding>, ctx: &mut Context<Self>) {
        let in_redis = holdings.into_iter().filter(|holding| self.locks.redis_for(holding).is_some());
        self.unfreed.extend(in_redis.map(|holding| {
            let expiry = Uptime::now() + holding.lease.length();
            (holding, expiry)
        }));
        self.mend_redis(ctx);
    }

    /// Frees the keys that are owed. While Redis is away, the same call finds out when it is back.
    fn mend_redis(&mut self, ctx: &mut Context<Self>) {
        let is_needed = !self.is_mending && (!self.unfreed.is_empty() || self.redis.is_on());
        let Some(redis) = self.locks.redis.clone().filter(|_| is_needed) else { return };
        if !self.redis.retry_at().has_passed() {
            return self.advance_at(self.redis.retry_at(), ctx);
        }
        self.is_mending = true;
        let (node, mut owed) = (self.locks.node, std::mem::take(&mut self.unfreed));
        let holdings: Vec<Holding> = owed.iter().map(|(holding, _)| holding.clone()).collect();
        let began = Uptime::now();
        in_background(
            ctx,
            async move { redis.release(node, &holdings, Duration::ZERO).await },
            move |keeper, freed, ctx| {
                keeper.is_mending = false;
                keeper.redis.note(&freed);
                keeper.metrics.lock_keeper.record(began, freed.is_ok());
                owed.retain(|(_, expiry)| freed.is_err() && !expiry.has_passed());
                keeper.unfreed.extend(owed);
                keeper.mend_redis(ctx);
            },
        );
    }

    fn publish_gauges(&self) {
        self.metrics.lock_keeper.locks_held.set(self.held.len());
        self.metrics.lock_keeper.backlog.set(self.renewals_in_flight + self.unfreed.len());
    }
}

impl Actor for LockKeeper {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        end_process("LockKeeper");
    }
}

impl Driven for LockKeeper {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        self.watch(ctx);
        self.mend_redis(ctx);
        self.publish_gauges();
    }
}

impl Handler<Acquire> for LockKeeper {
    type Result = ResponseActFuture<Self, Vec<Grant>>;

    fn handle(&mut self, Acquire(holdings): Acquire, _: &mut Context<Self>) -> Self::Result {
        let needs_redis: Vec<bool> =
            holdings.iter().map(|holding| self.locks.redis_for(holding).is_some()).collect();
        let asked: Vec<Holding> =
            holdings.into_iter().zip(&needs_redis).filter(|it| *it.1).map(|it| it.0).collect();
        // While Redis is away nobody waits for it, so jobs that need no lock keep their slots.
        let redis = self.locks.redis.clone().filter(|_| !asked.is_empty() && !self.redis.is_on());
        let (node, is_alone, began) = (self.locks.node, self.locks.is_redis_alone(), Uptime::now());
        let asking = async move { Some((redis?.acquire(node, &asked, is_alone).await, asked)) };
        Box::pin(asking.into_actor(self).map(move |answer, keeper, ctx| {
            let mut grants = Vec::new().into_iter();
            if let Some((answer, asked)) = answer {
                keeper.redis.note(&answer);
                keeper.metrics.lock_keeper.record(began, answer.is_ok());
                match answer {
                    Ok(granted) => grants = granted.into_iter(),
                    // The request may have taken the keys, though no reply came.
                    Err(_) => keeper.free_keys(asked, ctx),
                }
            }
            let grant = |needs_redis| match needs_redis {
                true => grants.next().unwrap_or(Grant::Unknown),
                false => Grant::Granted(Fence::default()),
            };
            needs_redis.into_iter().map(grant).collect()
        }))
    }
}

impl Handler<Keep> for LockKeeper {
    type Result = ();

    fn handle(&mut self, Keep { holdings, since }: Keep, ctx: &mut Context<Self>) {
        self.keep(holdings, since, ctx);
    }
}

impl Handler<FreeKeys> for LockKeeper {
    type Result = ();

    fn handle(&mut self, FreeKeys(holdings): FreeKeys, ctx: &mut Context<Self>) {
        for holding in &holdings {
            self.held.get_mut(&holding.token).into_iter().for_each(Held::leave_redis);
        }
        self.free_keys(holdings, ctx);
    }
}

impl Handler<Forget> for LockKeeper {
    type Result = ();

    fn handle(&mut self, Forget(tokens): Forget, _: &mut Context<Self>) {
        for token in &tokens {
            self.held.remove(token);
        }
        self.publish_gauges();
    }
}

impl Handler<TakeLock> for LockKeeper {
    type Result = ResponseActFuture<Self, Result<Taken, LockError>>;

    fn handle(&mut self, TakeLock(request): TakeLock, _: &mut Context<Self>) -> Self::Result {
        let (locks, holding, since) = (self.locks.clone(), request.holding(), Uptime::now());
        Box::pin(async move { locks.take(&request).await }.into_actor(self).map(move |taken, keeper, ctx| {
            keeper.metrics.lock_keeper.record(since, taken.is_ok());
            if let Ok(Taken::Held(_)) = taken {
                keeper.keep(vec![holding], since, ctx);
            }
            taken
        }))
    }
}

impl Handler<ReleaseLock> for LockKeeper {
    type Result = ResponseFuture<Result<(), LockError>>;

    fn handle(
        &mut self,
        ReleaseLock { holding, linger }: ReleaseLock,
        _: &mut Context<Self>,
    ) -> Self::Result {
        self.held.remove(&holding.token);
        self.publish_gauges();
        let locks = self.locks.clone();
        Box::pin(async move { locks.release(&holding, linger).await })
    }
}
