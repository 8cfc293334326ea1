//! One job's wait for another. The row stays after both have ended, since either may be retried.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_waits")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub awaited_id: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub waiter_id: i64,
}

#[derive(Clone, Copy, DeriveIden)]
pub enum Index {
    /// On `waiter_id` and `awaited_id`.
    ByWaiter,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
