use crate::live;
use sea_orm::{ConnectionTrait, DbBackend};
use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub struct Migration {
    pub prefix: String,
}

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let prefix = &self.prefix;
        let (key, long_text, options) = match manager.get_database_backend() {
            DbBackend::Postgres => ("BYTEA", "TEXT", ""),
            DbBackend::MySql => ("VARBINARY(1200)", "LONGTEXT", " ENGINE=InnoDB ROW_FORMAT=DYNAMIC"),
            _ => ("BLOB", "TEXT", ""),
        };
        let absorbed_keys = format!(
            "CREATE TABLE IF NOT EXISTS {prefix}cronce_absorbed_keys (idempotency_slot {key} NOT NULL PRIMARY KEY,
             job_id BIGINT NOT NULL, absorbed_at BIGINT NOT NULL){options}"
        );
        manager.get_connection().execute_unprepared(&absorbed_keys).await?;
        for (table, column) in [("jobs", "started_under"), ("cron_nodes", "health")] {
            let column = ColumnDef::new(column).custom(long_text).take();
            live::add_column(manager, &format!("{prefix}{table}"), column).await?;
        }
        Ok(())
    }
}
