use crate::live;
use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub struct Migration {
    pub prefix: String,
}

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let long_text = if manager.get_database_backend() == DbBackend::MySql { "LONGTEXT" } else { "TEXT" };
        let texts = ["label", "result", "progress"].map(|name| ColumnDef::new(name).custom(long_text).take());
        let numbers = ["snoozes", "snoozed_since"].map(|name| ColumnDef::new(name).big_integer().take());
        for column in texts.into_iter().chain(numbers) {
            live::add_column(manager, &format!("{}jobs", self.prefix), column).await?;
        }
        Ok(())
    }
}
