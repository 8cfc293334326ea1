//! Starts the five actors and connects them.

use super::Backend;
use crate::actors::messages::Woken;
use crate::actors::{Dispatcher, DispatcherPeers, LockKeeper, Reaper, ReaperSetup, Scheduler, Worker};
use crate::domain::settings::Retention;
use crate::locks::Locks;
use crate::runner::{Guardians, Runner};
use crate::store::Registration;
use crate::telemetry::Metrics;
use actix::{Actor, Addr, AsyncContext, Context};
use std::sync::Arc;

pub struct Actors {
    pub scheduler: Addr<Scheduler>,
    pub dispatcher: Addr<Dispatcher>,
    pub worker: Addr<Worker>,
    pub reaper: Addr<Reaper>,
}

impl Actors {
    pub fn start(
        backend: Backend,
        locks: &Locks,
        registration: Registration,
        guardians: Guardians,
        retention: Retention,
        metrics: &Arc<Metrics>,
    ) -> Self {
        let (store, node) = (backend.store.clone(), registration.identity.clone());
        // The three talk in a circle, so one address is needed before its actor exists.
        let dispatcher_context = Context::<Dispatcher>::new();
        let runner = Runner::new(node.name.clone(), guardians);
        let worker =
            Worker::new(runner, store.clone(), dispatcher_context.address().recipient(), metrics.clone())
                .start();
        let own_locks = Locks { store: Some(store.with_own_connections()), ..locks.clone() };
        let keeper = LockKeeper::new(own_locks, worker.clone().recipient(), metrics.clone()).start();
        let peers = DispatcherPeers {
            start: worker.clone().recipient(),
            acquire: keeper.clone().recipient(),
            keep: keeper.clone().recipient(),
            free_keys: keeper.clone().recipient(),
            forget: keeper.clone().recipient(),
        };
        let dispatcher = dispatcher_context.run(Dispatcher::new(
            store.clone(),
            node.clone(),
            peers,
            metrics.clone(),
            backend.poll_interval(),
        ));
        let shared_cursors = locks.redis.clone().filter(|_| locks.is_redis_alone());
        let scheduler = Scheduler::new(store.clone(), shared_cursors, registration, metrics.clone()).start();
        let (take_lock, release_lock) = (keeper.clone().recipient(), keeper.recipient());
        let (locks, metrics) = (locks.clone(), metrics.clone());
        let reaper =
            Reaper::new(ReaperSetup { store, locks, node, retention, take_lock, release_lock, metrics })
                .start();
        let woken = dispatcher.clone();
        backend.relay(move |wake| woken.do_send(Woken(wake)));
        Self { scheduler, dispatcher, worker, reaper }
    }
}
