//! Starts the five actors, gives each its part of the store, and connects them.

use super::backend::Backend;
use crate::actors::messages::Woken;
use crate::actors::{
    Dispatcher, DispatcherPeers, LockKeeper, Reaper, ReaperSetup, Scheduler, SchedulerSetup, Worker,
    WorkerPeers,
};
use crate::config::Config;
use crate::domain::cluster::Registration;
use crate::locks::Locks;
use crate::runner::{Descriptors, Guardians};
use crate::telemetry::Metrics;
use actix::{Actor, Addr, AsyncContext, Context};
use std::sync::Arc;
use tokio::sync::watch;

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
        descriptors: Descriptors,
        config: watch::Receiver<Arc<Config>>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        let (store, node) = (&backend.store, registration.identity.clone());
        let store_name = format!("{}:{}", node.host, store.id());

        // The Dispatcher, Worker and LockKeeper talk in a circle, so one address is needed before its actor exists.
        let dispatcher_context = Context::<Dispatcher>::new();
        let address = dispatcher_context.address();
        let peers = WorkerPeers { results: address.clone().recipient(), capacity: address.recipient() };
        let worker =
            Worker::new(node.name.clone(), guardians, store.for_worker(), peers, metrics.clone()).start();
        let own_locks = Locks { store: Some(store.for_locks().with_own_connections()), ..locks.clone() };
        let keeper = LockKeeper::new(own_locks, worker.clone().recipient(), metrics.clone()).start();
        let peers = DispatcherPeers {
            start: worker.clone().recipient(),
            jobs_wait: worker.clone().recipient(),
            take_keys: keeper.clone().recipient(),
            free_keys: keeper.clone().recipient(),
            start_renewing: keeper.clone().recipient(),
            stop_renewing: keeper.clone().recipient(),
        };
        let dispatcher = Dispatcher::new(
            store.for_dispatcher(),
            node.clone(),
            peers,
            metrics.clone(),
            backend.poll_pace(),
            descriptors,
        );
        let dispatcher = dispatcher_context.run(dispatcher);

        let scheduler_setup = SchedulerSetup {
            store: store.for_scheduler(),
            redis: locks.redis_alone().cloned(),
            store_name: store_name.clone(),
            registration,
        };
        let scheduler = Scheduler::new(scheduler_setup, metrics.clone()).start();
        let reaper_setup = ReaperSetup {
            store: store.for_reaper(),
            locks: locks.clone(),
            node,
            store_name,
            config,
            take_lock: keeper.clone().recipient(),
            release_lock: keeper.recipient(),
            metrics: metrics.clone(),
        };
        let reaper = Reaper::new(reaper_setup).start();

        let woken = dispatcher.clone();
        backend.relay(move |wake| woken.do_send(Woken(wake)));
        Self { scheduler, dispatcher, worker, reaper }
    }
}
