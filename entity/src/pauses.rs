//! Who paused a type, why, and until when. Whether it is paused is in `job_types`, where older nodes look.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_pauses")]
pub struct Model {
    /// The type's.
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: Vec<u8>,
    /// As in the type's row. If that differs, an older release has since made another pause, and this row is stale.
    pub paused_at: i64,
    pub began_at: i64,
    pub ends_at: Option<i64>,
    pub paused_by: String,
    pub reason: Option<String>,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
