//! Saves the waiting results and claims for the free slots, in one commit.

use super::Dispatcher;
use crate::actors::messages::Forget;
use crate::actors::support::{Driven, in_background};
use crate::domain::attempt::Report;
use crate::domain::{ids::ClaimId, lease::Uptime};
use crate::store::{Claimer, Exchanged, Plan, Result};
use actix::Context;
use std::time::Duration;

const MOST_AT_ONCE: usize = 1024;
/// Below this, a second commit costs more than the overlap gains.
const SPLIT_FROM: usize = 128;
const MOST_TYPES_AT_ONCE: usize = 32;
/// A busy node waits this long for more results, since a commit costs much the same for one as for many.
const LINGER: Duration = Duration::from_millis(4);

#[derive(Default)]
pub struct Exchange {
    pub is_busy: bool,
    last_ended: Uptime,
}

/// A wide node works in two halves, so that one runs while the database serves the other.
fn most_claimed(concurrency: usize) -> usize {
    if concurrency < SPLIT_FROM { concurrency } else { concurrency.div_ceil(2).min(MOST_AT_ONCE) }
}

impl Dispatcher {
    pub(super) fn exchange_if_due(&mut self, ctx: &mut Context<Self>) {
        if self.exchange.is_busy {
            return;
        }
        let with_gated = !self.gating.is_busy;
        let may_claim =
            !self.is_draining && !self.has_fresh_doubts() && self.outlook.has_claimable(with_gated);
        let slots = if may_claim {
            (self.node.concurrency - self.busy_slots).min(most_claimed(self.node.concurrency))
        } else {
            0
        };
        if slots == 0 && self.reports.is_empty() {
            return;
        }
        let is_small = self.busy_slots > self.reports.len().max(slots);
        let not_before = self.claiming.retry_at().max(if is_small {
            self.exchange.last_ended + LINGER
        } else {
            Uptime::default()
        });
        if !not_before.has_passed() {
            return self.advance_at(not_before, ctx);
        }
        // A few more heads than slots, since a head may be stale.
        let heads = self
            .outlook
            .take_claimable(if slots == 0 { 0 } else { (slots + 4).min(MOST_TYPES_AT_ONCE) }, with_gated);
        let reports: Vec<Report> = self.reports.drain(..self.reports.len().min(MOST_AT_ONCE)).collect();
        let (store, node, lookahead) = (self.store.clone(), self.node.clone(), self.gating.lookahead());
        let (claim, since) = (ClaimId::random(), Uptime::now());
        let round = async move {
            let exchanging = async {
                let plan = store.plan(&heads, slots, lookahead, &node.host).await?;
                if reports.is_empty() && plan.wants.is_empty() {
                    return Ok((plan, Exchanged::default()));
                }
                let exchanged = store.exchange(&reports, &plan.wants, Claimer { node: &node, claim }).await?;
                Ok((plan, exchanged))
            };
            (exchanging.await, reports, heads)
        };
        self.exchange.is_busy = true;
        self.busy_slots += slots;
        in_background(
            ctx,
            round,
            move |dispatcher, (result, reports, heads): (Result<(Plan, Exchanged)>, _, _), ctx| {
                dispatcher.exchange = Exchange { is_busy: false, last_ended: Uptime::now() };
                dispatcher.busy_slots -= slots;
                dispatcher.claiming.note(&result);
                dispatcher.metrics.dispatcher.record(since, result.is_ok());
                match result {
                    Ok((plan, exchanged)) => {
                        dispatcher.has_moved |= !reports.is_empty();
                        dispatcher
                            .peers
                            .forget
                            .do_send(Forget(reports.iter().map(|report| report.token).collect()));
                        dispatcher.outlook.offer(exchanged.rest);
                        dispatcher.start(exchanged.claimed, claim, since);
                        dispatcher.pass_gates(plan, ctx);
                    }
                    Err(_) => {
                        dispatcher.reports.extend(reports);
                        if !heads.is_empty() {
                            dispatcher.doubt(claim);
                        }
                        dispatcher.outlook.offer(heads.into_iter().map(|(head, _)| head));
                    }
                }
                dispatcher.advance(ctx);
            },
        );
    }
}
