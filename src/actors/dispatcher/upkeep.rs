//! Finds work and moves it into the queue, one task at a time.

use super::state::Dispatcher;
use crate::actors::support::{Driven, in_background};
use crate::domain::{queue::index::Claimable, uptime::Uptime};
use crate::store::Result;
use actix::Context;
use std::time::Duration;

const MOST_TYPES_ADMITTED_AT_ONCE: usize = 32;

#[derive(Clone, Copy)]
enum Task {
    ReleaseUnconfirmed,
    Poll,
    Admit,
    Promote,
    Unpark,
}

const TASKS: [Task; 5] = [Task::ReleaseUnconfirmed, Task::Poll, Task::Admit, Task::Promote, Task::Unpark];

pub fn run_if_due(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    if dispatcher.upkeep.is_busy {
        return;
    }
    // All that are overdue count as due now, so that the turn decides among them.
    let now = Uptime::now();
    let earliest = now.max(dispatcher.upkeep.outage.retry_at());
    let in_turn = (0..TASKS.len()).map(|step| (dispatcher.upkeep.turn + step) % TASKS.len());
    let timed = in_turn.filter_map(|index| Some((due_at(dispatcher, TASKS[index])?.max(earliest), index)));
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
    }
}

/// `None` if there is nothing for the task to do.
fn due_at(dispatcher: &Dispatcher, task: Task) -> Option<Uptime> {
    let Dispatcher { upkeep, queue, clock, .. } = dispatcher;
    match task {
        Task::ReleaseUnconfirmed => dispatcher.unconfirmed.next_release(),
        _ if dispatcher.is_draining => None,
        Task::Poll => Some(upkeep.next_poll.unwrap_or_default().max(upkeep.earliest_poll)),
        Task::Admit => queue.has_rows_to_admit().then(Uptime::default),
        Task::Promote => queue.promotion_due().map(|due| clock.uptime_at(due)),
        Task::Unpark => queue.gate_due().map(|due| clock.uptime_at(due)),
    }
}

/// `then` gets the result, and the time at which the task began. The heads of a task that fails are dropped,
/// and the poll that follows finds them again.
fn run_task<T: 'static>(
    dispatcher: &mut Dispatcher,
    ctx: &mut Context<Dispatcher>,
    work: impl Future<Output = Result<T>> + 'static,
    then: impl FnOnce(&mut Dispatcher, T, Uptime) + 'static,
) {
    let began = Uptime::now();
    dispatcher.upkeep.is_busy = true;
    in_background(ctx, work, move |dispatcher, result, ctx| {
        dispatcher.upkeep.is_busy = false;
        dispatcher.upkeep.outage.note(&result);
        dispatcher.metrics.dispatcher.record(began, result.is_ok());
        match result {
            Ok(value) => then(dispatcher, value, began),
            Err(_) => dispatcher.ask_for_poll(),
        }
        dispatcher.advance(ctx);
    });
}

fn poll(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let store = dispatcher.store.clone();
    dispatcher.upkeep.next_poll = Some(Uptime::now() + dispatcher.upkeep.poll_interval);
    dispatcher.has_changed_queue = false;
    run_task(dispatcher, ctx, async move { store.poll().await }, |dispatcher, poll, began| {
        dispatcher.upkeep.earliest_poll = Uptime::now() + (began.elapsed() * 9).min(Duration::from_secs(1));
        dispatcher.clock.observe(poll.now, began);
        dispatcher.queue.set_paused(poll.paused);
        dispatcher.queue.add_heads(poll.heads);
        dispatcher.queue.note_gate_due(poll.gate_due);
        if !dispatcher.claiming.outage.is_on() {
            dispatcher.metrics.claiming.note();
        }
    });
}

fn admit(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let (store, heads) =
        (dispatcher.store.clone(), dispatcher.queue.take_to_admit(MOST_TYPES_ADMITTED_AT_ONCE));
    run_task(dispatcher, ctx, async move { store.admit(&heads).await }, |dispatcher, count, _| {
        dispatcher.has_changed_queue |= count > 0;
        dispatcher.metrics.dispatcher.jobs_admitted.add(count);
    });
}

fn promote(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let (store, head) = (dispatcher.store.clone(), dispatcher.queue.take_to_promote());
    let promoting = async move {
        match head {
            Some(head) => store.promote(&head).await,
            None => Ok(None),
        }
    };
    run_task(dispatcher, ctx, promoting, |dispatcher, next_head, _| dispatcher.queue.add_heads(next_head));
}

fn unpark(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let store = dispatcher.store.clone();
    dispatcher.queue.clear_gate_due();
    run_task(dispatcher, ctx, async move { store.unpark_due().await }, |dispatcher, next_due, _| {
        dispatcher.queue.note_gate_due(next_due);
    });
}

fn release_unconfirmed(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let (store, claims) = (dispatcher.store.clone(), dispatcher.unconfirmed.ids());
    let count = claims.len();
    run_task(
        dispatcher,
        ctx,
        async move { store.release_unstarted(&claims).await },
        move |dispatcher, _, began| {
            dispatcher.unconfirmed.released(count, began);
            // With nothing to save or claim, no claim will run and end the outage. So this write ends it.
            if dispatcher.unsaved.is_empty() && !dispatcher.queue.has_claimable(Claimable::All) {
                dispatcher.claiming.outage.succeeded();
            }
        },
    );
}
