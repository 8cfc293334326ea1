//! Turns due ticks into jobs and skip records. [`crate::domain::schedule::cursor`] has the model and its invariants.

pub mod cursors;
pub mod fire;
pub mod overlap;
pub mod rewind;
