//! The tables of flows. [`crate::domain::flow`] has the model and its invariants.
//!
//! Jobs join a flow through [`link`], and every change of a job's state reaches its waiters through [`settle`].
//! A transaction locks the rows of jobs first, then those of gates, of flows, and of lines.

pub mod children;
pub mod inputs;
pub mod link;
pub mod overlap;
pub mod prune;
pub mod repair;
pub mod rows;
pub mod settle;
