//! The tables of cronce, as sea-orm entities. Internal to cronce: not a stable interface.
//!
//! Times are Unix milliseconds unless a field says otherwise. Keys are bytes, so that they compare
//! alike on every database. The store adds `table_prefix` to each table's name.

pub mod absorbed_keys;
pub mod alerts;
pub mod attempts;
pub mod audit;
pub mod cron_locks;
mod flag;
pub mod flows;
pub mod job_types;
pub mod jobs;
pub mod lines;
pub mod meta;
pub mod nodes;
pub mod pauses;
pub mod runtime_schedules;
pub mod schedules;
mod stage;
pub mod steps;
mod text;
pub mod tickets;
pub mod waits;

pub use flag::Flag;
pub use stage::{Stage, Status};
pub use text::Text;
