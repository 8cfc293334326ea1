//! One thing that an operator or an application did.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_audit")]
pub struct Model {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub done_at: i64,
    pub done_by: String,
    pub action: String,
    #[sea_orm(column_name = "type")]
    pub job_type: Option<Vec<u8>>,
    pub detail: String,
}

#[derive(Clone, Copy, DeriveIden)]
pub enum Index {
    /// On `type` and `id`.
    ByType,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
