//! What every actor needs: work in the background, one timer, and callers that wait.

use super::messages::{Done, WorkError};
use crate::domain::uptime::Uptime;
use crate::telemetry::logging;
use actix::prelude::*;
use tokio::sync::oneshot;

/// Runs `work` beside the actor, and hands it the result. `ctx.wait` would freeze its mailbox and timers meanwhile.
pub fn in_background<A, T: 'static>(
    ctx: &mut Context<A>,
    work: impl Future<Output = T> + 'static,
    then: impl FnOnce(&mut A, T, &mut Context<A>) + 'static,
) where
    A: Actor<Context = Context<A>>,
{
    // The work gets a task of its own, because a context polls every one of its futures at each message.
    ctx.spawn(fut::wrap_future(actix::spawn(work)).map(|joined, actor, ctx| match joined {
        Ok(value) => then(actor, value, ctx),
        Err(_) => ctx.stop(),
    }));
}

/// actix lets one actor stop or panic alone, and the node would then look alive and do nothing. So the whole
/// process exits, and its guardians kill its jobs.
pub fn end_process(actor: &str) -> ! {
    tracing::error!(actor, "an actor has stopped, so the node exits");
    logging::flush_before_exit(1);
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

/// An actor's one timer, and when it is set for.
#[derive(Default)]
pub struct Alarm(Option<(Uptime, SpawnHandle)>);

/// Callers that wait for the same thing.
#[derive(Default)]
pub struct Waiters(Vec<oneshot::Sender<Done>>);

impl Waiters {
    pub fn join(&mut self) -> ResponseFuture<Done> {
        let (sender, receiver) = oneshot::channel();
        self.0.push(sender);
        Box::pin(async { receiver.await.unwrap_or(Err(WorkError::ActorStopped)) })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn answer(&mut self, done: Done) {
        for waiter in self.0.drain(..) {
            // A caller may have stopped waiting.
            let _ = waiter.send(done.clone());
        }
    }
}
