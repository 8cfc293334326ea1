//! What every request handler can reach.

use crate::config::Config;
use crate::ops::Ops;
use crate::telemetry::Metrics;
use actix_web::web;
use std::sync::Arc;
use tokio::sync::{Semaphore, watch};

pub struct ServerState {
    pub ops: Ops,
    pub config: watch::Receiver<Arc<Config>>,
    pub metrics: Arc<Metrics>,
    /// One permit for each byte of request bodies in memory.
    pub body_budget: Semaphore,
}

pub type Data = web::Data<ServerState>;

impl ServerState {
    /// With the job types and tokens of the latest reload.
    pub fn ops(&self) -> Ops {
        self.ops.with_config(self.config.borrow().clone())
    }
}
