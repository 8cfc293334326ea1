//! A number that belongs to the whole store.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_meta")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: MetaKey,
    pub number: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "String(StringLen::N(64))")]
pub enum MetaKey {
    /// The highest fence of any lock whose row was pruned.
    #[sea_orm(string_value = "fence_floor")]
    FenceFloor,
    /// Only in a SQLite file whose jobs were moved to another database: when that was.
    #[sea_orm(string_value = "moved_at")]
    MovedAt,
    /// Rises whenever a cursor is switched to an edited schedule.
    #[sea_orm(string_value = "schedule_edits")]
    ScheduleEdits,
    /// Random, so that it tells this store from any other.
    #[sea_orm(string_value = "store_id")]
    StoreId,
    /// The storage format: how many migrations have been applied.
    #[sea_orm(string_value = "version")]
    Version,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
