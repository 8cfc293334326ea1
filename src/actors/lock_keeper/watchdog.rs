//! Renews leases at a third of their length, and distrusts them early.

use super::LockKeeper;
use crate::actors::messages::LeaseNews;
use crate::actors::support::{Driven, in_background};
use crate::domain::ids::Token;
use crate::domain::lease::{Holding, Uptime};
use crate::locks::{LockError, Locks};
use actix::Context;
use std::{collections::HashSet, time::Duration};

const MOST_IN_FLIGHT: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Database,
    Redis,
}

#[derive(Clone, Copy)]
struct Renewal {
    /// When the last good one was sent. The store's copy of the lease began later.
    sent: Uptime,
    next_try: Uptime,
    /// Whether a try is still unanswered, or has failed.
    is_doubtful: bool,
}

pub struct Held {
    holding: Holding,
    sides: [Option<Renewal>; 2],
}

impl Held {
    pub fn new(holding: Holding, since: Uptime, locks: &Locks) -> Self {
        let renewal =
            Renewal { sent: since, next_try: since + holding.lease.renew_after(), is_doubtful: false };
        Self {
            sides: [locks.store.as_ref().map(|_| renewal), locks.redis_for(&holding).map(|_| renewal)],
            holding,
        }
    }

    pub fn leave_redis(&mut self) {
        self.sides[Side::Redis as usize] = None;
    }

    fn deadline(&self) -> Uptime {
        self.holding
            .lease
            .deadline(self.sides.iter().flatten().map(|renewal| renewal.sent).min().unwrap_or_default())
    }
}

impl LockKeeper {
    pub(super) fn watch(&mut self, ctx: &mut Context<Self>) {
        let now = Uptime::now();
        let expired: Vec<Token> =
            self.held.iter().filter(|(_, held)| held.deadline() <= now).map(|it| *it.0).collect();
        expired.into_iter().for_each(|token| self.lose(token));
        self.renew(Side::Database, now, ctx);
        self.renew(Side::Redis, now, ctx);
        let next_of = |held: &Held| {
            held.sides.iter().flatten().map(|it| it.next_try).fold(held.deadline(), Uptime::min)
        };
        if let Some(next) = self.held.values().map(next_of).min() {
            self.advance_at(next.max(now + Duration::from_millis(5)), ctx);
        }
    }

    /// A try that hangs is not waited for: the next goes out on a new connection.
    fn renew(&mut self, side: Side, now: Uptime, ctx: &mut Context<Self>) {
        let is_due = |held: &Held| held.sides[side as usize].is_some_and(|renewal| renewal.next_try <= now);
        if self.renewals_in_flight >= MOST_IN_FLIGHT || !self.held.values().any(is_due) {
            return;
        }
        let (mut holdings, mut is_repeat) = (Vec::new(), false);
        for Held { holding, sides } in self.held.values_mut() {
            // Those that are nearly due come along, so that one statement renews many.
            let soon = now + holding.lease.renew_after() / 2;
            if let Some(renewal) = sides[side as usize].as_mut().filter(|renewal| renewal.next_try <= soon) {
                is_repeat |= std::mem::replace(&mut renewal.is_doubtful, true);
                renewal.next_try = now + holding.lease.retry_after() * 2;
                holdings.push(holding.clone());
            }
        }
        self.renewals_in_flight += 1;
        let locks = self.locks.clone();
        let renewing = async move { (send(&locks, side, &holdings, is_repeat).await, holdings) };
        in_background(ctx, renewing, move |keeper, (lost, holdings), ctx| {
            keeper.renewals_in_flight -= 1;
            keeper.metrics.lock_keeper.record(now, lost.is_ok());
            if side == Side::Redis { &mut keeper.redis } else { &mut keeper.database }.note(&lost);
            keeper.renewed(side, now, holdings, lost.ok(), ctx);
            keeper.advance(ctx);
        });
    }

    fn renewed(
        &mut self,
        side: Side,
        sent: Uptime,
        holdings: Vec<Holding>,
        lost: Option<HashSet<Token>>,
        ctx: &mut Context<Self>,
    ) {
        let mut released = Vec::new();
        for holding in holdings {
            let (token, lease) = (holding.token, holding.lease);
            // A deadline that has passed stays passed: the guardian has acted on it.
            let held = self.held.get_mut(&token).filter(|held| !held.deadline().has_passed());
            let Some(renewal) = held.and_then(|held| held.sides[side as usize].as_mut()) else {
                released.extend(
                    (side == Side::Redis && holding.job.is_some() && !self.is_running(token))
                        .then_some(holding),
                );
                continue;
            };
            match &lost {
                None if renewal.is_doubtful => {
                    renewal.next_try = renewal.next_try.min(Uptime::now() + lease.retry_after())
                }
                None => {}
                Some(lost) if lost.contains(&token) => self.lose(token),
                Some(_) => {
                    let sent = sent.max(renewal.sent);
                    *renewal = Renewal { sent, next_try: sent + lease.renew_after(), is_doubtful: false };
                    self.metrics.lock_keeper.locks_renewed.add(1);
                    self.holder
                        .do_send(LeaseNews { token, deadline: self.held.get(&token).map(Held::deadline) });
                }
            }
        }
        // A renewal that crossed a release has taken the key back.
        self.free_keys(released, ctx);
    }

    /// Whether the holder may still be at work: its keys were not freed, and its lease was not lost.
    fn is_running(&self, token: Token) -> bool {
        self.held.get(&token).is_some_and(|held| held.sides[Side::Redis as usize].is_some())
    }

    fn lose(&mut self, token: Token) {
        if self.held.remove(&token).is_some() {
            self.metrics.lock_keeper.locks_lost.add(1);
            self.holder.do_send(LeaseNews { token, deadline: None });
        }
    }
}

async fn send(
    locks: &Locks,
    side: Side,
    holdings: &[Holding],
    is_repeat: bool,
) -> Result<HashSet<Token>, LockError> {
    match (side, &locks.store, &locks.redis) {
        (Side::Database, Some(store), _) => {
            let shortest = holdings.iter().map(|holding| holding.lease.length()).min().unwrap_or_default();
            let store = store.with_timeout((shortest / 2).min(Duration::from_secs(10)));
            Ok(if is_repeat { store.with_own_connections() } else { store }.renew(holdings).await?)
        }
        (Side::Redis, _, Some(redis)) => {
            let redis = if is_repeat { redis.with_own_connection() } else { redis.clone() };
            Ok(redis.renew(locks.node, holdings).await?.into_iter().collect())
        }
        _ => Ok(HashSet::new()),
    }
}
