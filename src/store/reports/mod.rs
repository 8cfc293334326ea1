//! What people read: jobs, lists, counts and held locks. Nothing here writes.

pub mod counts;
pub mod flow;
pub mod health;
pub mod history;
pub mod job;
pub mod list;
pub mod locks;
pub mod matching;
pub mod newest_attempts;
pub mod search;
