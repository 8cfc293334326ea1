//! The schema of cronce, as sea-orm migrations. Internal to cronce: not a stable interface.
//!
//! A released migration is never edited. Each must be safe to repeat, because MySQL commits DDL
//! statement by statement, and must only add, because older nodes keep running during a deploy.

mod m0001_tables;

pub use sea_orm_migration::{MigrationTrait, SchemaManager};

/// The tables that the migrations create, without their prefix.
pub const TABLES: [&str; 7] =
    ["jobs", "cron_locks", "job_attempts", "job_types", "job_schedules", "cron_nodes", "cronce_meta"];

/// Every migration, oldest first. The schema's version is the number of them applied.
pub fn migrations(table_prefix: &str) -> Vec<Box<dyn MigrationTrait>> {
    vec![Box::new(m0001_tables::Migration { prefix: table_prefix.to_owned() })]
}
