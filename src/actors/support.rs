//! What every actor needs: work in the background, one timer, and callers that wait.

use super::messages::Done;
use crate::domain::lease::Uptime;
use actix::prelude::*;
use tokio::sync::oneshot;

/// Runs `work` beside the actor, whose mailbox and timers go on, and hands it the result.
pub fn in_background<A, T: 'static>(
    ctx: &mut Context<A>,
    work: impl Future<Output = T> + 'static,
    then: impl FnOnce(&mut A, T, &mut Context<A>) + 'static,
) where
    A: Actor<Context = Context<A>>,
{
    // A task of its own, because a context polls every one of its futures at each message.
    ctx.spawn(fut::wrap_future(actix::spawn(work)).map(|joined, actor, ctx| match joined {
        Ok(value) => then(actor, value, ctx),
        Err(_) => ctx.stop(),
    }));
}

/// A node without one of its actors would look alive and do nothing. Its guardians kill its jobs.
pub fn end_process(actor: &str) -> ! {
    tracing::error!(actor, "an actor has stopped, so the node exits");
    std::process::exit(1)
}

/// An actor that looks at its state after each event, and does whatever is due.
pub trait Driven: Actor<Context = Context<Self>> {
    fn alarm(&mut self) -> &mut Alarm;

    fn advance(&mut self, ctx: &mut Context<Self>);

    /// Has `advance` called at `at`, or sooner.
    fn advance_at(&mut self, at: Uptime, ctx: &mut Context<Self>) {
        if self.alarm().0.is_some_and(|(set, _)| set <= at) {
            return;
        }
        let handle = ctx.run_later(at.remaining(), |actor, ctx| {
            actor.alarm().0 = None;
            actor.advance(ctx);
        });
        if let Some((_, replaced)) = self.alarm().0.replace((at, handle)) {
            ctx.cancel_future(replaced);
        }
    }
}

#[derive(Default)]
pub struct Alarm(Option<(Uptime, SpawnHandle)>);

/// Callers that wait for the same thing.
#[derive(Default)]
pub struct Waiters(Vec<oneshot::Sender<Done>>);

impl Waiters {
    pub fn join(&mut self) -> ResponseFuture<Done> {
        let (sender, receiver) = oneshot::channel();
        self.0.push(sender);
        Box::pin(async { receiver.await.unwrap_or_else(|closed| Err(closed.to_string())) })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn answer(&mut self, done: Done) {
        // A caller may have stopped waiting.
        self.0.drain(..).for_each(|waiter| drop(waiter.send(done.clone())));
    }
}
