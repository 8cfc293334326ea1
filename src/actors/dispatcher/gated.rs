//! Claims the jobs of a plan that have locks or limits: their Redis keys first, then their rows.

use super::state::Dispatcher;
use crate::actors::messages::{FreeRedisKeys, TakeRedisKeys};
use crate::actors::support::{Driven, in_background};
use crate::domain::cluster::Claimer;
use crate::domain::gate::{check::Candidate, grant::RedisGrant, lease::Holding, name::GateName};
use crate::domain::ids::{ClaimId, JobId};
use crate::domain::queue::{claim_plan::ClaimPlan, head::Head};
use crate::domain::{job::job_type::JobType, uptime::Uptime};
use crate::store::{AnsweredCandidate, GatedClaim};
use actix::{Context, Recipient};
use std::{collections::HashSet, sync::Arc};

/// `handovers` are the freed lock keys whose next jobs the plan has looked for.
pub fn claim(
    dispatcher: &mut Dispatcher,
    plan: ClaimPlan,
    mut handovers: Vec<GateName>,
    ctx: &mut Context<Dispatcher>,
) {
    let ClaimPlan { candidates, runners_up, next_heads, .. } = plan;
    if candidates.is_empty() || dispatcher.is_draining {
        dispatcher.queue.unpark_at(handovers);
        return dispatcher.queue.add_heads(next_heads);
    }
    // The heads of the candidates' own types are held back, so that their later jobs are not planned first.
    let is_held_back =
        |head: &Head| candidates.iter().any(|candidate| candidate.job_type.name == head.job_type);
    let (held_back, others): (Vec<Head>, Vec<Head>) = next_heads.into_iter().partition(is_held_back);
    dispatcher.queue.add_heads(others);

    let (claim, began, slots) = (ClaimId::random(), Uptime::now(), candidates.len());
    dispatcher.gated.is_busy = true;
    dispatcher.room.busy_slots += slots;
    let (store, node, keeper) =
        (dispatcher.store.clone(), dispatcher.node.clone(), dispatcher.peers.take_keys.clone());
    let asked: Vec<_> =
        candidates.iter().map(|candidate| (candidate.id, candidate.job_type.clone())).collect();
    for (_, job_type) in &asked {
        dispatcher.take_place(job_type);
    }
    let claiming = async move {
        let answered = ask_for_keys(&keeper, candidates, claim).await;
        if answered.is_empty() {
            return (Ok(GatedClaim::default()), answered);
        }
        (store.claim_gated(&answered, &runners_up, Claimer { node: &node, claim }).await, answered)
    };
    in_background(ctx, claiming, move |dispatcher, (result, answered), ctx| {
        dispatcher.room.busy_slots -= slots;
        for (_, job_type) in &asked {
            dispatcher.give_back_place(job_type);
        }
        dispatcher.gated.outage.note(&result);
        dispatcher.metrics.dispatcher.record(began, result.is_ok());
        if result.is_err() {
            dispatcher.unconfirmed.add(claim);
        }
        let claimed = result.unwrap_or_default();
        dispatcher.gated.is_busy = false;
        dispatcher.gated.last_parked_a_job = claimed.parked > 0;
        dispatcher.metrics.dispatcher.jobs_parked.add(claimed.parked);
        dispatcher.peers.free_keys.do_send(FreeRedisKeys(unused_keys(&answered, &claimed, claim)));
        let stuck = stuck_types(&asked, &answered, &claimed);
        dispatcher.queue.add_heads(held_back.into_iter().filter(|head| !stuck.contains(&*head.job_type)));
        for fair_type in claimed.closed_types {
            dispatcher.queue.note_closed_gate(fair_type);
        }
        handovers.retain(|lock| !claimed.jobs.iter().any(|job| job.gates.contains(lock)));
        dispatcher.queue.unpark_at(handovers);
        dispatcher.start_jobs(claimed.jobs, claim, began);
        dispatcher.advance(ctx);
    });
}

/// Leaves out the candidates for which Redis was needed and did not answer.
async fn ask_for_keys(
    keeper: &Recipient<TakeRedisKeys>,
    candidates: Vec<Candidate>,
    claim: ClaimId,
) -> Vec<AnsweredCandidate> {
    let holdings = candidates.iter().map(|candidate| candidate.holding(claim)).collect();
    let grants = keeper.send(TakeRedisKeys(holdings)).await.unwrap_or_default();
    let answered = candidates.into_iter().zip(grants);
    answered.filter_map(|(candidate, grant)| Some(AnsweredCandidate { candidate, grant: grant? })).collect()
}

/// The types that wait for the next poll rather than spin: Redis did not answer for one of their jobs, a job
/// that must go first was passed over, or a gate is closed to all their jobs.
fn stuck_types<'a>(
    asked: &'a [(JobId, Arc<JobType>)],
    answered: &[AnsweredCandidate],
    claimed: &GatedClaim,
) -> HashSet<&'a str> {
    let answered: HashSet<JobId> = answered.iter().map(|it| it.candidate.id).collect();
    let is_stuck = |(id, job_type): &&(JobId, Arc<JobType>)| {
        !answered.contains(id)
            || claimed.closed_types.contains(&job_type.name)
            || (job_type.policy.one_at_a_time && claimed.passed_over.contains(id))
    };
    asked.iter().filter(is_stuck).map(|(_, job_type)| &*job_type.name).collect()
}

/// The keys that Redis granted to jobs which then did not start.
fn unused_keys(answered: &[AnsweredCandidate], claimed: &GatedClaim, claim: ClaimId) -> Vec<Holding> {
    let started: HashSet<JobId> = claimed.jobs.iter().map(|job| job.id).collect();
    let unused = answered
        .iter()
        .filter(|it| matches!(it.grant, RedisGrant::Granted(_)) && !started.contains(&it.candidate.id));
    unused.map(|it| it.candidate.holding(claim)).collect()
}
