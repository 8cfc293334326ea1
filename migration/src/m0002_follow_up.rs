use crate::live;
use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub struct Migration {
    pub prefix: String,
}

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let column = ColumnDef::new("has_follow_up").big_integer().not_null().default(0).take();
        live::add_column(manager, &format!("{}jobs", self.prefix), column).await
    }
}
