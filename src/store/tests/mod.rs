//! One suite for every database. Each test has its own tables, and moves time by editing rows.

mod accidents;
mod batches;
pub mod fixture;
mod gates;
mod history;
mod keys;
mod leftovers;
mod migrations;
mod plans;
mod queue;
mod replies;
mod sqlite;
mod ticks;
