//! Each real actor on a SQLite store of its own. The test stands in for the other actors.

mod dispatcher;
mod harness;
mod lock_keeper;
mod reaper;
mod scheduler;
mod worker;
