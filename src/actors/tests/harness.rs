//! Runs a test among actors, and lets it read the messages that they send.

use crate::testing::eventually;
use actix::prelude::*;
use std::mem::ManuallyDrop;
use tokio::sync::mpsc;

/// An actor that stops ends the whole process, and dropping its system would stop it. So the system is leaked.
pub fn with_actors(test: impl Future<Output = ()>) {
    ManuallyDrop::new(System::new()).block_on(test);
}

/// An actor also stops when its last address is dropped, so one is leaked.
pub fn start<A: Actor<Context = Context<A>>>(actor: A) -> Addr<A> {
    let address = actor.start();
    std::mem::forget(address.clone());
    address
}

/// Receives the messages of one type, in place of the actor that they are meant for.
pub struct Inbox<M>(mpsc::UnboundedReceiver<M>);

struct Forwarder<M>(mpsc::UnboundedSender<M>);

impl<M: 'static> Actor for Forwarder<M> {
    type Context = Context<Self>;
}

impl<M: Message<Result = ()> + 'static> Handler<M> for Forwarder<M> {
    type Result = ();

    fn handle(&mut self, message: M, _: &mut Context<Self>) {
        // A test need not keep an inbox that it does not read.
        let _ = self.0.send(message);
    }
}

pub fn inbox<M: Message<Result = ()> + Send + 'static>() -> (Recipient<M>, Inbox<M>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Forwarder(sender).start().recipient(), Inbox(receiver))
}

impl<M> Inbox<M> {
    pub async fn next(&mut self) -> M {
        eventually(&format!("{} arrives", std::any::type_name::<M>()), self.0.recv()).await.unwrap()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
