//! What a running node consists of.

use crate::actors::messages::Load;
use crate::app::{actors::Actors, sentinel::Sentinel};
use crate::config::Config;
use crate::domain::cluster::Identity;
use crate::http::Server;
use crate::locks::Locks;
use crate::ops::{OpsSource, OwnNode};
use crate::store::Store;
use crate::telemetry::Metrics;
use std::{net::SocketAddr, sync::Arc};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Until told to stop.
    Run,
    /// Fires what is due, and runs jobs until none is ready.
    Tick,
    /// Only fires what is due, since another process runs the jobs.
    Fire,
}

/// Flags that win over the config, also after a reload.
#[derive(Default)]
pub struct Overrides {
    pub host: Option<String>,
    pub name: Option<String>,
    pub queues: Option<Vec<String>>,
    pub listen: Option<SocketAddr>,
}

pub struct RunningNode {
    pub mode: Mode,
    pub identity: Arc<Identity>,
    pub config: watch::Sender<Arc<Config>>,
    pub store: Store,
    pub locks: Locks,
    pub sentinel: Sentinel,
    pub actors: Actors,
    pub server: Option<Server>,
    pub metrics: Arc<Metrics>,
}

impl RunningNode {
    pub fn ops_source(&self) -> OpsSource {
        let node = OwnNode { identity: self.identity.clone(), troubles: self.metrics.troubles.clone() };
        OpsSource::new(self.store.for_ops(), node)
    }

    /// The message that gives the actors the present config.
    pub fn load_message(&self) -> Load {
        let config = self.config.borrow();
        Load {
            types: config.types.clone(),
            schedules: config.schedules.clone(),
            timezone: config.timezone.clone(),
        }
    }
}
