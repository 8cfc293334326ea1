//! Turns due ticks into jobs and skip records. [`crate::domain::schedule::cursor`] has the model and its invariants.

pub mod backfill;
pub mod cursors;
pub mod fire;
pub mod overlap;
pub mod rewind;
pub mod runtime_changes;
pub mod runtime_fire;
pub mod runtime_rows;
pub mod runtime_search;
pub mod ticks;
