//! Logs and metrics.

pub mod logging;
pub mod metrics;
mod outage;
mod window;

pub use metrics::Metrics;
pub use outage::Outage;
