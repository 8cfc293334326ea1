//! How far the alerts of one problem have come, for one of the types that are notified.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_alerts")]
pub struct Model {
    /// The type that sends it, a space, and what the problem is about.
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: Vec<u8>,
    pub phase: String,
    /// When the problem was first seen, and when it entered this phase.
    pub began_at: i64,
    pub changed_at: i64,
    /// The `after` of its `[alerts]`.
    pub wait_ms: i64,
    /// JSON: the problem as it was told.
    pub problem: String,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
