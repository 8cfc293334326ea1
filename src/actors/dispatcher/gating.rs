//! Claims jobs that have locks or limits: Redis first, then the database. Plain jobs do not wait for it.

use super::Dispatcher;
use crate::actors::messages::{Acquire, FreeKeys};
use crate::actors::support::{Driven, in_background};
use crate::domain::gate::Grant;
use crate::domain::ids::{ClaimId, Token};
use crate::domain::lease::{Holding, Uptime};
use crate::store::{Bid, Candidate, Claimer, Passed, Plan};
use actix::Context;
use std::collections::HashSet;

#[derive(Default)]
pub struct Gating {
    pub is_busy: bool,
    met_closed_gate: bool,
}

impl Gating {
    /// Behind a job that was parked there may be a crowd.
    pub fn lookahead(&self) -> usize {
        if self.met_closed_gate { 256 } else { 0 }
    }
}

impl Dispatcher {
    pub(super) fn pass_gates(&mut self, plan: Plan, ctx: &mut Context<Self>) {
        let Plan { candidates, followers, rest, .. } = plan;
        if candidates.is_empty() || self.is_draining {
            return self.outlook.offer(rest);
        }
        let (own, others): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|head| candidates.iter().any(|it| it.job_type.name == head.job_type));
        self.outlook.offer(others);
        let (store, node, keeper) = (self.store.clone(), self.node.clone(), self.peers.acquire.clone());
        let (claim, since, slots) = (ClaimId::random(), Uptime::now(), candidates.len());
        let holding =
            move |it: &Candidate| Holding::of_job(it.id, claim.token(it.id), &it.gates, it.job_type.lease);
        let round = async move {
            let grants =
                keeper.send(Acquire(candidates.iter().map(holding).collect())).await.unwrap_or_default();
            let bids = candidates.into_iter().zip(grants).map(|(candidate, grant)| Bid { candidate, grant });
            let bids: Vec<Bid> = bids.filter(|bid| bid.grant != Grant::Unknown).collect();
            if bids.is_empty() {
                return (Ok(Passed::default()), bids);
            }
            (store.claim_gated(&bids, &followers, Claimer { node: &node, claim }).await, bids)
        };
        self.gating.is_busy = true;
        self.busy_slots += slots;
        in_background(ctx, round, move |dispatcher, (result, bids), ctx| {
            dispatcher.busy_slots -= slots;
            dispatcher.claiming.note(&result);
            dispatcher.metrics.dispatcher.record(since, result.is_ok());
            if result.is_err() {
                dispatcher.doubt(claim);
            }
            let Passed { claimed, parked } = result.unwrap_or_default();
            dispatcher.gating = Gating { is_busy: false, met_closed_gate: parked > 0 };
            dispatcher.metrics.dispatcher.jobs_parked.add(parked);
            let started: HashSet<Token> = claimed.iter().map(|job| job.token).collect();
            let granted = bids
                .iter()
                .filter(|bid| matches!(bid.grant, Grant::Granted(_)))
                .map(|bid| holding(&bid.candidate));
            dispatcher
                .peers
                .free_keys
                .do_send(FreeKeys(granted.filter(|it| !started.contains(&it.token)).collect()));
            // If Redis did not answer, these types wait for the next survey.
            if bids.len() == slots {
                dispatcher.outlook.offer(own);
            }
            dispatcher.start(claimed, claim, since);
            dispatcher.advance(ctx);
        });
    }
}
