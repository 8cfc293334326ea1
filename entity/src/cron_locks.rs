//! A gate that jobs must pass: a lock with its holder, or a limit with its recent starts.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cron_locks")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: Vec<u8>,
    pub token: Option<i64>,
    pub node_id: Option<i64>,
    /// The holder, in words.
    pub holder: Option<String>,
    /// The end of the holder's lease, or of the span that `starts` covers.
    pub expires_at: i64,
    pub fence: i64,
    /// Set while jobs may be parked here: when to unpark the next one.
    #[sea_orm(column_name = "wake_at")]
    pub unpark_at: Option<i64>,
    /// The log of a rate limit, as JSON.
    pub starts: Option<String>,
}

#[derive(Clone, Copy, DeriveIden)]
pub enum Index {
    /// On `token`.
    ByToken,
    /// On `unpark_at`.
    #[sea_orm(iden = "by_wake")]
    ByUnparkAt,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
