//! The Dispatcher admits inserted rows, gets locks, claims as many jobs as there are free slots, hands them
//! to the Worker, and saves their results.
//!
//! It has four activities, which run side by side with one call to the store each at a time:
//!
//! - [`upkeep`] finds work and moves it into the queue;
//! - [`claiming`] saves results and claims plain jobs;
//! - [`gated`] claims jobs that have locks or limits, so that plain jobs never wait for Redis or a gate's row;
//! - [`apart`] saves the results whose shared commit failed, so that the others never wait for those.

mod actor;
mod apart;
mod claiming;
mod gated;
mod polling;
mod processes;
mod queue_caps;
mod room;
mod short_types;
mod state;
mod tasks;
mod unconfirmed;
mod upkeep;

pub use polling::PollPace;
pub use state::{Dispatcher, DispatcherPeers};
