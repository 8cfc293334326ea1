//! Saves the waiting results and claims plain jobs for the free slots, in one commit.

use super::gated;
use super::room::fitting_results;
use super::state::Dispatcher;
use crate::actors::messages::StopRenewing;
use crate::actors::support::{Driven, in_background};
use crate::domain::cluster::{Claimer, Identity};
use crate::domain::job::attempt::FinishedAttempt;
use crate::domain::queue::claim_plan::{ClaimPlan, MOST_HEADS_READ_APART, Vacancies};
use crate::domain::queue::{head::TypedHead, index::Claimable};
use crate::domain::{gate::name::GateName, ids::ClaimId, uptime::Uptime};
use crate::store::{Claimed, DispatcherStore, Result, StoreError};
use actix::Context;
use std::time::Duration;

/// A head may turn out to be stale, so a claim takes this many more heads than it has slots.
const SPARE_HEADS: usize = 4;
/// A busy node waits this long for more results, since a commit costs much the same for one as for many.
const WAIT_FOR_MORE_RESULTS: Duration = Duration::from_millis(4);
/// A commit for this many jobs waits for no more.
const WORTH_A_COMMIT: usize = 32;
/// After a job was parked, more may be queued for the same gate. This many are then read and parked with it.
const RUNNERS_UP_AFTER_PARKING: usize = 256;

/// What one commit is to save and claim.
struct Batch {
    results: Vec<FinishedAttempt>,
    heads: Vec<TypedHead>,
    /// The freed lock keys whose next jobs it tries to start.
    handovers: Vec<GateName>,
    vacancies: Vacancies,
    runners_up: usize,
    is_wary: bool,
    claim: ClaimId,
    began: Uptime,
}

pub fn run_if_due(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    if dispatcher.claiming.is_busy {
        return;
    }
    pass_on_unparked(dispatcher);
    dispatcher.queue.add_heads(dispatcher.short_types.take_freed());
    dispatcher.queue.add_heads(dispatcher.processes.take_freed());
    dispatcher.queue.add_heads(dispatcher.queue_caps.take_freed());
    let which = if dispatcher.gated.is_busy || !dispatcher.gated.outage.retry_at().has_passed() {
        Claimable::PlainOnly
    } else {
        Claimable::All
    };
    let alert_slots = slots_for_alerts(dispatcher, which);
    let slots = if alert_slots > 0 { alert_slots } else { slots_to_fill(dispatcher, which) };
    if slots == 0 && which == Claimable::All {
        dispatcher.queue.give_up_handovers();
    }
    if slots == 0 && dispatcher.unsaved.is_empty() {
        return;
    }
    let not_before = earliest_commit(dispatcher, slots);
    if !not_before.has_passed() {
        return dispatcher.advance_at(not_before, ctx);
    }

    let head_count = if slots == 0 { 0 } else { slots + SPARE_HEADS };
    let mut heads = match alert_slots {
        0 => dispatcher.queue.take_claimable(head_count, which),
        _ => dispatcher.queue.take_alerts(head_count, which),
    };
    dispatcher.queue_caps.hold_back(&mut heads);
    dispatcher.processes.hold_back(&mut heads);
    if alert_slots == 0 && which == Claimable::All && heads.len() <= MOST_HEADS_READ_APART {
        heads.extend(dispatcher.queue.take_handovers(head_count.min(MOST_HEADS_READ_APART)));
    }
    let handovers = heads.iter().filter_map(|typed| typed.freed_lock.clone()).collect();
    if heads.is_empty() && dispatcher.unsaved.is_empty() {
        // These heads all wait for their queue or a worker's process, but there may be others behind them.
        return run_if_due(dispatcher, ctx);
    }
    let slots = slots.min(dispatcher.short_types.hold_back(&mut heads));
    let is_wary = dispatcher.claiming.is_wary && slots > 0;
    let result_count = if is_wary { 0 } else { fitting_results(&dispatcher.unsaved) };
    let batch = Batch {
        results: dispatcher.unsaved.drain(..result_count).collect(),
        heads,
        handovers,
        vacancies: dispatcher.vacancies(slots),
        runners_up: if dispatcher.gated.last_parked_a_job { RUNNERS_UP_AFTER_PARKING } else { 0 },
        is_wary,
        claim: ClaimId::random(),
        began: Uptime::now(),
    };
    dispatcher.claiming.is_busy = true;
    dispatcher.room.busy_slots += slots;
    let (store, node) = (dispatcher.store.clone(), dispatcher.node.clone());
    let committing = async move { (commit(&store, &node, &batch).await, batch) };
    in_background(ctx, committing, |dispatcher, (result, batch), ctx| {
        apply_commit(dispatcher, batch, result, ctx);
        dispatcher.advance(ctx);
    });
}

/// Tells the other nodes of the jobs that this one has unparked, unless it has room for them. No claim may be reserving
/// the free slots.
fn pass_on_unparked(dispatcher: &mut Dispatcher) {
    if dispatcher.gated.unparked.is_empty() {
        return;
    }
    let is_able = may_claim(dispatcher) && !dispatcher.gated.outage.is_on();
    let mut vacancies = dispatcher.vacancies(if is_able { dispatcher.room.slots_to_fill() } else { 0 });
    let mut heads = std::mem::take(&mut dispatcher.gated.unparked);
    heads.retain(|head| {
        !dispatcher.queue.claimable_type(&head.job_type).is_some_and(|it| vacancies.fill_one(it))
    });
    dispatcher.store.announce(heads);
}

fn may_claim(dispatcher: &Dispatcher) -> bool {
    !dispatcher.is_draining && !dispatcher.unconfirmed.has_unreleased()
}

fn slots_to_fill(dispatcher: &Dispatcher, which: Claimable) -> usize {
    if may_claim(dispatcher) && dispatcher.queue.has_claimable(which) {
        dispatcher.room.slots_to_fill()
    } else {
        0
    }
}

/// Alerts go ahead of other jobs, in a claim of their own.
fn slots_for_alerts(dispatcher: &Dispatcher, which: Claimable) -> usize {
    if may_claim(dispatcher) && dispatcher.queue.has_alerts(which) {
        dispatcher.room.slots_for_alerts()
    } else {
        0
    }
}

fn earliest_commit(dispatcher: &Dispatcher, slots: usize) -> Uptime {
    let Dispatcher { claiming, unsaved, room, .. } = dispatcher;
    let expects_more_results = unsaved.len().max(slots) < room.busy_slots.min(WORTH_A_COMMIT);
    // Jobs that are quicker than a commit would split a worker's processes in two halves, each of which idles through
    // the other's commit. It is faster to wait for all of them.
    let quick = (2 * claiming.last_took).min(WAIT_FOR_MORE_RESULTS);
    let expects_quick_workers = !claiming.on_workers.is_empty()
        && !unsaved.is_empty()
        && unsaved.iter().all(|attempt| attempt.took < quick);
    let wait = match (expects_more_results, expects_quick_workers) {
        (true, _) => WAIT_FOR_MORE_RESULTS,
        (false, true) => quick,
        (false, false) => Duration::ZERO,
    };
    claiming.outage.retry_at().max(claiming.last_ended + wait)
}

async fn commit(store: &DispatcherStore, node: &Identity, batch: &Batch) -> Result<(ClaimPlan, Claimed)> {
    let plan = store.plan(&batch.heads, &batch.vacancies, batch.runners_up, &node.host).await?;
    if batch.results.is_empty() && plan.plain.is_empty() {
        return Ok((plan, Claimed::default()));
    }
    let claimer = Claimer { node, claim: batch.claim };
    let claimed = match batch.is_wary {
        true => store.claim_apart(&plan.plain, claimer).await?,
        false => store.complete_and_claim(&batch.results, &plan.plain, claimer).await?,
    };
    Ok((plan, claimed))
}

fn apply_commit(
    dispatcher: &mut Dispatcher,
    batch: Batch,
    result: Result<(ClaimPlan, Claimed)>,
    ctx: &mut Context<Dispatcher>,
) {
    dispatcher.polling.note_work();
    dispatcher.claiming.is_busy = false;
    dispatcher.claiming.last_ended = Uptime::now();
    dispatcher.claiming.last_took = batch.began.elapsed();
    // Such a failure is reported by whichever of the next steps finds its row.
    let concerns_rows = result.as_ref().is_err_and(StoreError::concerns_rows);
    if !concerns_rows || batch.is_wary {
        dispatcher.claiming.outage.note(&result);
    }
    dispatcher.claiming.is_wary = concerns_rows && !batch.heads.is_empty() && !batch.is_wary;
    dispatcher.room.busy_slots -= batch.vacancies.slots;
    dispatcher.metrics.dispatcher.record(batch.began, result.is_ok());
    match result {
        Ok((plan, claimed)) => {
            dispatcher.has_changed_queue |= !batch.results.is_empty();
            // A worker's job often inserts the next one by SQL, as in a Laravel chain, and no wake tells of that.
            if claimed.jobs.is_empty() && batch.results.iter().any(|it| it.job.job_type.worker().is_some()) {
                dispatcher.ask_for_poll();
            }
            // Such a job may have made room under a limit at which the others of its type wait unparked.
            for attempt in
                batch.results.iter().filter(|it| it.job.job_type.policy.is_fair && !it.job.gates.is_empty())
            {
                dispatcher.queue.try_fair_type_again(attempt.job.job_type.name.clone());
            }
            let saved = batch.results.iter().map(|attempt| attempt.job.token).collect();
            dispatcher.peers.stop_renewing.do_send(StopRenewing(saved));
            dispatcher.queue.add_heads(claimed.next_heads);
            for (lock, holders_type) in claimed.freed {
                dispatcher.queue.note_freed(lock, &holders_type);
            }
            let on_workers = claimed.jobs.iter().filter(|job| job.job_type.worker().is_some());
            dispatcher.claiming.on_workers = on_workers.map(|job| job.token).collect();
            dispatcher.start_jobs(claimed.jobs, batch.claim, batch.began);
            gated::claim(dispatcher, plan, batch.handovers, ctx);
        }
        Err(_) => {
            if concerns_rows {
                dispatcher.short_types.note_unsaved(&batch.results);
                dispatcher.apart.results.extend(batch.results);
            } else {
                dispatcher.unsaved.extend(batch.results);
            }
            if !batch.heads.is_empty() {
                dispatcher.unconfirmed.add(batch.claim);
            }
            dispatcher.queue.unpark_at(batch.handovers);
            dispatcher.queue.add_heads(batch.heads.into_iter().map(|typed| typed.head));
        }
    }
}
