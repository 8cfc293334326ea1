//! What nodes share about themselves and about job types.

pub mod heartbeat;
pub mod leftovers;
pub mod nodes;
pub mod overdue;
pub mod pause;
pub mod policies;
pub mod types;
