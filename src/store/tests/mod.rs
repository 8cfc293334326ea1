//! One suite for every database. Each test has its own tables, and moves time by editing rows.

mod accidents;
mod batches;
mod dashboard;
mod fair;
mod filters;
pub mod fixture;
mod flows;
mod gates;
mod history;
mod keys;
mod leftovers;
mod migrations;
mod ordered;
mod plans;
mod queue;
mod replace;
mod replies;
mod runtime_schedules;
mod shortcuts;
mod sqlite;
mod ticks;
