//! The rows of `cron_locks`, and the jobs parked at them. [`crate::domain::gate`] has the model and its invariants.

pub mod claim;
pub mod direct;
pub mod held;
pub mod holds;
pub mod lock_order;
pub mod locks;
pub mod parking;
pub mod prune;
pub mod release;
pub mod rows;
