//! Finds work and moves it into the queue, one task at a time.

use super::state::Dispatcher;
use super::tasks::{TASKS, Task};
use crate::actors::messages::JobsWait;
use crate::actors::support::{Driven, in_background};
use crate::domain::queue::{head::Head, head::TypedHead, index::Claimable};
use crate::domain::{gate::name::GateName, job::state::Stage, uptime::Uptime};
use crate::store::Result;
use actix::Context;
use std::time::Duration;

const MOST_TYPES_ADMITTED_AT_ONCE: usize = 32;
/// An inserted row that waits for longer is one of the node's troubles.
const ADMITTED_WITHIN: Duration = Duration::from_secs(10);
/// Each poll reports such a row again, and polls are at most a second apart.
const UNADMITTED_LASTS: Duration = Duration::from_secs(3);

pub fn run_if_due(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    if dispatcher.upkeep.is_busy {
        return;
    }
    // All that are overdue count as due now, so that the turn decides among them.
    let now = Uptime::now();
    let earliest = |index: usize| now.max(dispatcher.upkeep.outages[index].retry_at());
    let in_turn = (0..TASKS.len()).map(|step| (dispatcher.upkeep.turn + step) % TASKS.len());
    let timed =
        in_turn.filter_map(|index| Some((due_at(dispatcher, TASKS[index])?.max(earliest(index)), index)));
    let Some((due, index)) = timed.min_by_key(|(due, _)| *due) else { return };
    if due > now {
        return dispatcher.advance_at(due, ctx);
    }
    dispatcher.upkeep.turn = index + 1;
    match TASKS[index] {
        Task::ReleaseUnconfirmed => release_unconfirmed(dispatcher, ctx),
        Task::Poll => poll(dispatcher, ctx),
        Task::Admit => admit(dispatcher, ctx),
        Task::Promote => promote(dispatcher, ctx),
        Task::Unpark => unpark(dispatcher, ctx),
        Task::EndWaits => end_waits(dispatcher, ctx),
        Task::CountForWorker => count_for_worker(dispatcher, ctx),
    }
}

/// `None` if there is nothing for the task to do.
fn due_at(dispatcher: &Dispatcher, task: Task) -> Option<Uptime> {
    let Dispatcher { polling, queue, clock, .. } = dispatcher;
    match task {
        Task::ReleaseUnconfirmed => dispatcher.unconfirmed.next_release(),
        _ if dispatcher.is_draining => None,
        Task::Poll => Some(polling.due_at()),
        Task::Admit => queue.has_rows_to_admit().then(Uptime::default),
        Task::Promote => queue.promotion_due().map(|due| clock.uptime_at(due)),
        // Until it is loaded, the node may not be registered, and would take its own jobs for ones that no node can start.
        Task::Unpark => queue.gate_due().filter(|_| dispatcher.is_loaded).map(|due| clock.uptime_at(due)),
        Task::EndWaits => dispatcher.upkeep.end_waits_at,
        Task::CountForWorker => dispatcher.processes.needs_count().then(Uptime::default),
    }
}

/// `then` gets the result, and the time at which the task began. The heads of a task that fails are dropped,
/// and the poll that follows finds them again.
fn run_task<T: 'static>(
    task: Task,
    dispatcher: &mut Dispatcher,
    ctx: &mut Context<Dispatcher>,
    work: impl Future<Output = Result<T>> + 'static,
    then: impl FnOnce(&mut Dispatcher, T, Uptime) + 'static,
) {
    let began = Uptime::now();
    dispatcher.upkeep.is_busy = true;
    in_background(ctx, work, move |dispatcher, result, ctx| {
        dispatcher.upkeep.is_busy = false;
        dispatcher.upkeep.outages[task as usize].note(&result);
        dispatcher.metrics.dispatcher.record(began, result.is_ok());
        match result {
            Ok(value) => then(dispatcher, value, began),
            Err(_) => dispatcher.ask_for_poll(),
        }
        dispatcher.advance(ctx);
    });
}

fn poll(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let (store, types, known) =
        (dispatcher.store.clone(), dispatcher.queue.types(), dispatcher.polling.begin());
    dispatcher.has_changed_queue &= known.is_some();
    run_task(
        Task::Poll,
        dispatcher,
        ctx,
        async move { store.poll(&types, known).await },
        |dispatcher, poll, began| {
            dispatcher.polling.end(began, poll.scan.as_ref());
            dispatcher.clock.observe(poll.now, began);
            let has_resumed_a_type = dispatcher.queue.set_paused(poll.paused);
            report_held_gate(dispatcher, poll.held_gates.first());
            report_heavy_type(dispatcher);
            if let Some(scan) = poll.scan {
                watch_admission(dispatcher, &scan.heads);
                dispatcher.queue.add_heads(scan.heads);
            }
            if has_resumed_a_type {
                dispatcher.upkeep.note_new_startable_types();
            }
            if has_resumed_a_type || dispatcher.queue.has_work_at(poll.now) {
                dispatcher.polling.note_work();
            }
            dispatcher.queue.note_gate_due(poll.gate_due);
            dispatcher.room.publish(dispatcher.queue.has_claimable(Claimable::All));
            end_idle_outages(dispatcher);
            if !dispatcher.claiming.outage.is_on() && !dispatcher.gated.outage.is_on() {
                dispatcher.metrics.claiming.note();
            }
        },
    );
}

/// Admission passes over a locked row without an error, and such a row has no time by which `status` could judge it.
fn watch_admission(dispatcher: &mut Dispatcher, heads: &[Head]) {
    let inserted =
        heads.iter().filter(|head| head.stage == Stage::New && dispatcher.queue.defines(&head.job_type));
    let (oldest, seen) = (inserted.map(|head| head.rank.id).min(), dispatcher.upkeep.oldest_unadmitted);
    dispatcher.upkeep.oldest_unadmitted =
        seen.filter(|(id, _)| Some(*id) == oldest).or(oldest.map(|id| (id, Uptime::now())));
    if let Some((id, _)) =
        dispatcher.upkeep.oldest_unadmitted.filter(|(_, since)| since.elapsed() > ADMITTED_WITHIN)
    {
        let cause = format!("job {id} is passed over; another transaction may have locked its row");
        dispatcher.metrics.troubles.report_for(UNADMITTED_LASTS, "admit an inserted row", cause);
    }
}

fn report_held_gate(dispatcher: &Dispatcher, gate: Option<&GateName>) {
    let (troubles, activity) = (&dispatcher.metrics.troubles, "use a lock or limit");
    match gate {
        Some(gate) => troubles.report(
            activity,
            None,
            format_args!("another transaction has locked the row of {gate} in cron_locks"),
        ),
        None => troubles.clear(activity, None),
    }
}

fn report_heavy_type(dispatcher: &Dispatcher) {
    if let Some(cause) = dispatcher.short_types.why_payloads_hold_back() {
        dispatcher.room.report(&cause);
    }
}

/// An activity that has nothing left to do would never succeed, and so never end its outage.
fn end_idle_outages(dispatcher: &mut Dispatcher) {
    for task in [Task::Admit, Task::Promote, Task::Unpark, Task::CountForWorker] {
        if !due_at(dispatcher, task).is_some_and(Uptime::has_passed) {
            dispatcher.upkeep.outages[task as usize].forget();
        }
    }
    let is_claiming = dispatcher.claiming.is_busy || dispatcher.gated.is_busy;
    let (queue, room) = (&dispatcher.queue, &dispatcher.room);
    let would_claim = (queue.has_claimable(Claimable::All) && room.slots_to_fill() > 0)
        || (queue.has_alerts(Claimable::All) && room.slots_for_alerts() > 0);
    if !is_claiming && !would_claim && dispatcher.unsaved.is_empty() {
        dispatcher.claiming.outage.forget();
        dispatcher.gated.outage.forget();
    }
}

fn admit(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let (store, heads) =
        (dispatcher.store.clone(), dispatcher.queue.take_to_admit(MOST_TYPES_ADMITTED_AT_ONCE));
    let types: Vec<_> = heads.into_iter().map(|typed| typed.job_type).collect();
    run_task(
        Task::Admit,
        dispatcher,
        ctx,
        async move { store.admit(&types).await },
        |dispatcher, count, _| {
            dispatcher.has_changed_queue |= count > 0;
            dispatcher.metrics.dispatcher.jobs_admitted.add(count);
        },
    );
}

fn promote(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let (store, head) = (dispatcher.store.clone(), dispatcher.queue.take_to_promote());
    let promoting = async move {
        match head {
            Some(head) => store.promote(&head).await,
            None => Ok(None),
        }
    };
    run_task(Task::Promote, dispatcher, ctx, promoting, |dispatcher, next_head, _| {
        dispatcher.queue.add_heads(next_head)
    });
}

fn unpark(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let store = dispatcher.store.clone();
    let freed = dispatcher.queue.take_to_unpark();
    run_task(
        Task::Unpark,
        dispatcher,
        ctx,
        async move { store.unpark_due(&freed).await },
        |dispatcher, next_due, _| {
            dispatcher.queue.note_gate_due(next_due);
            dispatcher.queue.try_closed_gates_again();
            // A process that sends no wakes, such as `cronce lock`, may have unparked a job before the gate came due.
            dispatcher.polling.note_work();
        },
    );
}

fn end_waits(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let store = dispatcher.store.clone();
    run_task(
        Task::EndWaits,
        dispatcher,
        ctx,
        async move { store.end_waits_of_lock_keys().await },
        |dispatcher, (), began| {
            dispatcher.upkeep.end_waits_at.take_if(|at| *at <= began);
        },
    );
}

fn count_for_worker(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let (store, node) = (dispatcher.store.clone(), dispatcher.node.clone());
    let mut heads = dispatcher.processes.take_to_count();
    heads.sort_by_key(|typed| typed.head.rank);
    let Some(worker) = heads.first().and_then(|typed| typed.job_type.worker()).cloned() else { return };
    let most = worker.processes.min(dispatcher.node.concurrency);
    let counting = async move { Ok((store.count_at_heads(&heads, most, &node.host).await?, heads)) };
    run_task(Task::CountForWorker, dispatcher, ctx, counting, move |dispatcher, (counts, heads), _| {
        let with_jobs: Vec<_> = heads.into_iter().zip(&counts).filter(|(_, count)| **count > 0).collect();
        if let Some((first, _)) = with_jobs.first() {
            let (worker, job_type) = (worker.name.clone(), first.head.job_type.clone());
            let cap =
                |typed: &TypedHead| dispatcher.node.queue_concurrency.get(&typed.job_type.queue).copied();
            let within_caps =
                with_jobs.iter().map(|(typed, count)| cap(typed).unwrap_or(usize::MAX).min(**count));
            let count = most.min(within_caps.sum());
            dispatcher.peers.jobs_wait.do_send(JobsWait { worker, job_type, count });
        }
        for (typed, _) in with_jobs {
            dispatcher.processes.keep_waiting(typed);
        }
    });
}

fn release_unconfirmed(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let (store, claims) = (dispatcher.store.clone(), dispatcher.unconfirmed.ids());
    let count = claims.len();
    run_task(
        Task::ReleaseUnconfirmed,
        dispatcher,
        ctx,
        async move { store.release_unstarted(&claims).await },
        move |dispatcher, _, began| {
            dispatcher.unconfirmed.released(count, began);
        },
    );
}
