//! Logs and metrics.

mod by_type;
pub mod logging;
pub mod metrics;
mod outage;
mod troubles;
mod window;

pub use metrics::Metrics;
pub use outage::Outage;
pub use troubles::Troubles;
