//! What the dashboard's buttons do, and the pages that ask first.

pub mod bulk;
pub mod job;
pub mod locks;
pub mod once;
pub mod types;
