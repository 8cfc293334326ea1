//! Finds work, and moves it into the queue: surveys, admissions, promotions, gates and refunds.

use super::Dispatcher;
use crate::actors::support::{Driven, in_background};
use crate::domain::{ids::ClaimId, lease::Uptime};
use crate::store::Result;
use crate::telemetry::Outage;
use actix::Context;
use std::time::Duration;

/// A claim that got no reply can still commit after its first refund, so that is repeated for a while.
const DOUBT_FOR: Duration = Duration::from_secs(30);
const REFUND_EVERY: Duration = Duration::from_secs(1);

pub struct Upkeep {
    pub outage: Outage,
    poll: Duration,
    is_busy: bool,
    next_survey: Uptime,
    /// Surveys may take a tenth of the time at most, however many are asked for.
    earliest_survey: Uptime,
    next_refund: Uptime,
    /// Which kind of work is looked at first, so that none starves the others.
    turn: usize,
}

pub struct Doubt {
    claim: ClaimId,
    first_refund: Option<Uptime>,
}

impl Upkeep {
    pub fn new(poll: Duration) -> Self {
        let outage = Outage::new("read the queue");
        let now = Uptime::now();
        Self {
            outage,
            poll,
            is_busy: false,
            next_survey: now,
            earliest_survey: now,
            next_refund: now,
            turn: 0,
        }
    }

    pub fn survey_now(&mut self) {
        self.next_survey = Uptime::default();
    }

    pub fn is_quiet(&self) -> bool {
        !self.is_busy && !self.outage.is_on() && self.next_survey != Uptime::default()
    }
}

type Chore = fn(&mut Dispatcher, &mut Context<Dispatcher>);

impl Dispatcher {
    pub(super) fn doubt(&mut self, claim: ClaimId) {
        self.doubts.push(Doubt { claim, first_refund: None });
        self.upkeep.next_refund = Uptime::default();
    }

    pub(super) fn has_fresh_doubts(&self) -> bool {
        self.doubts.last().is_some_and(|doubt| doubt.first_refund.is_none())
    }

    pub(super) fn keep_up(&mut self, ctx: &mut Context<Self>) {
        if self.upkeep.is_busy {
            return;
        }
        let (outlook, upkeep) = (&self.outlook, &self.upkeep);
        let chores: [(Option<Uptime>, Chore); 5] = [
            (self.doubts.first().map(|_| upkeep.next_refund), Self::refund),
            (Some(upkeep.next_survey.max(upkeep.earliest_survey)), Self::survey),
            (outlook.inserted.best().map(|_| Uptime::default()), Self::admit),
            (outlook.next_promotion().map(|at| outlook.clock.uptime_at(at)), Self::promote),
            (outlook.next_gate.map(|at| outlook.clock.uptime_at(at)), Self::wake_gates),
        ];
        let chores = &chores[..if self.is_draining { 1 } else { chores.len() }];
        let (now, retry_at) = (Uptime::now(), upkeep.outage.retry_at());
        let in_turn = (0..chores.len()).map(|step| (upkeep.turn + step) % chores.len());
        let timed = in_turn.filter_map(|index| Some((chores[index].0?.max(retry_at).max(now), index)));
        match timed.min_by_key(|(at, _)| *at) {
            Some((at, index)) if at <= now => {
                self.upkeep.turn = index + 1;
                chores[index].1(self, ctx);
            }
            Some((at, _)) => self.advance_at(at, ctx),
            None => {}
        }
    }

    /// What a failed chore knew is dropped; the next survey finds it again.
    fn chore<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = Result<T>> + 'static,
        then: impl FnOnce(&mut Self, T, Uptime) + 'static,
    ) {
        let began = Uptime::now();
        self.upkeep.is_busy = true;
        in_background(ctx, work, move |dispatcher, result, ctx| {
            dispatcher.upkeep.is_busy = false;
            dispatcher.upkeep.outage.note(&result);
            dispatcher.metrics.dispatcher.record(began, result.is_ok());
            match result {
                Ok(value) => then(dispatcher, value, began),
                Err(_) => dispatcher.upkeep.survey_now(),
            }
            dispatcher.advance(ctx);
        });
    }

    fn survey(&mut self, ctx: &mut Context<Self>) {
        let store = self.store.clone();
        (self.upkeep.next_survey, self.has_moved) = (Uptime::now() + self.upkeep.poll, false);
        self.chore(ctx, async move { store.survey().await }, |dispatcher, survey, began| {
            dispatcher.upkeep.earliest_survey =
                Uptime::now() + (began.elapsed() * 9).min(Duration::from_secs(1));
            let outlook = &mut dispatcher.outlook;
            outlook.clock.observe(survey.now, began);
            outlook.next_gate = outlook.next_gate.into_iter().chain(survey.next_gate).min();
            outlook.paused = survey.paused;
            outlook.offer(survey.heads);
            if !dispatcher.claiming.is_on() {
                dispatcher.metrics.claiming.note();
            }
        });
    }

    fn admit(&mut self, ctx: &mut Context<Self>) {
        let (store, heads, types) =
            (self.store.clone(), self.outlook.inserted.take(32), self.outlook.types.clone());
        self.chore(ctx, async move { store.admit(&heads, &types).await }, |dispatcher, count, _| {
            dispatcher.has_moved |= count > 0;
            dispatcher.metrics.dispatcher.jobs_admitted.add(count);
        });
    }

    fn promote(&mut self, ctx: &mut Context<Self>) {
        let (store, head, types) =
            (self.store.clone(), self.outlook.delayed.take(1).pop(), self.outlook.types.clone());
        let promoting = async move {
            match head.as_ref().and_then(|head| Some((head, types.get(&head.job_type)?))) {
                Some((head, job_type)) => store.promote(head, job_type).await,
                None => Ok(None),
            }
        };
        self.chore(ctx, promoting, |dispatcher, rest, _| dispatcher.outlook.offer(rest));
    }

    fn wake_gates(&mut self, ctx: &mut Context<Self>) {
        let store = self.store.clone();
        self.outlook.next_gate = None;
        self.chore(ctx, async move { store.wake_gates().await }, |dispatcher, next, _| {
            dispatcher.outlook.next_gate = dispatcher.outlook.next_gate.into_iter().chain(next).min();
        });
    }

    fn refund(&mut self, ctx: &mut Context<Self>) {
        let (store, count) = (self.store.clone(), self.doubts.len());
        let claims: Vec<ClaimId> = self.doubts.iter().map(|doubt| doubt.claim).collect();
        self.chore(ctx, async move { store.refund(&claims).await }, move |dispatcher, _, began| {
            dispatcher.doubts[..count]
                .iter_mut()
                .for_each(|doubt| doubt.first_refund = doubt.first_refund.or(Some(began)));
            dispatcher
                .doubts
                .retain(|doubt| doubt.first_refund.is_none_or(|first| first.elapsed() < DOUBT_FOR));
            if !dispatcher.has_fresh_doubts() {
                dispatcher.upkeep.next_refund = Uptime::now() + REFUND_EVERY;
            }
            // It is a write like a claim, and there may be no job left with which to try one.
            if dispatcher.reports.is_empty() && !dispatcher.outlook.has_claimable(true) {
                dispatcher.claiming.succeeded();
            }
        });
    }
}
