//! A running node, and the job types it holds.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cron_nodes")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub name: String,
    pub host: String,
    pub version: String,
    pub concurrency: i64,
    pub phase: String,
    pub started_at: i64,
    pub alive_until: i64,
    /// Lets another process on the same machine prove that this node has died.
    pub presence: Option<String>,
    /// Changes with `types`, so that other nodes need not read those each time.
    pub revision: i64,
    /// The job types in the node's config, as JSON.
    #[sea_orm(column_name = "manifest")]
    pub types: String,
    /// JSON: what the node cannot do at present. Older nodes do not write it.
    pub health: Option<String>,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
