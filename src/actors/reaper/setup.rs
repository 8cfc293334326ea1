//! What the Reaper works with.

use crate::actors::messages::{ReleaseLock, TakeLock};
use crate::domain::{cluster::Identity, settings::Retention};
use crate::locks::Locks;
use crate::store::ReaperStore;
use crate::telemetry::Metrics;
use actix::Recipient;
use std::sync::Arc;

pub struct ReaperSetup {
    pub store: ReaperStore,
    pub locks: Locks,
    pub node: Arc<Identity>,
    /// Tells this host's database from the others', where hosts share only Redis.
    pub store_name: String,
    pub retention: Retention,
    pub take_lock: Recipient<TakeLock>,
    pub release_lock: Recipient<ReleaseLock>,
    pub metrics: Arc<Metrics>,
}
