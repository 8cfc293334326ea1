//! What the cluster knows of a job type, so that a node that does not define it can still end its jobs.

use crate::Flag;
use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "job_types")]
pub struct Model {
    /// The type's name. A row named `TYPE@HOST` holds only one host's successes, under `per_host`.
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: Vec<u8>,
    /// JSON, without secrets. Null if the type was paused before any node loaded it.
    pub policy: Option<String>,
    pub paused: Flag,
    pub paused_at: Option<i64>,
    pub resumed_at: Option<i64>,
    /// Under `expect_success_within`: the last success, or when watching began.
    #[sea_orm(column_name = "quiet_since")]
    pub last_success: Option<i64>,
    /// The `last_success` for which an alert went out.
    pub alerted_for: Option<i64>,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
