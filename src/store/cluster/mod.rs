//! What nodes share about themselves, about job types, and about what operators were told and did.

pub mod alerts;
pub mod audit;
pub mod heartbeat;
pub mod leftovers;
pub mod nodes;
pub mod overdue;
pub mod pause;
pub mod policies;
pub mod tickets;
pub mod types;
