use sea_orm::{ConnectionTrait, DbBackend};
use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub struct Migration {
    pub prefix: String,
}

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let (text, options) = match manager.get_database_backend() {
            DbBackend::MySql => {
                ("LONGTEXT", " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin")
            }
            _ => ("TEXT", ""),
        };
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {}cronce_tickets (id BIGINT NOT NULL PRIMARY KEY,
             spent_at BIGINT NOT NULL, token BIGINT NOT NULL, effect {text}){options}",
            self.prefix
        );
        manager.get_connection().execute_unprepared(&create).await.map(drop)
    }
}
