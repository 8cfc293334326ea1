//! Nothing outside a node can stop one actor, so this test starts itself again as a node in which it can.

use super::{actors::Actors, backend::Backend, process::exit_on_panic};
use crate::actors::{Dispatcher, LockKeeper, Reaper, Scheduler, Worker};
use crate::config::Config;
use crate::domain::{cluster::Registration, time::Time};
use crate::locks::Locks;
use crate::runner::{Descriptors, Guardians, children::Children};
use crate::store::Tables;
use crate::testing::identity;
use actix::prelude::*;
use std::{path::Path, process::Command, sync::Arc, time::Duration};

const VICTIM: &str = "CRONCE_TEST_VICTIM";

struct Die {
    panics: bool,
}

impl Message for Die {
    type Result = ();
}

macro_rules! mortal {
    ($($actor:ty),+) => {$(
        impl Handler<Die> for $actor {
            type Result = ();

            fn handle(&mut self, Die { panics }: Die, ctx: &mut Context<Self>) {
                assert!(!panics, "a bug");
                ctx.stop();
            }
        }
    )+};
}

mortal!(Scheduler, LockKeeper, Dispatcher, Worker, Reaper);

#[test]
fn a_dead_actor_ends_the_process_with_an_error() {
    if let Ok(victim) = std::env::var(VICTIM) {
        let node = move || System::new().block_on(outlive(&victim));
        return std::thread::Builder::new().name("main".into()).spawn(node).unwrap().join().unwrap();
    }
    for actor in ["Scheduler", "LockKeeper", "Dispatcher", "Worker", "Reaper"] {
        for (death, last_words) in [("stops", actor), ("panics", "a bug")] {
            let folder = tempfile::tempdir().unwrap();
            let node = Command::new(std::env::current_exe().unwrap())
                .args(["a_dead_actor_ends_the_process", "--nocapture"])
                .env(VICTIM, format!("{actor} {death}"))
                .current_dir(&folder)
                .output()
                .unwrap();
            let log = String::from_utf8_lossy(&node.stderr);
            assert!(node.status.code() == Some(1) && log.contains(last_words), "{actor} {death}: {log}");
        }
    }
}

/// Returns only if the process survives its actor.
async fn outlive(victim: &str) {
    let config = Config::parse("", Path::new("config.toml"), crate::config::Needs::All).unwrap();
    crate::telemetry::logging::init(&config.log);
    exit_on_panic();
    let backend = Backend::open(&config, Tables::Upgrade).await.unwrap();
    let node = identity(1);
    let locks = Locks { store: Some(backend.store.for_locks()), redis: None, node: node.id };
    let registration = Registration::new(node, None, Time(0));
    let guardians = Guardians::new(Children::adopt().unwrap(), None);
    let descriptors = Descriptors::share_out(false).unwrap();
    let actors = Actors::start(
        backend,
        &locks,
        registration,
        guardians,
        descriptors,
        tokio::sync::watch::channel(Arc::new(config)).1,
        &Arc::default(),
    );
    let (name, death) = victim.split_once(' ').unwrap();
    let victim: Recipient<Die> = match name {
        "Scheduler" => actors.scheduler.clone().recipient(),
        "Dispatcher" => actors.dispatcher.clone().recipient(),
        "Worker" => actors.worker.clone().recipient(),
        "Reaper" => actors.reaper.clone().recipient(),
        _ => LockKeeper::new(locks, actors.worker.clone().recipient(), Arc::default()).start().recipient(),
    };
    victim.do_send(Die { panics: death == "panics" });
    tokio::time::sleep(Duration::from_secs(30)).await;
    // Dropping the system would stop the actors, and so end the process after all.
    std::process::exit(0);
}
