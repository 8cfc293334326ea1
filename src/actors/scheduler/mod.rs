//! The Scheduler turns due ticks into jobs. It runs on every node; there is no leader.
//!
//! It has two activities, with one call to the stores each at a time. [`registering`] loads configs and sends
//! heartbeats. [`firing`] moves cursors, so a firing that hangs never keeps the node from saying that it does.

mod activities;
mod actor;
mod agenda;
mod firing;
mod registering;
mod setup;
mod state;

pub use setup::SchedulerSetup;
pub use state::Scheduler;
