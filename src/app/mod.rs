//! Wiring, and the order of start and stop.

mod across_stores;
mod actors;
mod backend;
mod error;
pub mod exec;
pub mod lock;
pub mod node;
mod process;
pub mod sentinel;
#[cfg(test)]
mod tests;

pub use crate::store::Tables;
pub use across_stores::Rewound;
pub use backend::Backend;
pub use error::{AppError, Result};
pub use process::{host_name, runtime};
