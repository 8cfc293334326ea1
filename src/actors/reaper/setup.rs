//! What the Reaper works with.

use crate::actors::messages::{ReleaseLock, TakeLock};
use crate::config::Config;
use crate::domain::cluster::Identity;
use crate::locks::Locks;
use crate::store::ReaperStore;
use crate::telemetry::Metrics;
use actix::Recipient;
use std::sync::Arc;
use tokio::sync::watch;

pub struct ReaperSetup {
    pub store: ReaperStore,
    pub locks: Locks,
    pub node: Arc<Identity>,
    /// Tells this host's database from the others', where hosts share only Redis.
    pub store_name: String,
    /// The Reaper takes the retentions from here. A `Load` message would come only after its first pass of pruning.
    pub config: watch::Receiver<Arc<Config>>,
    pub take_lock: Recipient<TakeLock>,
    pub release_lock: Recipient<ReleaseLock>,
    pub metrics: Arc<Metrics>,
}
