//! What every request handler can reach.

use crate::config::Config;
use crate::ops::Ops;
use crate::telemetry::Metrics;
use actix_web::{HttpRequest, web};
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

pub fn base_path(request: &HttpRequest) -> &str {
    request.app_data::<Data>().map_or("", |state| &state.ops.config.http.base_path)
}

/// The request's path without the base path, or `None` if it lies outside that.
pub fn route(request: &HttpRequest) -> Option<&str> {
    request.path().strip_prefix(base_path(request)).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}
