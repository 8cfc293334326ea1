//! The tables of cronce, as sea-orm entities. Internal to cronce: not a stable interface.
//!
//! Times are Unix milliseconds unless a field says otherwise. Keys are bytes, so that they compare
//! alike on every database. The store adds `table_prefix` to each table's name.

pub mod attempts;
pub mod cron_locks;
pub mod job_types;
pub mod jobs;
pub mod nodes;
pub mod schedules;
mod text;

pub use text::Text;
