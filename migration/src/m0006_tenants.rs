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
        let (prefix, backend) = (&self.prefix, manager.get_database_backend());
        let (key, text, options) = match backend {
            DbBackend::Postgres => ("BYTEA", "TEXT", ""),
            DbBackend::MySql => (
                "VARBINARY(1200)",
                "LONGTEXT",
                " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin",
            ),
            _ => ("BLOB", "TEXT", ""),
        };
        let (jobs, schedules) = (format!("{prefix}jobs"), format!("{prefix}cronce_schedules"));
        let lines = format!(
            "CREATE TABLE IF NOT EXISTS {prefix}cronce_lines (name {key} NOT NULL PRIMARY KEY, front_id BIGINT,
             moved_at BIGINT NOT NULL){options}"
        );
        let runtime_schedules = format!(
            "CREATE TABLE IF NOT EXISTS {schedules} (name {key} NOT NULL PRIMARY KEY, type {key} NOT NULL,
             expression {text} NOT NULL, zone {text} NOT NULL, payload {text} NOT NULL, starts_at BIGINT,
             ends_at BIGINT, paused BIGINT NOT NULL, handled_until BIGINT NOT NULL, due_at BIGINT,
             last_job_id BIGINT, skip_job_id BIGINT, skip_detail {text}){options}"
        );
        for statement in [lines, runtime_schedules] {
            manager.get_connection().execute_unprepared(&statement).await?;
        }
        live::add_index(manager, &schedules, "by_due", Index::create().col("type").col("due_at").take())
            .await?;

        let numbers = ["fair_key", "is_ordered", "in_unique_line", "is_backfill"]
            .map(|name| ColumnDef::new(name).big_integer().take());
        for column in numbers.into_iter().chain([ColumnDef::new("schedule_key").custom(key).take()]) {
            live::add_column(manager, &jobs, column).await?;
        }
        for column in ["unique_key", "lock_key", "schedule_key"] {
            let mut index = Index::create().col(column).take();
            if backend != DbBackend::MySql {
                index.and_where(Expr::col(column).is_not_null());
            }
            live::add_index(manager, &jobs, &format!("by_{column}"), index).await?;
        }
        Ok(())
    }
}
