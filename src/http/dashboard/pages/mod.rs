//! The pages. None of them changes anything.

pub mod audit;
pub mod flow;
pub mod job;
pub mod job_type;
pub mod jobs;
pub mod nodes;
pub mod overview;
pub mod problems;
pub mod runtime_schedules;
pub mod schedules;
pub mod search;
pub mod timeline;
pub mod types;
