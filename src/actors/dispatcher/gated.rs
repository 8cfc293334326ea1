//! Claims the jobs of a plan that have locks or limits: their Redis keys first, then their rows.

use super::state::Dispatcher;
use crate::actors::messages::{FreeRedisKeys, TakeRedisKeys};
use crate::actors::support::{Driven, in_background};
use crate::domain::cluster::Claimer;
use crate::domain::gate::{check::Candidate, grant::RedisGrant, lease::Holding, name::GateName};
use crate::domain::ids::{ClaimId, JobId};
use crate::domain::queue::{claim_plan::ClaimPlan, head::Head};
use crate::domain::uptime::Uptime;
use crate::store::{AnsweredCandidate, GatedClaim};
use actix::{Context, Recipient};
use std::collections::HashSet;

/// What is left to do of one plan. Each group that may start directly is a claim of its own, so that its jobs run
/// whatever becomes of the others. A last claim checks the gates of all that remain.
struct RestOfPlan {
    candidates: Vec<Candidate>,
    direct_groups: Vec<HashSet<JobId>>,
    runners_up: Vec<Candidate>,
    /// The heads of the candidates' own types, which wait so that their later jobs are not planned first.
    held_back: Vec<Head>,
    /// The freed lock keys whose next jobs the plan has looked for, and that no job has taken yet.
    handovers: Vec<GateName>,
}

pub fn claim(
    dispatcher: &mut Dispatcher,
    plan: ClaimPlan,
    handovers: Vec<GateName>,
    ctx: &mut Context<Dispatcher>,
) {
    let ClaimPlan { candidates, runners_up, next_heads, .. } = plan;
    let types: HashSet<&String> = candidates.iter().map(|candidate| &candidate.job_type.name).collect();
    let (held_back, others): (Vec<Head>, Vec<Head>) =
        next_heads.into_iter().partition(|head| types.contains(&head.job_type));
    dispatcher.queue.add_heads(others);
    let direct_groups = dispatcher.store.direct_groups(&candidates);
    go_on(dispatcher, RestOfPlan { candidates, direct_groups, runners_up, held_back, handovers }, ctx);
}

fn go_on(dispatcher: &mut Dispatcher, mut rest: RestOfPlan, ctx: &mut Context<Dispatcher>) {
    if rest.candidates.is_empty() || dispatcher.is_draining {
        dispatcher.queue.unpark_at(rest.handovers);
        return dispatcher.queue.add_heads(rest.held_back);
    }
    let (claim, began, group) = (ClaimId::random(), Uptime::now(), rest.direct_groups.pop());
    dispatcher.gated.is_busy = true;
    dispatcher.room.busy_slots += rest.candidates.len();
    for candidate in &rest.candidates {
        dispatcher.take_place(&candidate.job_type);
    }
    let (store, node, keeper) =
        (dispatcher.store.clone(), dispatcher.node.clone(), dispatcher.peers.take_keys.clone());
    let is_asked = |candidate: &&Candidate| group.as_ref().is_none_or(|ids| ids.contains(&candidate.id));
    let (asked, is_direct): (Vec<Candidate>, _) =
        (rest.candidates.iter().filter(is_asked).cloned().collect(), group.is_some());
    let claiming = async move {
        let (answered, unanswered) = ask_for_keys(&keeper, asked, claim).await;
        let claimer = Claimer { node: &node, claim };
        let result = match is_direct {
            _ if answered.is_empty() => Ok(GatedClaim::default()),
            true => store.start_directly(&answered, claimer).await,
            false => store.claim_gated(&answered, &rest.runners_up, claimer).await,
        };
        (result, answered, unanswered, rest)
    };
    in_background(ctx, claiming, move |dispatcher, (result, answered, unanswered, mut rest), ctx| {
        dispatcher.gated.is_busy = false;
        dispatcher.room.busy_slots -= rest.candidates.len();
        for candidate in &rest.candidates {
            dispatcher.give_back_place(&candidate.job_type);
        }
        dispatcher.gated.outage.note(&result);
        dispatcher.metrics.dispatcher.record(began, result.is_ok());
        if result.is_err() {
            dispatcher.unconfirmed.add(claim);
        }
        let is_last = !is_direct || result.is_err();
        let claimed = result.unwrap_or_default();
        dispatcher.gated.last_parked_a_job = claimed.parked > 0;
        dispatcher.metrics.dispatcher.jobs_parked.add(claimed.parked);
        dispatcher.peers.free_keys.do_send(FreeRedisKeys(unused_keys(&answered, &claimed, claim)));
        rest.take_in(&claimed, &unanswered, is_last);
        for fair_type in claimed.closed_types {
            dispatcher.queue.note_closed_gate(fair_type);
        }
        dispatcher.start_jobs(claimed.jobs, claim, began);
        go_on(dispatcher, rest, ctx);
        dispatcher.advance(ctx);
    });
}

impl RestOfPlan {
    fn take_in(&mut self, claimed: &GatedClaim, unanswered: &HashSet<JobId>, is_last: bool) {
        // A type waits for the next poll rather than spin if Redis did not answer for one of its jobs, a job that must
        // go first was passed over, or a gate is closed to all its jobs.
        let is_stuck = |Candidate { id, job_type, .. }: &&Candidate| {
            unanswered.contains(id)
                || claimed.closed_types.contains(&job_type.name)
                || (job_type.policy.one_at_a_time && claimed.passed_over.contains(id))
        };
        let stuck: HashSet<&String> =
            self.candidates.iter().filter(is_stuck).map(|it| &it.job_type.name).collect();
        self.held_back.retain(|head| !stuck.contains(&head.job_type));
        self.handovers.retain(|lock| !claimed.jobs.iter().any(|job| job.gates.contains(lock)));
        let started: HashSet<JobId> = claimed.jobs.iter().map(|job| job.id).collect();
        self.candidates.retain(|it| !is_last && !started.contains(&it.id) && !unanswered.contains(&it.id));
    }
}

/// Also returns the candidates for which Redis was needed and did not answer.
async fn ask_for_keys(
    keeper: &Recipient<TakeRedisKeys>,
    candidates: Vec<Candidate>,
    claim: ClaimId,
) -> (Vec<AnsweredCandidate>, HashSet<JobId>) {
    let holdings = candidates.iter().map(|candidate| candidate.holding(claim)).collect();
    let mut grants = keeper.send(TakeRedisKeys(holdings)).await.unwrap_or_default().into_iter();
    let (mut answered, mut unanswered) = (Vec::new(), HashSet::new());
    for candidate in candidates {
        match grants.next().flatten() {
            Some(grant) => answered.push(AnsweredCandidate { candidate, grant }),
            None => drop(unanswered.insert(candidate.id)),
        }
    }
    (answered, unanswered)
}

/// The keys that Redis granted to jobs which then did not start.
fn unused_keys(answered: &[AnsweredCandidate], claimed: &GatedClaim, claim: ClaimId) -> Vec<Holding> {
    let started: HashSet<JobId> = claimed.jobs.iter().map(|job| job.id).collect();
    let unused = answered
        .iter()
        .filter(|it| matches!(it.grant, RedisGrant::Granted(_)) && !started.contains(&it.candidate.id));
    unused.map(|it| it.candidate.holding(claim)).collect()
}
