//! A dashboard's form that has been sent, or a login that has been ended. Neither can be used again.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_tickets")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub spent_at: i64,
    /// Tells the request that spent it from any that raced with that one.
    pub token: i64,
    /// JSON: what came of the form. Null while that is under way, and for a login.
    pub effect: Option<String>,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
