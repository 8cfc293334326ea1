use crate::live;
use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub struct Migration {
    pub prefix: String,
}

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let column = ColumnDef::new("webhook_id").string_len(36).take();
        live::add_column(manager, &format!("{}jobs", self.prefix), column).await
    }
}
