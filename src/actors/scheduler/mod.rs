//! The Scheduler turns due ticks into jobs. It runs on every node; there is no leader.
//!
//! It has three activities, with one call to the stores each at a time. [`registering`] loads configs and sends
//! heartbeats. [`firing`] moves cursors, so a firing that hangs never keeps the node from saying that it does.
//! [`runtime`] fires the schedules that were made at run time, so that however many are due, the config's are on time.

mod activities;
mod actor;
mod agenda;
mod firing;
mod registering;
mod runtime;
mod setup;
mod state;

pub use setup::SchedulerSetup;
pub use state::Scheduler;
