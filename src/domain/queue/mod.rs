//! The queue: the order of pending jobs, and how a node keeps track of the next ones to claim.

pub mod claim_plan;
pub mod fair;
pub mod head;
pub mod index;
pub mod line;
pub mod placement;
pub mod rank;
pub mod wake;
