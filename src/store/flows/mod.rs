//! The tables of flows. [`crate::domain::flow`] has the model and its invariants.
//!
//! New jobs get into a flow through [`join`], and every change of a job's state reaches its waiters through [`settle`].
//!
//! The end of a job locks its row first, then those of gates, of flows, and of lines. A wait across two flows or a large
//! request may take them in another order. If that deadlocks, the transaction is repeated.

pub mod awaited;
pub mod children;
pub mod inputs;
pub mod join;
mod link;
pub mod overlap;
pub mod prune;
pub mod repair;
pub mod rows;
pub mod settle;
