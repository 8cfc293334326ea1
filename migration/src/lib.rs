//! The schema of cronce, as sea-orm migrations. Internal to cronce: not a stable interface.
//!
//! Nodes keep working while a migration runs, older ones among them. So a migration:
//!
//! - only adds, and is never edited once it is released;
//! - changes an existing table only through [`live`], which does not hold up those nodes;
//! - adds columns only to `jobs` and `cron_nodes`. Release 1 reads the other tables with `SELECT *`, and its prepared
//!   statements would fail;
//! - is safe to repeat, because outside SQLite it runs in no transaction and may be cut off.

pub mod live;
mod m0001_tables;
mod m0002_follow_up;
mod m0003_accidents;
mod m0004_webhook_id;
mod m0005_replies;
mod m0006_tenants;
mod m0007_flows;
mod m0008_fleet;
mod m0009_tickets;

pub use sea_orm_migration::{MigrationName, MigrationTrait, SchemaManager, async_trait};

/// The tables that the migrations create, without their prefix.
pub const TABLES: [&str; 17] = [
    "jobs",
    "cron_locks",
    "job_attempts",
    "job_types",
    "job_schedules",
    "cron_nodes",
    "cronce_meta",
    "cronce_absorbed_keys",
    "cronce_lines",
    "cronce_schedules",
    "cronce_flows",
    "cronce_steps",
    "cronce_waits",
    "cronce_pauses",
    "cronce_audit",
    "cronce_alerts",
    "cronce_tickets",
];

/// The oldest storage format that has every column used by the commands that run no jobs. Those commands
/// then keep working between the replacement of the binary and the restart of the first node.
pub const OLDEST_FORMAT_FOR_COMMANDS: usize = 1;

/// The first format that has `cronce_absorbed_keys` and `cron_nodes.health`. Commands do without them before it.
pub const FORMAT_WITH_HEALTH_AND_ABSORBED_KEYS: usize = 3;

/// The first format that has `jobs.webhook_id`. Commands enqueue without it before then.
pub const FORMAT_WITH_WEBHOOK_ID: usize = 4;

/// The first format that has the columns for labels and replies. Commands show jobs without those before then.
pub const FORMAT_WITH_REPLIES: usize = 5;

/// The first format that has lines, fair keys, run-time schedules and the indexes of keys. Commands refuse to use
/// those before then.
pub const FORMAT_WITH_TENANTS: usize = 6;

/// The first format that has flows. Commands refuse to make or show one before then.
pub const FORMAT_WITH_FLOWS: usize = 7;

/// The first format that has the audit trail, the terms of pauses, and what attempts used. Commands do without
/// those before then, and refuse a pause with a reason or an end.
pub const FORMAT_WITH_FLEET: usize = 8;

/// Every migration, oldest first. The storage format is the number of them applied.
pub fn migrations(table_prefix: &str) -> Vec<Box<dyn MigrationTrait>> {
    vec![
        Box::new(m0001_tables::Migration { prefix: table_prefix.to_owned() }),
        Box::new(m0002_follow_up::Migration { prefix: table_prefix.to_owned() }),
        Box::new(m0003_accidents::Migration { prefix: table_prefix.to_owned() }),
        Box::new(m0004_webhook_id::Migration { prefix: table_prefix.to_owned() }),
        Box::new(m0005_replies::Migration { prefix: table_prefix.to_owned() }),
        Box::new(m0006_tenants::Migration { prefix: table_prefix.to_owned() }),
        Box::new(m0007_flows::Migration { prefix: table_prefix.to_owned() }),
        Box::new(m0008_fleet::Migration { prefix: table_prefix.to_owned() }),
        Box::new(m0009_tickets::Migration { prefix: table_prefix.to_owned() }),
    ]
}
